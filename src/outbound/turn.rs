//! One call of a write: waiting for other callers, running the engine, and telling how it went.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::engine::{Engine, Halt, Plan};
use super::operator::{SHORTEST_RETENTION, guard, store_failed};
use super::outcome::Ending;
use super::policy::Schedule;
use super::response::Unwelcome;
use super::trail::Trail;
use super::{Caller, Decision, Entry, Note, Outcome, Response, Verdict};
use crate::clock::after;
use crate::once::Effect;
use crate::retry::{Class, Error, ErrorKind, Failure};
use crate::store::{OperationId, Progress, Run, StoreError};

const FIRST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(250);

pub(super) struct Turn<'a> {
    caller: &'a Caller,
    id: &'a OperationId,
    guard: Effect,
    schedule: Schedule<'a>,
    /// Whether another caller was found running the operation.
    waited: bool,
}

/// An operation left open.
struct Open {
    in_doubt: bool,
    error: Error,
}

impl<'a> Turn<'a> {
    pub fn new(caller: &'a Caller, id: &'a OperationId) -> Self {
        let mut guard = guard(id);
        guard.claim.lease = caller.api.policy.lease;
        Self { caller, id, guard, schedule: Schedule::new(&caller.api.policy), waited: false }
    }

    pub async fn run<T>(
        mut self,
        fingerprint: Result<Bytes, String>,
        mut plan: Plan<'_>,
        decode: fn(Response) -> Result<T, Error>,
    ) -> Outcome<T> {
        let ended = match fingerprint {
            Ok(fingerprint) => {
                self.guard.claim.fingerprint = fingerprint;
                self.end(&mut plan).await
            }
            Err(flaw) => Err(self.unsendable(&flaw).await),
        };
        let unreadable = |what, cause: Unwelcome| {
            Outcome::Unknown(self.guard.caused_by(
                ErrorKind::Value,
                Some(Class::Unknown),
                what,
                cause,
            ))
        };
        match ended.map(|stored| Ending::decode(&stored)) {
            Ok(Some(Ending::Done(response))) => match decode(response) {
                Ok(value) => Outcome::Done(value),
                Err(error) => unreadable("is done", (&*Failure::from(error).to_string()).into()),
            },
            Ok(Some(Ending::Refused(why))) => {
                Outcome::Failed(self.open(false, Class::Never, why).error)
            }
            Ok(None) => unreadable("has ended", "its stored result cannot be read".into()),
            Err(Open { in_doubt: true, error }) => Outcome::Unknown(error),
            Err(Open { in_doubt: false, error }) => Outcome::Failed(error),
        }
    }

    async fn end(&mut self, plan: &mut Plan<'_>) -> Result<Bytes, Open> {
        let mut poll = FIRST_POLL;
        loop {
            // The journal knows more than the guard does, so the engine has the last word.
            let mut own = None;
            let guarded = self.guard.run(&*self.caller.store, |run| async {
                match own.insert(self.drive(run, plan).await) {
                    Ok(outcome) => Ok(outcome.clone()),
                    Err(Open { in_doubt: true, .. }) => Err(Failure::unknown("in doubt")),
                    Err(Open { in_doubt: false, .. }) => Err(Failure::retry("not done")),
                }
            });
            match (guarded.await, own) {
                (_, Some(own)) => return own,
                (Ok(outcome), None) => return Ok(outcome),
                (Err(error), None)
                    if error.kind() == ErrorKind::Running
                        && poll < self.schedule.time_to_spare() => {}
                // This call sent nothing, but another under the same name may have.
                (Err(error), None) => return Err(Open { in_doubt: true, error }),
            }
            self.waited = true;
            sleep(poll).await;
            poll = LONGEST_POLL.min(poll * 2);
        }
    }

    async fn drive(&self, run: Run, plan: &mut Plan<'_>) -> Result<Bytes, Open> {
        let store = &*self.caller.store;
        let mut trail = Trail::read(store, self.id).await.map_err(|e| self.store_failed(e))?;
        // With no entry nothing was sent, unless the entries have had time to be pruned.
        if trail.entries.is_empty() && run.in_doubt_for >= Some(SHORTEST_RETENTION) {
            let note = Note::Forgotten { key: run.key.clone() };
            trail.append(note, None).await.map_err(|e| self.store_failed(e))?;
        }
        let mut said = Unwelcome::default();
        if let Some(Entry { at, note }) = trail.entries.last() {
            said.detail = note.to_string();
            // Whoever waited for a call shares its result, instead of making all its tries again.
            if let Note::Answered { decision: Decision::Stop, verdict, .. } = note
                && self.waited
                && after(*at, self.schedule.elapsed()) >= trail.now
                && trail.state.may_send(plan.key_lifetime, trail.now)
            {
                let class = match (verdict, trail.hold()) {
                    (Verdict::Denied | Verdict::Never | Verdict::Stuck, _) => Class::Never,
                    (_, Duration::ZERO) => Class::Retry,
                    (_, hold) => Class::Later(hold),
                };
                return Err(self.open(trail.state.in_doubt(), class, said));
            }
        }
        let (api, schedule) = (&*self.caller.api, self.schedule.clone());
        let mut engine =
            Engine { api, clock: store.clock(), plan, schedule, trail, key: run.key, said };
        engine.run().await.map_err(|halt| match halt {
            Halt::Stopped(class) => self.open(engine.trail.state.in_doubt(), class, engine.said),
            Halt::Store(error) => self.store_failed(error),
        })
    }

    /// This request cannot be sent, which does not show that no earlier one was.
    async fn unsendable(&self, flaw: &str) -> Open {
        match Trail::read(&*self.caller.store, self.id).await.map(|trail| trail.state.progress()) {
            Ok(Progress::NotDone | Progress::Failed) => self.open(false, Class::Never, flaw.into()),
            Ok(_) => self.open(true, Class::Never, flaw.into()),
            Err(error) => self.store_failed(error),
        }
    }

    fn open(&self, in_doubt: bool, class: Class, why: Unwelcome) -> Open {
        let (kind, what, class) = match (in_doubt, class) {
            (false, Class::Unknown) => (ErrorKind::Failed, "failed", Some(Class::Retry)),
            (false, _) => (ErrorKind::Failed, "failed", Some(class)),
            (true, Class::Retry) => (ErrorKind::InDoubt, "may have happened", None),
            (true, Class::Later(_)) => (ErrorKind::InDoubt, "may have happened", Some(class)),
            (true, _) => (ErrorKind::InDoubt, "may have happened", Some(Class::Unknown)),
        };
        Open { in_doubt, error: self.guard.caused_by(kind, class, what, why) }
    }

    fn store_failed(&self, error: StoreError) -> Open {
        Open { in_doubt: true, error: store_failed(self.id, error) }
    }
}
