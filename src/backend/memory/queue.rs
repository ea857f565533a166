use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use super::schedule::{Pending, Phase};
use super::{Memory, State, Stored};
use crate::backend::share::shares;
use crate::clock::after;
use crate::event::{Delivery, Event};
use crate::store::{
    Admission, Demand, Job, Key, Lease, Next, Queue, Rerun, Serial, Settlement, Status, StoreResult,
};

#[async_trait]
impl Queue for Memory {
    async fn enqueue(&self, events: Vec<Event>) -> StoreResult<Vec<Admission>> {
        let Some(first) = events.first() else { return Ok(Vec::new()) };
        // Copied, because the request's buffer counts against the receiver's memory limit.
        let body = Bytes::copy_from_slice(&first.delivery.body);
        let delivery = Arc::new(Delivery { body, ..Delivery::clone(&first.delivery) });
        let (mut state, now) = (self.state(), self.clock.now());
        let admit = |event| state.admit(Event { delivery: delivery.clone(), ..event }, now);
        let admissions = events.into_iter().map(admit).collect();
        self.changes.send_replace(());
        Ok(admissions)
    }

    async fn claim(&self, demand: &Demand) -> StoreResult<Vec<Job>> {
        let (mut state, now) = (self.state(), self.clock.now());
        state.schedule.fire_timers(now);
        let tenants = demand.sources.iter().map(|quota| {
            let paused = state.paused.contains(&quota.source);
            if paused { Vec::new() } else { state.schedule.tenants(quota) }
        });
        let tenants = tenants.collect();
        let (mut jobs, mut deliveries, mut bytes) = (Vec::new(), HashSet::new(), 0);
        for share in shares(demand, tenants) {
            let source = &demand.sources[share.source].source;
            for _ in 0..share.events {
                let Some(serial) = state.schedule.first_ready(source, &share.tenant) else { break };
                let delivery = &state.events[&serial].event.delivery;
                if deliveries.insert(Arc::as_ptr(delivery)) {
                    if bytes >= demand.bytes.max(1) {
                        return Ok(jobs);
                    }
                    bytes += delivery.body.len();
                }
                jobs.extend(state.lease(serial, after(now, demand.lease)));
            }
        }
        Ok(jobs)
    }

    async fn extend(&self, leases: Vec<Lease>, duration: Duration) -> StoreResult<Vec<bool>> {
        let (schedule, now) = (&mut self.state().schedule, self.clock.now());
        let extend = |lease: Lease| {
            let live = schedule.is_live(lease, now);
            if live {
                schedule.change(lease.serial, |pending| pending.due = after(now, duration));
            }
            live
        };
        Ok(leases.into_iter().map(extend).collect())
    }

    async fn settle(&self, settlements: Vec<Settlement>) -> StoreResult<Vec<bool>> {
        let (mut state, now) = (self.state(), self.clock.now());
        Ok(settlements.into_iter().map(|one| state.settle(one, now).is_some()).collect())
    }

    fn subscribe(&self) -> Option<watch::Receiver<()>> {
        Some(self.changes.subscribe())
    }
}

impl State {
    fn admit(&mut self, event: Event, now: SystemTime) -> Admission {
        self.totals(&event.source).last_delivery = Some(now);
        let id = event.id.clone().map(|id| (event.source.clone(), event.tenant.clone(), id));
        let original = id.as_ref().and_then(|id| self.events.get(self.ids.get(id)?));
        let still_dedups = |original: &Stored| {
            original
                .event
                .dedup_for
                .is_none_or(|lifetime| after(original.received_at, lifetime) > now)
        };
        if original.is_some_and(still_dedups) {
            self.totals(&event.source).duplicates += 1;
            return Admission::Duplicate;
        }
        self.last_serial += 1;
        let serial = Serial(self.last_serial);
        self.ids.extend(id.map(|id| (id, serial)));
        self.totals(&event.source).received += 1;
        self.activity(now).received += 1;
        self.schedule.admit(serial, Pending::new(&event, now, None), now);
        let stored =
            Stored { event, received_at: now, attempts: Vec::new(), ended: None, has_body: true };
        self.events.insert(serial, stored);
        Admission::Stored(serial)
    }

    fn lease(&mut self, serial: Serial, until: SystemTime) -> Option<Job> {
        let token = rand::random();
        self.schedule.change(serial, |p| (p.phase, p.due) = (Phase::Leased(token), until));
        let (stored, pending) = (self.events.get(&serial)?, self.schedule.get(serial)?);
        let rerun = pending.replay.and_then(|id| {
            Some(Rerun { id, redo: self.replay(id)?.replay.redo.as_slice().into() })
        });
        Some(Job {
            lease: Lease { serial, token },
            event: stored.event.clone(),
            received_at: stored.received_at,
            tally: pending.tally,
            stale: self.is_stale(&stored.event, rerun.is_some()),
            rerun,
        })
    }

    fn is_stale(&self, event: &Event, replayed: bool) -> bool {
        let Some((key, version)) = Key::of_order(event).zip(event.version()) else { return false };
        let has_newer = |versions: Option<&BTreeSet<(i64, Serial)>>| {
            versions.and_then(BTreeSet::last).is_some_and(|&(newest, _)| newest > version)
        };
        has_newer(self.succeeded.get(&key)) || !replayed && has_newer(self.reopened.get(&key))
    }

    /// `None` if the lease is not live.
    fn settle(&mut self, settlement: Settlement, now: SystemTime) -> Option<()> {
        let Settlement { lease: lease @ Lease { serial, .. }, tally, next } = settlement;
        self.schedule.is_live(lease, now).then_some(())?;
        let mut pending = self.schedule.remove(serial)?;
        pending.tally = tally;
        let stored = self.events.get_mut(&serial)?;
        stored.attempts.extend(next.attempt().cloned());
        let (source, version) = (stored.event.source.clone(), stored.event.version());
        let order_key = Key::of_order(&stored.event);
        match next {
            Next::Hold => self.schedule.insert(serial, pending),
            Next::Wait { delay, step_aside: true, .. } => {
                (pending.phase, pending.due) = (Phase::Aside, after(now, delay));
                self.schedule.insert(serial, pending);
            }
            Next::Wait { delay, .. } => {
                pending.due = after(now, delay);
                self.schedule.admit(serial, pending, now);
            }
            Next::End(attempt) => {
                let status = *stored.ended.insert(attempt.outcome.final_status());
                let activity = self.activity(now);
                activity.dead += u64::from(status == Status::Dead);
                activity.unhandled += u64::from(status == Status::Unhandled);
                if status == Status::Succeeded {
                    activity.succeeded += 1;
                    self.totals(&source).succeeded += 1;
                    if let Some((key, version)) = order_key.clone().zip(version) {
                        self.succeeded.entry(key).or_default().insert((version, serial));
                    }
                }
            }
        }
        if let Some(key) = order_key {
            self.schedule.pass_turn(&key, now);
        }
        Some(())
    }
}
