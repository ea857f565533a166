use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{ReplayId, named_enum, text};

/// One entry in an event's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Attempt {
    /// When it began.
    #[serde(with = "text::time")]
    pub started_at: SystemTime,
    /// How long it ran.
    #[serde(rename = "took_seconds", serialize_with = "text::seconds")]
    pub took: Duration,
    /// How it went.
    pub outcome: Outcome,
    /// The whole chain of errors, with control characters escaped.
    pub error: Option<String>,
    /// The error with ids and numbers masked, by which dead letters are grouped.
    pub cause: Option<String>,
    /// The replay that it was part of.
    pub replay: Option<ReplayId>,
}

named_enum! {
    /// How an attempt went.
    Outcome {
        /// The handler returned `Ok`.
        Succeeded = "succeeded",
        /// The event's type is declared ignored.
        Ignored = "ignored",
        /// There is no handler for the event's type.
        Unhandled = "unhandled",
        /// The payload does not fit the handler's type.
        Misfit = "misfit",
        /// The handler returned an error that is worth retrying.
        Failed = "failed",
        /// The handler asked to be run later.
        Postponed = "postponed",
        /// The handler said that it can never succeed.
        Refused = "refused",
        /// An effect may have happened, and repeating it is not safe.
        Unknown = "unknown",
        /// The handler panicked.
        Panicked = "panicked",
        /// The handler ran out of time.
        TimedOut = "timed_out",
        /// The process kept dying while this event ran alone.
        Crashed = "crashed",
        /// No run: an operator gave the event up.
        Discarded = "discarded",
    }
}

impl Outcome {
    /// The status of an event whose last attempt went this way.
    pub fn final_status(self) -> Status {
        match self {
            Self::Succeeded => Status::Succeeded,
            Self::Ignored => Status::Ignored,
            Self::Unhandled => Status::Unhandled,
            Self::Discarded => Status::Discarded,
            _ => Status::Dead,
        }
    }
}

named_enum! {
    /// Where an event stands. All but `Waiting` and `Running` are ends, from which only a replay
    /// brings it back.
    Status {
        /// Stored and not yet ended: new, between retries, or behind others with its key.
        Waiting = "waiting",
        /// Leased to a worker.
        Running = "running",
        /// Its handler succeeded.
        Succeeded = "succeeded",
        /// Its type is declared ignored.
        Ignored = "ignored",
        /// No handler takes its type.
        Unhandled = "unhandled",
        /// A dead letter: it failed for good.
        Dead = "dead",
        /// It was dead or unhandled, and an operator gave it up.
        Discarded = "discarded",
    }
}

impl Status {
    /// Every status.
    pub const ALL: &[Self] = &[
        Self::Waiting,
        Self::Running,
        Self::Succeeded,
        Self::Ignored,
        Self::Unhandled,
        Self::Dead,
        Self::Discarded,
    ];

    /// Whether the event has left the queue.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }

    /// Whether it has ended and nobody need look at it again, so that retention may remove it.
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Succeeded | Self::Ignored | Self::Discarded)
    }
}
