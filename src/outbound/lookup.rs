//! Asking an API whether an operation happened.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::timeout;

use super::outcome::Ending;
use super::policy::Schedule;
use super::trail::Trail;
use super::{Api, Finding, Note, Origin, Response, Verdict, redact};
use crate::retry::{Class, Failure};
use crate::store::{Journal, StoreResult};

/// A lookup's answer. Never take one from a cache.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    /// It happened, and callers get this as its result.
    Happened(Value),
    /// The API has no trace of it. This is believed only once every try has had time to land.
    DidNot,
    /// There is no telling.
    CannotTell,
}

pub(super) type Lookup<'a> = Box<dyn FnMut() -> BoxFuture<'a, Result<Found, Failure>> + Send + 'a>;

/// Asks once, on a turn that has been taken, and journals the answer. If the operation is still in
/// doubt afterwards, the class says when to ask again.
pub(super) async fn look<J: Journal + ?Sized>(
    api: &Api,
    schedule: &Schedule<'_>,
    trail: &mut Trail<'_, J>,
    lookup: impl Future<Output = Result<Found, Failure>>,
) -> StoreResult<Class> {
    // What counts is the store's time before the lookup begins, and that no try begins after it:
    // the entry below lands only if the journal has not grown meanwhile.
    trail.reload().await?;
    let unsettled = trail.until_settled();
    if trail.outcome.is_some() {
        return Ok(Class::Retry);
    }
    let answer = timeout(schedule.time_for_try(), api.throttle.prepaid(lookup)).await;
    let answer = answer.unwrap_or_else(|_| Err(Failure::retry("no answer in time")));
    let error = answer.as_ref().err().map(|failure| redact::text(&failure.to_string()));
    let mut class = if unsettled.is_zero() { Class::Retry } else { Class::Later(unsettled) };
    let (finding, ending) = match answer {
        Ok(Found::Happened(value)) => {
            let found = Response::of_json(value.to_string(), Origin::Lookup);
            (Finding::Happened, Some(Ending::Done(found)))
        }
        Ok(Found::DidNot) if !unsettled.is_zero() => (Finding::TooEarly, None),
        Ok(Found::DidNot) if trail.state.verdict == Some(Verdict::Stuck) => {
            (Finding::Failed, Some(Ending::Refused(STUCK.into())))
        }
        Ok(Found::DidNot) => (Finding::DidNot, None),
        Ok(Found::CannotTell) => (Finding::CannotTell, None),
        Err(failure) => {
            match failure.class() {
                Some(Class::Never) => class = Class::Never,
                Some(Class::Later(asked)) => {
                    api.throttle.pause(asked, schedule).await;
                    class = Class::Later(asked.max(unsettled).max(Duration::from_millis(1)));
                }
                _ => {}
            }
            (Finding::CannotTell, None)
        }
    };
    let note = Note::LookedUp { finding, error };
    // Saying the same again would let a periodic sweep grow the journal without end.
    if trail.entries.last().is_none_or(|last| last.note != note) {
        let outcome = ending.as_ref().map(Ending::encode);
        // Only "it happened" stays true whatever else has been written since.
        while !trail.append(note.clone(), outcome.clone()).await?
            && finding == Finding::Happened
            && trail.outcome.is_none()
        {}
    }
    Ok(class)
}

const STUCK: &str = "a lookup shows that it did not happen, and a resend would get the same error";
