use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::SystemTime;

use crate::event::{Event, Label};
use crate::store::{Key, Lease, Quota, ReplayId, Serial, Tally};

/// The events that have not ended, indexed by what each is waiting for.
#[derive(Default)]
pub(super) struct Schedule {
    pending: HashMap<Serial, Pending>,
    /// By source, then tenant.
    ready: HashMap<Label, BTreeMap<Option<Label>, Lane>>,
    timers: BTreeSet<(SystemTime, Serial)>,
    lines: HashMap<Key, Line>,
}

/// Live events sort ahead of replayed ones.
type Lane = BTreeSet<(Option<ReplayId>, Serial)>;

#[derive(Clone)]
pub(super) struct Pending {
    pub phase: Phase,
    pub due: SystemTime,
    pub tally: Tally,
    pub replay: Option<ReplayId>,
    source: Label,
    tenant: Option<Label>,
    order: Option<(Key, Option<i64>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Ready,
    /// Until `due`, under this token.
    Leased(i64),
    /// Until `due`, keeping its turn.
    Delayed,
    /// Until `due`, letting others with its key go ahead.
    Aside,
    /// Behind another event with its key.
    Blocked,
}

/// The events of one ordering key.
#[derive(Default)]
struct Line {
    turn: Option<Serial>,
    blocked: BTreeSet<(Option<i64>, Serial)>,
}

impl Pending {
    pub fn new(event: &Event, due: SystemTime, replay: Option<ReplayId>) -> Self {
        Self {
            phase: Phase::Aside,
            due,
            tally: Tally::default(),
            replay,
            source: event.source.clone(),
            tenant: event.tenant.clone(),
            order: Key::of_order(event).zip(event.order.as_ref().map(|order| order.version)),
        }
    }
}

impl Schedule {
    pub fn get(&self, serial: Serial) -> Option<&Pending> {
        self.pending.get(&serial)
    }

    pub fn all(&self) -> impl Iterator<Item = (Serial, &Pending)> {
        self.pending.iter().map(|(&serial, pending)| (serial, pending))
    }

    pub fn is_live(&self, lease: Lease, now: SystemTime) -> bool {
        self.get(lease.serial).is_some_and(|p| p.phase == Phase::Leased(lease.token) && p.due > now)
    }

    /// Puts an event in line for when it is due.
    pub fn admit(&mut self, serial: Serial, mut pending: Pending, now: SystemTime) {
        let key = pending.order.as_ref().map(|(key, _)| key.clone());
        pending.phase = if key.is_some() { Phase::Blocked } else { unblocked(&pending, now) };
        self.insert(serial, pending);
        if let Some(key) = key {
            self.pass_turn(&key, now);
        }
    }

    /// Gives a key's turn to its first event, unless a leased one has it.
    pub fn pass_turn(&mut self, key: &Key, now: SystemTime) {
        if let Some(turn) = self.lines.get(key).and_then(|line| line.turn) {
            if self.get(turn).is_some_and(|pending| matches!(pending.phase, Phase::Leased(_))) {
                return;
            }
            self.change(turn, |pending| pending.phase = Phase::Blocked);
        }
        match self.lines.get(key).and_then(|line| line.blocked.first()) {
            Some(&(_, first)) => self.change(first, |p| p.phase = unblocked(p, now)),
            None => drop(self.lines.remove(key)),
        }
    }

    pub fn fire_timers(&mut self, now: SystemTime) {
        while let Some(&(_, serial)) = self.timers.first().filter(|(due, _)| *due <= now)
            && let Some(mut pending) = self.remove(serial)
        {
            pending.tally.expiries += u32::from(matches!(pending.phase, Phase::Leased(_)));
            self.admit(serial, pending, now);
        }
    }

    /// The tenants that have ready events, in the order of their turns.
    pub fn tenants(&self, quota: &Quota) -> Vec<Option<Label>> {
        let Some(lanes) = self.ready.get(&quota.source) else { return Vec::new() };
        let later = lanes.range((Excluded(&quota.after_tenant), Unbounded));
        let turns = later.chain(lanes.range(..=&quota.after_tenant));
        turns.take(quota.events).map(|(tenant, _)| tenant.clone()).collect()
    }

    pub fn first_ready(&self, source: &Label, tenant: &Option<Label>) -> Option<Serial> {
        Some(self.ready.get(source)?.get(tenant)?.first()?.1)
    }

    pub fn change(&mut self, serial: Serial, change: impl FnOnce(&mut Pending)) {
        if let Some(mut pending) = self.remove(serial) {
            change(&mut pending);
            self.insert(serial, pending);
        }
    }

    pub fn insert(&mut self, serial: Serial, pending: Pending) {
        self.index(serial, &pending, true);
        self.pending.insert(serial, pending);
    }

    pub fn remove(&mut self, serial: Serial) -> Option<Pending> {
        let pending = self.pending.remove(&serial)?;
        self.index(serial, &pending, false);
        Some(pending)
    }

    /// Enters an event in the indexes of its phase, or takes it out of them.
    fn index(&mut self, serial: Serial, pending: &Pending, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, entry: T, present: bool) {
            let _ = if present { set.insert(entry) } else { set.remove(&entry) };
        }
        match pending.phase {
            Phase::Ready => {
                let lanes = self.ready.entry(pending.source.clone()).or_default();
                let lane = lanes.entry(pending.tenant.clone()).or_default();
                set(lane, (pending.replay, serial), present);
                if lane.is_empty() {
                    lanes.remove(&pending.tenant);
                }
            }
            Phase::Blocked => {}
            _ => set(&mut self.timers, (pending.due, serial), present),
        }
        match (&pending.order, pending.phase) {
            (None, _) | (_, Phase::Aside) => {}
            (Some((key, version)), phase) => {
                let line = self.lines.entry(key.clone()).or_default();
                match phase {
                    Phase::Blocked => set(&mut line.blocked, (*version, serial), present),
                    _ => line.turn = present.then_some(serial),
                }
            }
        }
    }
}

fn unblocked(pending: &Pending, now: SystemTime) -> Phase {
    if pending.due <= now { Phase::Ready } else { Phase::Delayed }
}
