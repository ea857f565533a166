use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::engine::{Plan, Reply};
use super::lookup::look;
use super::policy::Schedule;
use super::response::Unwelcome;
use super::trail::Trail;
use super::turn::Turn;
use super::{Api, Deadline, Found, Origin, Outcome, Response, Verdict};
use super::{fingerprint, operator, redact};
use crate::event::Label;
use crate::retry::{Error, Failure};
use crate::store::{DedupStore, Journal, OperationId, Progress};

/// Makes named writes to one API happen at most once, whatever sends them. Cheap to clone.
///
/// For HTTP, a [`Client`](super::Client) does the rest as well.
#[derive(Clone)]
pub struct Caller {
    pub(super) store: Arc<dyn Ledger>,
    pub(super) api: Arc<Api>,
}

pub(super) trait Ledger: DedupStore + Journal {}

impl<S: DedupStore + Journal> Ledger for S {}

/// What one try of a write is told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Try {
    /// The idempotency key: a UUID, the same on every try. If the [`Api`] has a key lifetime, this
    /// must be sent, or the write must be declared [without one](Write::without_key).
    pub key: String,
    /// Which try this is, from 1, counting those of earlier calls.
    pub number: u32,
    /// When the try is dropped. Work that it hands to another task must stop by then too.
    pub deadline: Deadline,
    /// Whether the journal counts on the key being sent.
    pub(super) keyed: bool,
}

impl Caller {
    /// A caller that keeps its operations in `store`.
    pub fn new(store: impl DedupStore + Journal, api: Api) -> Self {
        Self { store: Arc::new(store), api: Arc::new(api) }
    }

    /// The API that it calls.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The write called `name`, which `send` tries once each time it is called. Turn off any
    /// retries inside it.
    ///
    /// `request` is what is being asked for; the same name with another is an error. Only a digest
    /// of it is stored. The result is stored as JSON.
    ///
    /// An error from `send` may have had the effect, unless it is a [`Failure`] that says
    /// otherwise, so do nothing in it that can fail after the effect. [`Failure::never`] ends the
    /// operation for good.
    pub fn write<'a, T, E, F>(
        &'a self,
        name: impl Into<Label>,
        request: &(impl Serialize + ?Sized),
        mut send: impl FnMut(Try) -> F + Send + 'a,
    ) -> Write<'a, T>
    where
        T: Serialize + DeserializeOwned,
        E: Into<Failure>,
        F: Future<Output = Result<T, E>> + Send + 'a,
    {
        let send = move |this: Try| {
            let (deadline, work) = (this.deadline.clone(), send(this));
            async move { deadline.bound(work).await.map_or_else(Reply::timed_out, reply) }.boxed()
        };
        let fingerprint = fingerprint::of_value(&self.api, request);
        let (target, key_lifetime) = ("call".into(), self.api.key_lifetime);
        let plan = Plan { target, key_lifetime, send: Box::new(send), lookup: None };
        Write { caller: self, id: self.id(name), fingerprint, plan, decode: |found| found.json() }
    }

    /// Asks again whether an [unresolved](Journal::unresolved) operation happened, and says where
    /// it stands afterwards, or `None` if it has no journal. Nothing is sent but the lookup.
    ///
    /// # Errors
    ///
    /// The store failed, or the throttle has no turn in time. A lookup's own error is journalled.
    pub async fn look_up(
        &self,
        name: impl Into<Label>,
        lookup: impl Future<Output = Result<Found, Failure>>,
    ) -> Result<Option<Progress>, Error> {
        let (id, schedule) = (self.id(name), Schedule::new(&self.api.policy));
        let failed = |error| operator::store_failed(&id, error);
        let mut trail = Trail::read(&*self.store, &id).await.map_err(failed)?;
        if trail.state.progress() == Progress::Unresolved {
            let turn = self.api.throttle.turn(&schedule).await;
            turn.map_err(|no| Failure::later(no.retry_after, no).into_error())?;
            look(&self.api, &schedule, &mut trail, lookup).await.map_err(failed)?;
            operator::seal(&*self.store, &trail).await?;
        }
        Ok((!trail.entries.is_empty()).then(|| trail.state.progress()))
    }

    pub(super) fn id(&self, name: impl Into<Label>) -> OperationId {
        OperationId::new(&self.api.name, name)
    }
}

fn reply<T: Serialize, E: Into<Failure>>(result: Result<T, E>) -> Reply {
    match result.map_err(Into::into) {
        Ok(value) => {
            // It has happened, so that is recorded even if its value cannot be.
            let json = serde_json::to_vec(&value).unwrap_or_default();
            let response = Some(Box::new(Response::of_json(json, Origin::Reply)));
            let said = Unwelcome { detail: "returned a result".into(), response };
            Reply { verdict: Verdict::Done, status: None, said }
        }
        Err(failure) => {
            Reply::error(Verdict::of_class(failure.class()), &redact::text(&failure.to_string()))
        }
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("api", &self.api).finish_non_exhaustive()
    }
}

/// A named write. Await it for its [`Outcome`].
///
/// It may be dropped at any time: a try that was on its way stays in the journal as unresolved.
#[must_use = "nothing is sent until this is awaited"]
pub struct Write<'a, T> {
    pub(super) caller: &'a Caller,
    pub(super) id: OperationId,
    /// Or what is wrong with the request.
    pub(super) fingerprint: Result<Bytes, String>,
    pub(super) plan: Plan<'a>,
    pub(super) decode: fn(Response) -> Result<T, Error>,
}

impl<'a, T> Write<'a, T> {
    /// How to ask the API whether this write happened, usually by a reference that was sent with
    /// it. Where no key makes a resend safe, only [`Found::DidNot`] does, and only from a lookup
    /// begun after the last try's deadline and the API's [settling time](Api::settling).
    pub fn lookup<F>(mut self, mut lookup: impl FnMut() -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Found, Failure>> + Send + 'a,
    {
        self.plan.lookup = Some(Box::new(move || lookup().boxed()));
        self
    }

    /// This endpoint ignores idempotency keys, whatever the rest of the API does.
    pub fn without_key(mut self) -> Self {
        self.plan.key_lifetime = Duration::ZERO;
        self
    }

    /// This write is harmless to repeat, as a PUT often is: in doubt, it is always sent again.
    pub fn repeatable(mut self) -> Self {
        self.plan.key_lifetime = Duration::MAX;
        self
    }
}

impl<'a, T: 'a> IntoFuture for Write<'a, T> {
    type Output = Outcome<T>;
    type IntoFuture = BoxFuture<'a, Outcome<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { caller, id, fingerprint, plan, decode } = self;
        Box::pin(async move { Turn::new(caller, &id).run(fingerprint, plan, decode).await })
    }
}

impl<T> fmt::Debug for Write<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Write").field("id", &self.id).finish_non_exhaustive()
    }
}
