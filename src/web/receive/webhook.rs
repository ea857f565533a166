use http::StatusCode;
use http::request::Parts;
use http_body::Body;

use crate::event::Event;
use crate::inbox::Intake;
use crate::verify::Reply;

/// An axum and actix extractor for the events of a verified request, for a host with no inbox.
///
/// It uses the route's [`Intake`]: an `Extension` in axum, `app_data` in actix. Forgeries and
/// handshakes are answered without calling the handler. Duplicates are the host's to deal with,
/// for example with [`Idempotent`](crate::Idempotent).
///
/// ```
/// # #[cfg(feature = "axum")] {
/// use axum::{Extension, Router, http::StatusCode, routing::post};
/// use oncebox::web::{Answer, Webhook};
/// use oncebox::{Intake, providers};
///
/// # async fn publish(_: &oncebox::Event) -> std::io::Result<()> { Ok(()) }
/// async fn receive(webhook: Webhook) -> Result<Answer, StatusCode> {
///     for event in &webhook.events {
///         publish(event).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
///     }
///     Ok(webhook.ack)
/// }
///
/// let stripe = Intake::new("stripe", providers::stripe("whsec_example")?)?;
/// let app: Router = Router::new().route("/stripe", post(receive).layer(Extension(stripe)));
/// # } anyhow::Ok(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Webhook {
    /// The events in the order sent: one, unless the provider sends batches.
    pub events: Vec<Event>,
    /// What the provider takes as success. Return it once the events are safe.
    pub ack: Answer,
}

/// A [`Reply`] that an axum or actix handler can return.
#[derive(Debug)]
pub struct Answer(pub(super) Box<Reply>);

impl Webhook {
    pub(super) async fn take(
        intake: Option<Intake>,
        parts: &Parts,
        body: impl Body,
    ) -> Result<Self, Answer> {
        let Some(intake) = intake else {
            tracing::error!(
                "a route takes a `Webhook` but has no `Intake`: add one as an axum `Extension` or as actix `app_data`"
            );
            let mut reply = Reply::default();
            *reply.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            return Err(reply.into());
        };
        let (events, ack) = intake.verify(parts, body).await.map_err(Answer)?.into_parts();
        Ok(Self { events, ack: ack.into() })
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self(reply.into())
    }
}
