use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::Memory;
use crate::clock::after;
use crate::store::{Claim, DedupStore, Release, Run, Standing, StoreResult};

pub(super) struct Guard {
    fingerprint: Bytes,
    generation: i64,
    idempotency_key: String,
    hold: Option<Hold>,
    in_doubt_since: Option<SystemTime>,
    outcome: Option<Bytes>,
    previous: Option<Bytes>,
    expires_at: Option<SystemTime>,
}

struct Hold {
    holder: i64,
    since: SystemTime,
    until: SystemTime,
}

impl Guard {
    /// Its effect is running, or may have happened unrecorded.
    pub fn is_unsettled(&self) -> bool {
        self.hold.is_some() || self.in_doubt_since.is_some()
    }

    fn open(claim: &Claim, previous: Option<Bytes>) -> Self {
        Self {
            fingerprint: claim.fingerprint.clone(),
            generation: claim.generation,
            idempotency_key: claim.idempotency_key.clone(),
            hold: None,
            in_doubt_since: None,
            outcome: None,
            previous,
            expires_at: None,
        }
    }
}

#[async_trait]
impl DedupStore for Memory {
    async fn acquire(&self, claim: &Claim) -> StoreResult<Standing> {
        let (guards, now) = (&mut self.state().guards, self.clock.now());
        let guard = guards.entry(claim.key.clone()).or_insert_with(|| Guard::open(claim, None));
        if guard.expires_at.is_some_and(|expiry| expiry <= now) {
            *guard = Guard::open(claim, None);
        }
        let redo = claim.generation > guard.generation;
        match (&guard.outcome, &guard.hold) {
            _ if guard.fingerprint != claim.fingerprint => return Ok(Standing::Conflict),
            (Some(outcome), _) if !redo => return Ok(Standing::Done(outcome.clone())),
            (_, Some(hold)) if hold.until > now => return Ok(Standing::Running),
            _ if redo => {
                *guard = Guard::open(claim, guard.outcome.take().or(guard.previous.take()))
            }
            (_, lapsed) => {
                guard.in_doubt_since = guard.in_doubt_since.or(lapsed.as_ref().map(|h| h.since));
            }
        }
        guard.hold =
            Some(Hold { holder: claim.holder, since: now, until: after(now, claim.lease) });
        guard.expires_at = None;
        Ok(Standing::Acquired(Run {
            key: guard.idempotency_key.clone(),
            in_doubt_for: guard.in_doubt_since.map(|t| now.duration_since(t).unwrap_or_default()),
            previous: guard.previous.clone(),
        }))
    }

    async fn renew(&self, claim: &Claim) -> StoreResult<bool> {
        let guards = &mut self.state().guards;
        let hold = guards.get_mut(&claim.key).and_then(|guard| guard.hold.as_mut());
        let own = hold.filter(|hold| hold.holder == claim.holder);
        Ok(own.map(|hold| hold.until = after(self.clock.now(), claim.lease)).is_some())
    }

    async fn complete(&self, claim: &Claim, run: &Run, outcome: Bytes) -> StoreResult<bool> {
        let guards = &mut self.state().guards;
        let guard = guards.get_mut(&claim.key);
        let Some(guard) = guard.filter(|g| g.outcome.is_none() && g.idempotency_key == run.key)
        else {
            return Ok(false);
        };
        (guard.outcome, guard.previous) = (Some(outcome), None);
        (guard.hold, guard.in_doubt_since) = (None, None);
        guard.expires_at = claim.keep_for.map(|keep| after(self.clock.now(), keep));
        Ok(true)
    }

    async fn release(&self, claim: &Claim, release: Release) -> StoreResult<()> {
        let guards = &mut self.state().guards;
        let Some(guard) = guards.get_mut(&claim.key) else { return Ok(()) };
        let Some(hold) = guard.hold.take_if(|hold| hold.holder == claim.holder) else {
            return Ok(());
        };
        match release {
            _ if guard.in_doubt_since.is_some() => {}
            Release::InDoubt => guard.in_doubt_since = Some(hold.since),
            Release::NotDone => {
                guard.expires_at = claim.keep_for.map(|keep| after(self.clock.now(), keep));
            }
            Release::Forget => drop(guards.remove(&claim.key)),
        }
        Ok(())
    }
}
