use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::{Memory, State, Stored};
use crate::clock::{after, start_of_minute};
use crate::event::Label;
use crate::store::{
    Attempt, ERASED, Horizon, Outcome, Part, Rejections, Retention, Serial, Status, StoreResult,
    Sweep, Upkeep,
};

#[async_trait]
impl Upkeep for Memory {
    async fn set_paused(&self, source: &Label, paused: bool) -> StoreResult<()> {
        let sources = &mut self.state().paused;
        let _ = if paused { sources.insert(source.clone()) } else { sources.remove(source) };
        self.changes.send_replace(());
        Ok(())
    }

    async fn note_rejections(&self, rejections: &[Rejections]) -> StoreResult<()> {
        let mut state = self.state();
        let place = |r: &Rejections| (start_of_minute(r.last_at), r.source.clone(), r.code.clone());
        for new in rejections {
            state.activity(new.last_at).rejected += new.requests;
            if let Some(source) = &new.source {
                state.totals(source).rejected += new.requests;
            }
            match state.rejections.iter_mut().find(|old| place(old) == place(new)) {
                Some(old) => {
                    *old = Rejections { requests: old.requests + new.requests, ..new.clone() }
                }
                None => state.rejections.push(new.clone()),
            }
        }
        state.rejections.sort_by_key(|entry| Reverse(entry.last_at));
        state.rejections.truncate(Rejections::KEPT);
        Ok(())
    }

    async fn rejections(&self, limit: usize) -> StoreResult<Vec<Rejections>> {
        Ok(self.state().rejections.iter().take(limit).cloned().collect())
    }

    async fn discard(&self, serials: &[Serial], note: &str) -> StoreResult<u64> {
        let (mut state, mut discarded) = (self.state(), 0);
        for &serial in serials {
            let Some(stored) = state.ended(serial).filter(|stored| !stored.is_closed()) else {
                continue;
            };
            stored.ended = Some(Status::Discarded);
            stored.attempts.push(Attempt {
                started_at: self.clock.now(),
                took: Duration::ZERO,
                outcome: Outcome::Discarded,
                error: Some(note.into()),
                cause: None,
                replay: None,
            });
            discarded += 1;
        }
        Ok(discarded)
    }

    async fn erase(&self, serials: &[Serial]) -> StoreResult<()> {
        let mut state = self.state();
        for &serial in serials {
            let Some(stored) = state.ended(serial) else { continue };
            let texts = stored.attempts.iter_mut().flat_map(|a| [&mut a.error, &mut a.cause]);
            texts.flatten().for_each(|text| *text = ERASED.into());
            if let (false, Some(last)) = (stored.is_closed(), stored.attempts.last_mut()) {
                last.cause = Some(ERASED.into());
            }
        }
        let erased = |stored: &Stored| {
            stored.attempts.last().is_some_and(|last| last.cause.as_deref() == Some(ERASED))
        };
        let asked: HashSet<_> = serials.iter().collect();
        state.remove_bodies(|serial| asked.contains(&serial), |it| it.is_closed() || erased(it));
        Ok(())
    }

    async fn prune(&self, part: Part, age: Duration, from: Serial) -> StoreResult<Sweep> {
        let (mut state, now) = (self.state(), self.clock.now());
        let old = |time| after(time, age) < now;
        let expired = |stored: &Stored| {
            stored.is_closed()
                && old(stored.received_at)
                && stored.attempts.last().is_some_and(|last| old(last.started_at))
        };
        let removed = match part {
            Part::Body => state.remove_bodies(|serial| serial > from, expired),
            Part::Id => state.remove_events(|serial, it| serial > from && expired(it), now),
        };
        Ok(Sweep { removed, next: None })
    }

    async fn set_retention(&self, retention: Retention) -> StoreResult<()> {
        self.state().horizon.retention = Some(retention);
        Ok(())
    }

    async fn horizon(&self) -> StoreResult<Horizon> {
        Ok(self.state().horizon)
    }
}

impl Stored {
    fn is_closed(&self) -> bool {
        self.ended.is_some_and(Status::is_closed)
    }
}

impl State {
    /// The event, unless it is in the queue.
    fn ended(&mut self, serial: Serial) -> Option<&mut Stored> {
        self.events.get_mut(&serial).filter(|_| self.schedule.get(serial).is_none())
    }

    /// Removes each body that has an event which is `wanted`, if all its events `may_lose` it.
    fn remove_bodies(
        &mut self,
        wanted: impl Fn(Serial) -> bool,
        may_lose: impl Fn(&Stored) -> bool,
    ) -> u64 {
        let mut events: Vec<_> = self.events.iter_mut().filter(|(_, it)| it.has_body).collect();
        let mut removed = 0;
        for batch in
            events.chunk_by_mut(|a, b| Arc::ptr_eq(&a.1.event.delivery, &b.1.event.delivery))
        {
            if batch.iter().any(|(serial, _)| wanted(**serial))
                && batch
                    .iter()
                    .all(|(serial, it)| self.schedule.get(**serial).is_none() && may_lose(it))
            {
                for (_, stored) in batch {
                    (stored.has_body, stored.event.delivery) = (false, Arc::default());
                }
                removed += 1;
            }
        }
        removed
    }

    fn remove_events(&mut self, expired: impl Fn(Serial, &Stored) -> bool, now: SystemTime) -> u64 {
        let dedups =
            |it: &Stored| it.event.dedup_for.is_some_and(|d| after(it.received_at, d) > now);
        let going = self
            .events
            .extract_if(.., |&serial, it| !it.has_body && expired(serial, it) && !dedups(it));
        let mut removed = 0;
        for (serial, Stored { received_at, .. }) in going {
            let scope = serial.scope(received_at).and_optional(None);
            self.guards.retain(|key, guard| {
                guard.is_unsettled() || !key.as_str().starts_with(scope.as_str())
            });
            self.horizon.pruned_until = self.horizon.pruned_until.max(Some(received_at));
            removed += 1;
        }
        self.ids.retain(|_, serial| self.events.contains_key(serial));
        for versions in self.reopened.values_mut() {
            versions.retain(|(_, serial)| self.events.contains_key(serial));
        }
        removed
    }
}
