use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::schedule::{Pending, Phase};
use super::{Memory, State, Stored};
use crate::clock::after;
use crate::store::{
    Archive, Counts, DeadGroup, Filter, History, Key, Presence, Record, Replay, ReplayId,
    ReplayProgress, Serial, Status, StoreResult,
};

pub(super) struct StoredReplay {
    pub replay: Replay,
    started_at: SystemTime,
    last_serial: Serial,
    /// How many events it selected, once it has.
    selected: Option<u64>,
}

pub(super) struct LiveWorker {
    presence: Presence,
    until: SystemTime,
}

#[async_trait]
impl Archive for Memory {
    async fn find(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Record>> {
        Ok(self.state().select(filter).rev().take(limit).map(|(record, _)| record).collect())
    }

    async fn history(&self, serial: Serial) -> StoreResult<Option<History>> {
        let state = self.state();
        Ok(state.events.get(&serial).map(|stored| History {
            record: state.record(serial, stored),
            event: Some(stored.event.clone()),
            attempts: stored.attempts.clone(),
        }))
    }

    async fn counts(&self) -> StoreResult<Vec<Counts>> {
        let state = self.state();
        let mut sources = state.totals.clone();
        for (record, _) in state.select(&Filter::all()) {
            sources.entry(record.source).and_modify(|counts| counts.add(record.status, 1));
        }
        Ok(sources.into_values().collect())
    }

    async fn dead_groups(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<DeadGroup>> {
        let mut groups = BTreeMap::new();
        for (record, stored) in self.state().select(filter) {
            if let Record { status: Status::Dead, serial, source, kind, .. } = record {
                let cause = stored.cause().cloned().unwrap_or_default();
                let (count, newest) = groups.entry((source, kind, cause)).or_insert((0, serial));
                (*count, *newest) = (*count + 1, serial);
            }
        }
        let group = |((source, kind, cause), (count, newest))| DeadGroup {
            source,
            kind,
            cause,
            count,
            newest,
        };
        let mut groups: Vec<_> = groups.into_iter().map(group).collect();
        groups.sort_by_key(|group| Reverse((group.count, group.newest)));
        groups.truncate(limit);
        Ok(groups)
    }

    async fn create_replay(&self, replay: &Replay) -> StoreResult<ReplayId> {
        let mut state = self.state();
        let (started_at, last_serial) = (self.clock.now(), Serial(state.last_serial));
        state.replays.push(StoredReplay {
            replay: replay.clone(),
            started_at,
            last_serial,
            selected: None,
        });
        Ok(ReplayId(state.replays.len() as i64))
    }

    async fn advance_replays(&self) -> StoreResult<bool> {
        let mut state = self.state();
        let next = state.replays.iter().position(|replay| replay.selected.is_none());
        if let Some(index) = next {
            state.schedule_replay(index, self.clock.now());
        }
        Ok(next.is_some())
    }

    async fn replay_progress(&self, id: ReplayId) -> StoreResult<Option<ReplayProgress>> {
        let state = self.state();
        Ok(state.replay(id).map(|stored| ReplayProgress {
            id,
            replay: stored.replay.clone(),
            started_at: stored.started_at,
            selecting: stored.selected.is_none(),
            selected: stored.selected.unwrap_or(0),
            remaining: state.schedule.all().filter(|p| p.replay == Some(id)).count() as u64,
        }))
    }

    async fn announce(&self, worker: &Presence, duration: Duration) -> StoreResult<()> {
        let (workers, now) = (&mut self.state().workers, self.clock.now());
        let live = LiveWorker { presence: worker.clone(), until: after(now, duration) };
        match workers.iter_mut().find(|listed| listed.presence.id == worker.id) {
            Some(listed) => *listed = live,
            None => workers.push(live),
        }
        workers.retain(|worker| worker.until > now);
        Ok(())
    }

    async fn workers(&self) -> StoreResult<Vec<Presence>> {
        let (workers, now) = (&self.state().workers, self.clock.now());
        Ok(workers.iter().filter(|w| w.until > now).map(|w| w.presence.clone()).collect())
    }
}

impl State {
    pub(super) fn replay(&self, id: ReplayId) -> Option<&StoredReplay> {
        self.replays.get(usize::try_from(id.0).ok()?.checked_sub(1)?)
    }

    fn schedule_replay(&mut self, index: usize, now: SystemTime) {
        let StoredReplay { replay, last_serial, .. } = &self.replays[index];
        let (id, interval) = (ReplayId(index as i64 + 1), replay.interval());
        let selected: Vec<_> = self
            .select(&replay.filter)
            .filter(|(record, _)| record.serial <= *last_serial)
            .filter(|(record, _)| self.schedule.get(record.serial).is_none())
            .map(|(record, stored)| (record.serial, stored.event.clone()))
            .collect();
        self.replays[index].selected = Some(selected.len() as u64);
        for (place, (serial, event)) in (0..).zip(selected) {
            if let Some((key, version)) = Key::of_order(&event).zip(event.version()) {
                self.succeeded.entry(key).or_default().remove(&(version, serial));
            }
            self.schedule.insert(serial, Pending::new(&event, now + interval * place, Some(id)));
        }
    }

    /// Oldest first.
    fn select<'a>(
        &'a self,
        filter: &'a Filter,
    ) -> impl DoubleEndedIterator<Item = (Record, &'a Stored)> {
        let all = self.events.iter().map(|(&serial, stored)| (self.record(serial, stored), stored));
        all.filter(|(record, stored)| selects(filter, record, stored))
    }

    fn record(&self, serial: Serial, stored: &Stored) -> Record {
        let status = match self.schedule.get(serial).map(|pending| pending.phase) {
            Some(Phase::Leased(_)) => Status::Running,
            Some(_) => Status::Waiting,
            None => stored.ended.unwrap_or(Status::Waiting),
        };
        Record {
            serial,
            source: stored.event.source.clone(),
            tenant: stored.event.tenant.clone(),
            id: stored.event.id.clone(),
            kind: stored.event.kind.clone(),
            received_at: stored.received_at,
            status,
        }
    }
}

impl Stored {
    fn cause(&self) -> Option<&String> {
        self.attempts.last()?.cause.as_ref()
    }
}

fn selects(filter: &Filter, record: &Record, stored: &Stored) -> bool {
    let Filter { source, tenant, kind, ids, serials, status, cause, since, until, before } = filter;
    let ended = !matches!(record.status, Status::Waiting | Status::Running);
    source.as_ref().is_none_or(|source| *source == record.source)
        && (tenant.is_none() || *tenant == record.tenant)
        && kind.as_ref().is_none_or(|kind| *kind == record.kind)
        && ids.as_ref().is_none_or(|ids| record.id.as_ref().is_some_and(|id| ids.contains(id)))
        && serials.as_ref().is_none_or(|serials| serials.contains(&record.serial))
        && status.is_none_or(|status| status == record.status)
        && (cause.is_none() || ended && cause.as_ref() == stored.cause())
        && since.is_none_or(|since| record.received_at >= since)
        && until.is_none_or(|until| record.received_at < until)
        && before.is_none_or(|before| record.serial < before)
}
