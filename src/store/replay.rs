use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Filter, Status, text};
use crate::event::Label;

/// A request to run ended events through their handlers again.
///
/// Each gets its stored bytes and a fresh retry budget. Steps and transactions that are done stay
/// done, unless they are named with [`redo`](Self::redo).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Replay {
    /// Which events. Those that have not ended, or have lost their body, are left out. So are
    /// discarded ones, unless the filter asks for that status.
    pub filter: Filter,
    /// The steps and transactions to run once more.
    pub redo: Vec<Label>,
    /// The most events to start each second.
    pub per_second: Option<NonZeroU32>,
    /// Who asked for it.
    pub by: Option<String>,
    /// Why.
    pub reason: Option<String>,
}

impl Replay {
    /// A replay of the events that `filter` selects.
    pub fn new(filter: Filter) -> Self {
        Self { filter, redo: Vec::new(), per_second: None, by: None, reason: None }
    }

    /// Runs the step or transaction of this name once more, under a new idempotency key and with
    /// sight of its earlier result.
    #[must_use]
    pub fn redo(mut self, step: impl Into<Label>) -> Self {
        self.redo.push(step.into());
        self
    }

    /// Starts at most this many events each second.
    #[must_use]
    pub fn per_second(self, events: NonZeroU32) -> Self {
        Self { per_second: Some(events), ..self }
    }

    /// Records who asked for it.
    #[must_use]
    pub fn by(self, who: impl Into<String>) -> Self {
        Self { by: Some(who.into()), ..self }
    }

    /// Records why.
    #[must_use]
    pub fn reason(self, why: impl Into<String>) -> Self {
        Self { reason: Some(why.into()), ..self }
    }

    /// Whether a selected event that has this status and a body is run again.
    pub(crate) fn takes(&self, status: Status) -> bool {
        status.has_ended() && (status != Status::Discarded || self.filter.status == Some(status))
    }

    /// The time from one event's start to the next's.
    pub(crate) fn interval(&self) -> Duration {
        self.per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get())
    }
}

/// The number of a replay. The first is 1, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplayId(pub i64);

impl fmt::Display for ReplayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How far a replay has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ReplayProgress {
    /// Its number.
    pub id: ReplayId,
    /// What was asked for.
    pub replay: Replay,
    /// When.
    #[serde(with = "text::time")]
    pub started_at: SystemTime,
    /// Whether events are still being selected. None runs until all are.
    pub selecting: bool,
    /// How many have been selected.
    pub selected: u64,
    /// How many of those have not yet ended again.
    pub remaining: u64,
    /// How many it left dead or unhandled, and still stand so.
    pub failed: u64,
    /// Whether it was cancelled.
    pub cancelled: bool,
    /// How many got their earlier status back, because it was cancelled before they started.
    pub restored: u64,
}

impl ReplayProgress {
    /// How many events have run to their end.
    pub fn ended(&self) -> u64 {
        self.selected.saturating_sub(self.remaining + self.restored)
    }

    /// Whether nothing more will run.
    pub fn is_over(&self) -> bool {
        !self.selecting && self.remaining == 0
    }

    /// Where it stands, in a word.
    pub fn stage(&self) -> &'static str {
        match (self.cancelled, self.is_over()) {
            (true, true) => "cancelled",
            (true, false) => "cancelling",
            (false, true) => "finished",
            (false, false) if self.selecting => "selecting",
            (false, false) => "running",
        }
    }
}

/// What a replayed event is told about its replay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rerun {
    /// The replay.
    pub id: ReplayId,
    /// The steps and transactions to run once more.
    pub redo: Arc<[Label]>,
}
