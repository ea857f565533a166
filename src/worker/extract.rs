use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::event::Event;
use crate::once::Context;
use crate::retry::BoxError;

/// Something that a handler function can take as an argument. `S` is the host's state.
pub trait Extract<S>: Sized + Send {
    /// Makes the argument.
    ///
    /// # Errors
    ///
    /// An error means that the payload does not fit. The handler is not called, and the event
    /// ends as a dead letter unless newer code takes it.
    fn extract(ctx: &Context, state: &S) -> Result<Self, BoxError>;
}

/// The host's state, as given to [`InboxBuilder::state`](crate::InboxBuilder::state).
#[derive(Clone, Debug)]
pub struct State<S>(pub S);

/// The payload, read as JSON.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

/// The payload, read as a URL-encoded form.
#[derive(Clone, Debug)]
pub struct Form<T>(pub T);

impl<S: Clone + Send> Extract<S> for State<S> {
    fn extract(_: &Context, state: &S) -> Result<Self, BoxError> {
        Ok(Self(state.clone()))
    }
}

impl<S> Extract<S> for Context {
    fn extract(ctx: &Context, _: &S) -> Result<Self, BoxError> {
        Ok(ctx.clone())
    }
}

impl<S> Extract<S> for Event {
    fn extract(ctx: &Context, _: &S) -> Result<Self, BoxError> {
        Ok(ctx.event().clone())
    }
}

/// The payload, byte for byte.
impl<S> Extract<S> for Bytes {
    fn extract(ctx: &Context, _: &S) -> Result<Self, BoxError> {
        Ok(ctx.event().payload())
    }
}

impl<S, T: DeserializeOwned + Send> Extract<S> for Json<T> {
    fn extract(ctx: &Context, _: &S) -> Result<Self, BoxError> {
        let payload = ctx.event().payload();
        // Tracking the path slows parsing down, so it is done only to explain a failure.
        serde_json::from_slice(&payload).map(Self).map_err(|error| {
            let json = &mut serde_json::Deserializer::from_slice(&payload);
            serde_path_to_error::deserialize::<_, T>(json).err().map_or(error.into(), Into::into)
        })
    }
}

impl<S, T: DeserializeOwned + Send> Extract<S> for Form<T> {
    fn extract(ctx: &Context, _: &S) -> Result<Self, BoxError> {
        let payload = ctx.event().payload();
        let form = serde_urlencoded::Deserializer::new(form_urlencoded::parse(&payload));
        Ok(Self(serde_path_to_error::deserialize(form)?))
    }
}
