use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    Activity, Attempt, Census, Counts, DeadGroup, Filter, Replay, ReplayId, ReplayProgress, Serial,
    Status, StoreResult, text,
};
use crate::event::{Event, Label};

/// The operator's view of what a [`Queue`](super::Queue) holds and has held.
#[async_trait]
pub trait Archive: Send + Sync + 'static {
    /// Up to `limit` of the events that `filter` selects, newest first.
    async fn find(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Record>>;

    /// Everything known about one event.
    async fn history(&self, serial: Serial) -> StoreResult<Option<History>>;

    /// The counts of every source that has had a request or is paused, by name.
    async fn counts(&self) -> StoreResult<Vec<Counts>>;

    /// What has happened since a time, oldest first, as minutes and their starts. Quiet minutes are
    /// left out, and those over two days old may be merged into the first of their hour.
    async fn activity(&self, since: SystemTime) -> StoreResult<Vec<(SystemTime, Activity)>>;

    /// Counts the newest `limit` of the events that `filter` selects, in no particular order.
    async fn census(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Census>>;

    /// Up to `limit` groups of the dead letters that `filter` selects, largest first.
    async fn dead_groups(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<DeadGroup>>;

    /// Records a replay of the events stored so far. Nothing runs until it is advanced.
    async fn create_replay(&self, replay: &Replay) -> StoreResult<ReplayId>;

    /// Does a bounded amount of work for each unfinished replay, and says whether there was any.
    /// Any number of processes may call it at once.
    ///
    /// A replay first selects all its events, which then count as waiting, with a fresh
    /// [`Tally`](super::Tally). Only then are they made due, a window at a time and at its pace.
    /// So the events of a replay do not make one another stale.
    async fn advance_replays(&self) -> StoreResult<bool>;

    /// Stops a replay, unless it is over. As it is advanced, each of its events that has not
    /// started gets its earlier status back; those that have started run to their end.
    async fn cancel_replay(&self, id: ReplayId) -> StoreResult<()>;

    /// Up to `limit` replays, newest first, from `newest` or else from the last.
    async fn replays(
        &self,
        newest: Option<ReplayId>,
        limit: usize,
    ) -> StoreResult<Vec<ReplayProgress>>;

    /// How far one replay has come.
    async fn replay_progress(&self, id: ReplayId) -> StoreResult<Option<ReplayProgress>> {
        Ok(self.replays(Some(id), 1).await?.pop().filter(|progress| progress.id == id))
    }

    /// Lists a worker as live for `duration` from now. Zero takes it off the list.
    async fn announce(&self, worker: &Presence, duration: Duration) -> StoreResult<()>;

    /// The live workers, in the order in which they first announced themselves.
    async fn workers(&self) -> StoreResult<Vec<Presence>>;
}

/// A stored event, without its body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Record {
    /// Its number.
    pub serial: Serial,
    /// The source that received it.
    pub source: Label,
    /// Its tenant.
    pub tenant: Option<Label>,
    /// Its dedup key.
    pub id: Option<Label>,
    /// Its type.
    pub kind: Option<Label>,
    /// When it was stored.
    #[serde(with = "text::time")]
    pub received_at: SystemTime,
    /// Where it stands.
    pub status: Status,
}

/// Everything known about one event.
#[derive(Clone, Debug)]
pub struct History {
    /// Who it is and where it stands.
    pub record: Record,
    /// The event as a handler gets it, unless its body has been removed.
    pub event: Option<Event>,
    /// Every attempt, oldest first, replays included.
    pub attempts: Vec<Attempt>,
}

/// A running worker and what it can handle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// Tells this worker from every other.
    pub id: i64,
    /// The sources that it claims events from.
    pub sources: Vec<Label>,
    /// Each source and type pattern that it has a handler for.
    pub routes: Vec<(Label, Label)>,
}
