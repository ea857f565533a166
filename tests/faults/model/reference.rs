//! The store contracts as one list of events, searched from end to end for every answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oncebox::store::{Attempt, Lease, Next, Outcome, Part, ReplayId, Serial, Settlement, Tally};
use oncebox::{Event, Label, Status};

#[derive(Default)]
pub struct Reference {
    /// Since the test began.
    pub now: Duration,
    pub entries: BTreeMap<Serial, Entry>,
    /// Events that had succeeded when they were pruned. They still make others stale.
    forgotten: Vec<Event>,
}

#[derive(Debug)]
pub struct Entry {
    pub event: Event,
    pub place: Place,
    pub tally: Tally,
    pub replay: Option<ReplayId>,
    pub attempts: Vec<Attempt>,
    pub has_body: bool,
    /// The first event of its delivery.
    batch: Serial,
    received: Duration,
    last_run: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Waiting { due: Duration, aside: bool },
    Leased { lease: Lease, until: Duration },
    Ended(Status),
}

const DUE: Place = Place::Waiting { due: Duration::ZERO, aside: false };

fn line(event: &Event) -> Option<(&Label, &Option<Label>, &Label)> {
    Some((&event.source, &event.tenant, &event.order.as_ref()?.key))
}

fn version(event: &Event) -> Option<i64> {
    event.order.as_ref()?.version
}

impl Reference {
    pub fn is_duplicate(&self, new: &Event) -> bool {
        self.entries.values().any(|Entry { event, received, .. }| {
            new.id.is_some()
                && (&event.source, &event.tenant, &event.id) == (&new.source, &new.tenant, &new.id)
                && event.dedup_for.is_none_or(|span| *received + span > self.now)
        })
    }

    pub fn store(&mut self, serial: Serial, batch: Serial, event: Event) {
        let entry = Entry {
            event,
            place: DUE,
            tally: Tally::default(),
            replay: None,
            attempts: Vec::new(),
            has_body: true,
            batch,
            received: self.now,
            last_run: self.now,
        };
        self.entries.insert(serial, entry);
    }

    /// What a claim may take, once it has noticed the leases that have run out.
    pub fn due(&mut self, source: &str) -> Vec<Serial> {
        let now = self.now;
        for entry in self.entries.values_mut().filter(|entry| entry.event.source == source) {
            if matches!(entry.place, Place::Leased { until, .. } if until <= now) {
                entry.place = DUE;
                entry.tally.expiries += 1;
            }
        }
        let is_blocked = |serial: &Serial, event: &Event| {
            let mut mates = self.entries.iter().filter(|(_, it)| line(&it.event) == line(event));
            line(event).is_some()
                && mates.any(|(other, mate)| match mate.place {
                    Place::Leased { .. } => true,
                    Place::Waiting { due, aside } => {
                        (!aside || due <= now)
                            && (version(&mate.event), other) < (version(event), serial)
                    }
                    Place::Ended(_) => false,
                })
        };
        let due = self.entries.iter().filter(|(serial, Entry { event, place, .. })| {
            event.source == source
                && matches!(*place, Place::Waiting { due, .. } if due <= now)
                && !is_blocked(serial, event)
        });
        due.map(|(&serial, _)| serial).collect()
    }

    pub fn is_stale(&self, event: &Event, replayed: bool) -> bool {
        let ever = |it: &Entry| it.attempts.iter().any(|one| one.outcome == Outcome::Succeeded);
        let counts = |it: &&Entry| if replayed { it.has_succeeded() } else { ever(it) };
        let succeeded = self.entries.values().filter(counts).map(|it| &it.event);
        version(event).is_some()
            && succeeded
                .chain(&self.forgotten)
                .any(|other| line(other) == line(event) && version(other) > version(event))
    }

    /// The event, if this lease on it is live.
    pub fn held(&mut self, by: Lease) -> Option<&mut Entry> {
        let now = self.now;
        let is_live =
            |place| matches!(place, Place::Leased { lease, until } if lease == by && until > now);
        self.entries.get_mut(&by.serial).filter(|entry| is_live(entry.place))
    }

    pub fn settle(&mut self, Settlement { lease, tally, next }: &Settlement) -> bool {
        let now = self.now;
        let Some(entry) = self.held(*lease) else { return false };
        entry.tally = *tally;
        if let Some(attempt) = next.attempt() {
            entry.attempts.push(attempt.clone());
            entry.last_run = now;
        }
        entry.place = match *next {
            Next::Hold => entry.place,
            Next::Wait { delay, step_aside, .. } => {
                Place::Waiting { due: now + delay, aside: step_aside }
            }
            Next::End(ref attempt) => Place::Ended(attempt.outcome.final_status()),
        };
        true
    }

    /// Returns how many it selected.
    pub fn replay(&mut self, id: ReplayId, source: &str, status: Status) -> u64 {
        let mut selected = 0;
        for entry in self.entries.values_mut() {
            if entry.event.source == source && entry.place == Place::Ended(status) && entry.has_body
            {
                (entry.place, entry.tally, entry.replay) = (DUE, Tally::default(), Some(id));
                selected += 1;
            }
        }
        selected
    }

    pub fn cancel(&mut self, id: ReplayId) {
        for entry in self.entries.values_mut().filter(|entry| entry.replay == Some(id)) {
            let last = entry.attempts.last().unwrap();
            if matches!(entry.place, Place::Waiting { .. })
                && entry.tally == Tally::default()
                && last.replay != Some(id)
            {
                entry.place = Place::Ended(last.outcome.final_status());
            }
        }
    }

    /// Returns how many bodies or ids it removed.
    pub fn prune(&mut self, part: Part, age: Duration) -> u64 {
        let now = self.now;
        let is_expired = |entry: &Entry| {
            matches!(entry.place, Place::Ended(status) if status.is_closed())
                && entry.last_run + age < now
        };
        if part == Part::Id {
            let dedups = |it: &Entry| it.event.dedup_for.is_some_and(|d| it.received + d > now);
            let may_go = |it: &Entry| is_expired(it) && !it.has_body && !dedups(it);
            let gone: Vec<_> = self.entries.extract_if(.., |_, it| may_go(it)).collect();
            let succeeded = gone.iter().filter(|(_, entry)| entry.has_succeeded());
            self.forgotten.extend(succeeded.map(|(_, entry)| entry.event.clone()));
            return gone.len() as u64;
        }
        let needed: BTreeSet<_> =
            self.entries.values().filter(|it| !is_expired(it)).map(|it| it.batch).collect();
        let mut removed = BTreeSet::new();
        for entry in self.entries.values_mut().filter(|entry| !needed.contains(&entry.batch)) {
            if std::mem::take(&mut entry.has_body) {
                removed.insert(entry.batch);
            }
        }
        removed.len() as u64
    }
}

impl Entry {
    fn has_succeeded(&self) -> bool {
        self.place == Place::Ended(Status::Succeeded)
    }
}
