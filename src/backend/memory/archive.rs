use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::schedule::Phase;
use super::{Memory, State, Stored};
use crate::clock::after;
use crate::store::{
    Activity, Archive, Census, Counts, DeadGroup, Filter, History, Presence, Record, Replay,
    ReplayId, ReplayProgress, Serial, Status, StoreResult,
};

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
            event: stored.has_body.then(|| stored.event.clone()),
            attempts: stored.attempts.clone(),
        }))
    }

    async fn counts(&self) -> StoreResult<Vec<Counts>> {
        let state = self.state();
        let mut sources = state.totals.clone();
        for source in &state.paused {
            sources.entry(source.clone()).or_insert_with(|| Counts::new(source.clone())).paused =
                true;
        }
        for (record, _) in state.select(&Filter::all()) {
            let Some(counts) = sources.get_mut(&record.source) else { continue };
            counts.add(record.status, 1);
            if state.schedule.get(record.serial).is_some_and(|pending| pending.replay.is_none()) {
                counts.oldest_waiting.get_or_insert(record.received_at);
            }
        }
        Ok(sources.into_values().collect())
    }

    async fn activity(&self, since: SystemTime) -> StoreResult<Vec<(SystemTime, Activity)>> {
        Ok(self.state().activity.range(since..).map(|(&start, &minute)| (start, minute)).collect())
    }

    async fn census(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Census>> {
        let mut groups = HashMap::new();
        for (record, stored) in self.state().select(filter).rev().take(limit) {
            let Record { source, kind, status, .. } = record;
            let group = groups.entry((source.clone(), kind.clone(), status));
            let group =
                group.or_insert(Census { source, kind, status, events: 0, without_body: 0 });
            group.events += 1;
            group.without_body += u64::from(!stored.has_body);
        }
        Ok(groups.into_values().collect())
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
        Ok(self.state().create_replay(replay, self.clock.now()))
    }

    async fn advance_replays(&self) -> StoreResult<bool> {
        Ok(self.state().advance_replays(self.clock.now()))
    }

    async fn cancel_replay(&self, id: ReplayId) -> StoreResult<()> {
        self.state().cancel_replay(id, self.clock.now());
        Ok(())
    }

    async fn replays(
        &self,
        newest: Option<ReplayId>,
        limit: usize,
    ) -> StoreResult<Vec<ReplayProgress>> {
        let state = self.state();
        let ids = (1..=state.replays.len() as i64).rev().map(ReplayId);
        let ids = ids.filter(|&id| newest.is_none_or(|newest| id <= newest)).take(limit);
        Ok(ids.filter_map(|id| state.progress(id)).collect())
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
    /// Oldest first.
    pub(super) fn select<'a>(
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
    source.as_ref().is_none_or(|source| *source == record.source)
        && (tenant.is_none() || *tenant == record.tenant)
        && kind.as_ref().is_none_or(|kind| *kind == record.kind)
        && ids.as_ref().is_none_or(|ids| record.id.as_ref().is_some_and(|id| ids.contains(id)))
        && serials.as_ref().is_none_or(|serials| serials.contains(&record.serial))
        && status.is_none_or(|status| status == record.status)
        && (cause.is_none() || record.status.has_ended() && cause.as_ref() == stored.cause())
        && since.is_none_or(|since| record.received_at >= since)
        && until.is_none_or(|until| record.received_at < until)
        && before.is_none_or(|before| record.serial < before)
}
