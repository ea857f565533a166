//! An operation's journal, and what follows from it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::throttle::LONGEST_HOLD;
use super::{Decision, Entry, Finding, Note, Verdict};
use crate::clock::after;
use crate::retry::Class;
use crate::store::{Append, Journal, OperationId, Progress, StoreError, StoreResult};

/// A journal as last seen. An entry can be added only if that is still all there is.
pub(super) struct Trail<'a, J: ?Sized> {
    store: &'a J,
    pub id: &'a OperationId,
    pub entries: Vec<Entry>,
    pub state: State,
    pub outcome: Option<Bytes>,
    /// The store's time when last seen. It is at least this late.
    pub now: SystemTime,
}

impl<'a, J: Journal + ?Sized> Trail<'a, J> {
    pub async fn read(store: &'a J, id: &'a OperationId) -> StoreResult<Self> {
        let pages = store.journal(id).await?;
        let (mut entries, mut state) = (Vec::new(), State::default());
        for (at, json) in pages.entries {
            let note = serde_json::from_str(&json).map_err(StoreError::new)?;
            state.apply(at, &note);
            entries.push(Entry { at, note });
        }
        Ok(Self { store, id, entries, state, outcome: pages.outcome, now: pages.now })
    }

    pub async fn reload(&mut self) -> StoreResult<()> {
        *self = Self::read(self.store, self.id).await?;
        Ok(())
    }

    /// Adds an entry. If someone else has added one first, reads that instead and gives `false`,
    /// and whatever led to this one must be decided again.
    pub async fn append(&mut self, note: Note, outcome: Option<Bytes>) -> StoreResult<bool> {
        let append = Append {
            id: self.id.clone(),
            position: u32::try_from(self.entries.len()).map_err(StoreError::new)?,
            entry: serde_json::to_string(&note).map_err(StoreError::new)?,
            progress: self.state_after(&note).progress(),
            outcome,
        };
        let Some(at) = self.store.append(&append).await? else {
            return self.reload().await.map(|()| false);
        };
        self.state.apply(at, &note);
        self.entries.push(Entry { at, note });
        (self.now, self.outcome) = (at, append.outcome.or(self.outcome.take()));
        Ok(true)
    }

    pub fn state_after(&self, note: &Note) -> State {
        let mut state = self.state.clone();
        state.apply(self.now, note);
        state
    }

    /// How long until every try in doubt has either shown its effect or never will.
    pub fn until_settled(&self) -> Duration {
        self.until(self.state.possible.values().map(|sent| sent.settled_at).max())
    }

    /// How long the API is still to be left alone.
    pub fn hold(&self) -> Duration {
        self.until(self.state.hold_until)
    }

    /// Whether some caller may be waiting for an answer right now.
    pub fn in_flight(&self) -> bool {
        self.state.possible.values().any(|sent| sent.awaited_until > Some(self.now))
    }

    fn until(&self, time: Option<SystemTime>) -> Duration {
        time.and_then(|time| time.duration_since(self.now).ok()).unwrap_or_default()
    }
}

/// The sum of a journal's entries.
#[derive(Clone, Default)]
pub(super) struct State {
    pub key: Option<String>,
    pub tries: u32,
    /// The verdict on the last try, until something clears the doubt.
    pub verdict: Option<Verdict>,
    /// The tries that had the effect or may have had it. Only a try's own answer takes it out of
    /// here, unless something answers for all of them.
    possible: BTreeMap<u32, Sent>,
    /// When each try began that may have reached the API, and so started its key's lifetime.
    reached: BTreeMap<u32, SystemTime>,
    hold_until: Option<SystemTime>,
    end: Option<Progress>,
}

#[derive(Clone)]
struct Sent {
    key_lifetime: Duration,
    awaited_until: Option<SystemTime>,
    settled_at: SystemTime,
}

impl State {
    pub fn progress(&self) -> Progress {
        self.end.unwrap_or(if self.in_doubt() { Progress::Unresolved } else { Progress::NotDone })
    }

    pub fn in_doubt(&self) -> bool {
        !self.possible.is_empty()
    }

    /// Whether a try that lands by `landing`, under a key that lasts for `key_lifetime`, could not
    /// have the effect a second time.
    pub fn may_send(&self, key_lifetime: Duration, landing: SystemTime) -> bool {
        let lifetimes = self.possible.values().map(|sent| sent.key_lifetime);
        let Some(lifetime) = lifetimes.min().map(|least| least.min(key_lifetime)) else {
            return true;
        };
        !lifetime.is_zero()
            && self.reached.values().min().is_some_and(|&first| landing < after(first, lifetime))
    }

    /// The most times that the effect can have happened. Tries under the key count as one.
    pub fn most_effects(&self) -> usize {
        let keyless = self.possible.values().filter(|sent| sent.key_lifetime.is_zero()).count();
        let effects = keyless + usize::from(keyless < self.possible.len());
        effects.max(usize::from(self.end == Some(Progress::Done)))
    }

    fn apply(&mut self, at: SystemTime, note: &Note) {
        match *note {
            Note::Sending { number, ref key, key_lifetime, timeout, settling, .. } => {
                let deadline = after(at, timeout);
                let settled_at = after(deadline, settling);
                let sent = Sent { key_lifetime, awaited_until: Some(deadline), settled_at };
                self.possible.insert(number, sent);
                self.reached.insert(number, at);
                (self.key, self.tries, self.verdict) = (Some(key.clone()), number, None);
            }
            Note::Answered { number, status, verdict, retry_after, decision, .. } => {
                self.answer(number, verdict, at);
                if verdict == Verdict::Retry && status.is_none() {
                    self.reached.remove(&number);
                }
                self.hold_until = Some(after(at, retry_after.min(LONGEST_HOLD)));
                if decision == Decision::Finish {
                    self.end = self.end.or(Some(Progress::Failed));
                }
            }
            Note::LookedUp { finding, .. } | Note::Settled { finding, .. } => match finding {
                Finding::Happened => self.end = Some(Progress::Done),
                Finding::DidNot | Finding::Failed => {
                    self.possible.clear();
                    self.verdict = None;
                    self.end = (finding == Finding::Failed).then_some(Progress::Failed);
                }
                Finding::TooEarly | Finding::CannotTell => {}
            },
            Note::Disputed { .. } => {}
            Note::Forgotten { ref key } => {
                let sent =
                    Sent { key_lifetime: Duration::ZERO, awaited_until: None, settled_at: at };
                self.possible.insert(0, sent);
                self.key = Some(key.clone());
            }
        }
    }

    fn answer(&mut self, number: u32, verdict: Verdict, at: SystemTime) {
        self.verdict = Some(verdict);
        let sent = self.possible.remove(&number);
        match (verdict.class(), sent) {
            (None, sent) => {
                // A success counts even if the try had been written off.
                let key_lifetime = sent.map_or(Duration::ZERO, |sent| sent.key_lifetime);
                let sent = Sent { key_lifetime, awaited_until: None, settled_at: at };
                self.possible.insert(number, sent);
                self.end = Some(Progress::Done);
            }
            (Some(Class::Unknown), Some(sent)) => {
                self.possible.insert(number, Sent { awaited_until: None, ..sent });
            }
            (_, Some(sent)) if verdict == Verdict::Declined && !sent.key_lifetime.is_zero() => {
                self.possible.clear();
            }
            _ => {}
        }
    }
}
