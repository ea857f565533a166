use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Attempt, Filter, Replay, ReplayId, ReplayProgress, Serial, Status, StoreResult};
use crate::event::{Event, Label};

/// The operator's view of what a [`Queue`](super::Queue) holds and has held.
#[async_trait]
pub trait Archive: Send + Sync + 'static {
    /// Up to `limit` of the events that `filter` selects, newest first.
    async fn find(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Record>>;

    /// Everything known about one event.
    async fn history(&self, serial: Serial) -> StoreResult<Option<History>>;

    /// The counts of every source that has had a delivery, by name.
    async fn counts(&self) -> StoreResult<Vec<Counts>>;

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

    /// How far a replay has come.
    async fn replay_progress(&self, id: ReplayId) -> StoreResult<Option<ReplayProgress>>;

    /// Lists a worker as live for `duration` from now. Zero takes it off the list.
    async fn announce(&self, worker: &Presence, duration: Duration) -> StoreResult<()>;

    /// The live workers, in the order in which they first announced themselves.
    async fn workers(&self) -> StoreResult<Vec<Presence>>;
}

/// A stored event, without its body.
#[derive(Clone, Debug, PartialEq, Eq)]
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

/// One source's counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    /// The source.
    pub source: Label,
    /// Events ever stored. Duplicates are not among them.
    pub received: u64,
    /// Duplicates ever turned away.
    pub duplicates: u64,
    /// Times that an event has succeeded; one that is replayed counts again.
    pub succeeded: u64,
    /// Events waiting now.
    pub waiting: u64,
    /// Events leased now.
    pub running: u64,
    /// Dead letters now.
    pub dead: u64,
    /// Events that stand unhandled now.
    pub unhandled: u64,
}

impl Counts {
    /// The counts of a source to which nothing has happened.
    pub fn new(source: Label) -> Self {
        Self {
            source,
            received: 0,
            duplicates: 0,
            succeeded: 0,
            waiting: 0,
            running: 0,
            dead: 0,
            unhandled: 0,
        }
    }

    /// Counts events that have `status` now. Successes are counted as they happen instead.
    pub(crate) fn add(&mut self, status: Status, events: u64) {
        match status {
            Status::Waiting => self.waiting += events,
            Status::Running => self.running += events,
            Status::Dead => self.dead += events,
            Status::Unhandled => self.unhandled += events,
            Status::Succeeded | Status::Ignored => {}
        }
    }
}

/// Dead letters with the same source, type and cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadGroup {
    /// Their source.
    pub source: Label,
    /// Their type.
    pub kind: Option<Label>,
    /// Their last error, with ids and numbers masked.
    pub cause: String,
    /// How many there are.
    pub count: u64,
    /// The newest of them.
    pub newest: Serial,
}

impl DeadGroup {
    /// Selects the group, for a listing or a replay.
    pub fn filter(&self) -> Filter {
        Filter {
            kind: Some(self.kind.clone()),
            cause: Some(self.cause.clone()),
            ..Filter::all().source(&self.source).status(Status::Dead)
        }
    }
}

/// A running worker and what it can handle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    /// Tells this worker from every other.
    pub id: i64,
    /// Each source and type pattern that it has a route for.
    pub routes: Vec<(Label, Label)>,
}
