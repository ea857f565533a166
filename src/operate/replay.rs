use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Operator, gently};
use crate::event::Label;
use crate::store::{Archive, Replay, ReplayId, ReplayProgress, StoreError, StoreResult};

/// What a replay would do with the events that its filter selects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// How many would run.
    pub events: u64,
    /// Those, by source and type, most first.
    pub kinds: Vec<KindCount>,
    /// How many would not, because they have lost their body.
    pub without_body: u64,
    /// How many would not, because they are waiting or running.
    pub unfinished: u64,
    /// How many would not, because they were discarded.
    pub discarded: u64,
}

/// A number of events of one source and type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KindCount {
    /// Their source.
    pub source: Label,
    /// Their type.
    pub kind: Option<Label>,
    /// How many.
    pub events: u64,
}

impl Preview {
    /// How many events the filter selects.
    pub fn matching(&self) -> u64 {
        self.events + self.without_body + self.unfinished + self.discarded
    }
}

impl Operator {
    /// A dry run: counts what [`replay`](Self::replay) would do, and changes nothing.
    pub async fn preview(&self, replay: &Replay) -> StoreResult<Preview> {
        self.preview_newest(replay, usize::MAX).await
    }

    /// As [`preview`](Self::preview), for no more than the newest `limit` events.
    pub(crate) async fn preview_newest(
        &self,
        replay: &Replay,
        limit: usize,
    ) -> StoreResult<Preview> {
        let (mut preview, mut kinds) = (Preview::default(), BTreeMap::<_, u64>::new());
        for group in self.store.census(&replay.filter, limit).await? {
            if replay.takes(group.status) {
                preview.without_body += group.without_body;
                *kinds.entry((group.source, group.kind)).or_default() +=
                    group.events - group.without_body;
            } else if group.status.has_ended() {
                preview.discarded += group.events;
            } else {
                preview.unfinished += group.events;
            }
        }
        for ((source, kind), events) in kinds.into_iter().filter(|&(_, events)| events > 0) {
            preview.events += events;
            preview.kinds.push(KindCount { source, kind, events });
        }
        preview.kinds.sort_by_key(|kind| Reverse(kind.events));
        Ok(preview)
    }

    /// Runs ended events through their handlers again. It returns once they are selected; the
    /// workers do the rest, behind live traffic and across restarts.
    pub async fn replay(&self, replay: &Replay) -> StoreResult<ReplayProgress> {
        start(&*self.store, replay).await
    }

    /// Up to `limit` replays, newest first.
    pub async fn replays(&self, limit: usize) -> StoreResult<Vec<ReplayProgress>> {
        self.store.replays(None, limit).await
    }

    /// How far a replay has come.
    ///
    /// # Errors
    ///
    /// Also if there is no such replay.
    pub async fn replay_progress(&self, id: ReplayId) -> StoreResult<ReplayProgress> {
        progress(&*self.store, id).await
    }

    /// Stops a replay. Events that have not started get their earlier status back, and those that
    /// have started run to their end. If this is cut short, workers finish it.
    ///
    /// # Errors
    ///
    /// Also if there is no such replay.
    pub async fn cancel_replay(&self, id: ReplayId) -> StoreResult<ReplayProgress> {
        self.store.cancel_replay(id).await?;
        let mut before = self.replay_progress(id).await?;
        // Counting what remains costs more than a step, so it is done after several.
        loop {
            for _ in 0..16 {
                if !gently(self.store.advance_replays()).await? {
                    break;
                }
            }
            let after = self.replay_progress(id).await?;
            if after.restored == before.restored {
                return Ok(after);
            }
            before = after;
        }
    }
}

/// Records a replay and sees its selection through. If this is cut short, workers finish it.
pub(crate) async fn start(archive: &dyn Archive, replay: &Replay) -> StoreResult<ReplayProgress> {
    let id = archive.create_replay(replay).await?;
    loop {
        gently(archive.advance_replays()).await?;
        let progress = progress(archive, id).await?;
        if !progress.selecting {
            tracing::info!(replay = id.0, events = progress.selected, "replay started");
            return Ok(progress);
        }
    }
}

async fn progress(archive: &dyn Archive, id: ReplayId) -> StoreResult<ReplayProgress> {
    let progress = archive.replay_progress(id).await?;
    progress.ok_or_else(|| StoreError::new(format!("there is no replay {id}")))
}
