use std::collections::HashMap;
use std::time::SystemTime;

use super::State;
use super::schedule::{Pending, Phase};
use crate::store::{Filter, Key, Replay, ReplayId, ReplayProgress, Serial, Status, Tally};

pub(super) struct StoredReplay {
    pub replay: Replay,
    started_at: SystemTime,
    last_serial: Serial,
    /// How many events it selected, once it has.
    selected: Option<u64>,
    /// How many it put back, once it is cancelled.
    restored: Option<u64>,
}

impl State {
    pub(super) fn replay(&self, id: ReplayId) -> Option<&StoredReplay> {
        self.replays.get(usize::try_from(id.0).ok()?.checked_sub(1)?)
    }

    pub(super) fn create_replay(&mut self, replay: &Replay, now: SystemTime) -> ReplayId {
        self.replays.push(StoredReplay {
            replay: replay.clone(),
            started_at: now,
            last_serial: Serial(self.last_serial),
            selected: None,
            restored: None,
        });
        ReplayId(self.replays.len() as i64)
    }

    pub(super) fn advance_replays(&mut self, now: SystemTime) -> bool {
        let Some(index) = self.replays.iter().position(|replay| replay.selected.is_none()) else {
            return false;
        };
        let StoredReplay { replay, last_serial, .. } = &self.replays[index];
        let (id, interval) = (ReplayId(index as i64 + 1), replay.interval());
        let selected: Vec<_> = self
            .select(&replay.filter)
            .filter(|(record, _)| record.serial <= *last_serial)
            .filter(|(record, stored)| replay.takes(record.status) && stored.has_body)
            .map(|(record, stored)| (record.serial, stored.event.clone()))
            .collect();
        self.replays[index].selected = Some(selected.len() as u64);
        let mut newest = HashMap::new();
        for (mut place, (serial, event)) in (0..).zip(selected) {
            if let Some((key, version)) = Key::of_order(&event).zip(event.version()) {
                let success =
                    self.succeeded.entry(key.clone()).or_default().take(&(version, serial));
                self.reopened.entry(key.clone()).or_default().extend(success);
                // One that arrived after a newer one must not be replayed after it too.
                match newest.entry(key).or_insert(version) {
                    newer if *newer > version => place = 0,
                    older => *older = version,
                }
            }
            self.schedule.insert(serial, Pending::new(&event, now + interval * place, Some(id)));
        }
        true
    }

    pub(super) fn cancel_replay(&mut self, id: ReplayId, now: SystemTime) {
        if self.progress(id).is_none_or(|progress| progress.is_over()) {
            return;
        }
        let unstarted = self.schedule.all().filter(|(serial, pending)| {
            pending.replay == Some(id)
                && !matches!(pending.phase, Phase::Leased(_))
                && pending.tally == Tally::default()
                && self.events[serial].attempts.last().is_none_or(|last| last.replay != Some(id))
        });
        let unstarted: Vec<_> = unstarted.map(|(serial, _)| serial).collect();
        for serial in &unstarted {
            self.schedule.remove(*serial);
            let stored = &self.events[serial];
            let Some(key) = Key::of_order(&stored.event) else { continue };
            self.schedule.pass_turn(&key, now);
            if let (Some(version), Some(Status::Succeeded)) = (stored.event.version(), stored.ended)
            {
                self.succeeded.entry(key).or_default().insert((version, *serial));
            }
        }
        let stored = &mut self.replays[id.0 as usize - 1];
        stored.selected.get_or_insert(0);
        *stored.restored.get_or_insert(0) += unstarted.len() as u64;
    }

    pub(super) fn progress(&self, id: ReplayId) -> Option<ReplayProgress> {
        let (stored, all) = (self.replay(id)?, Filter::all());
        let failed = self.select(&all).filter(|(record, event)| {
            matches!(record.status, Status::Dead | Status::Unhandled)
                && event.attempts.last().is_some_and(|last| last.replay == Some(id))
        });
        Some(ReplayProgress {
            id,
            replay: stored.replay.clone(),
            started_at: stored.started_at,
            selecting: stored.selected.is_none(),
            selected: stored.selected.unwrap_or(0),
            remaining: self.schedule.all().filter(|(_, p)| p.replay == Some(id)).count() as u64,
            failed: failed.count() as u64,
            cancelled: stored.restored.is_some(),
            restored: stored.restored.unwrap_or(0),
        })
    }
}
