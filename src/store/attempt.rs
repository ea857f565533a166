use std::time::{Duration, SystemTime};

use super::{ReplayId, named_enum};

/// One entry in an event's history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// When it began.
    pub started_at: SystemTime,
    /// How long it ran.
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
    }
}

impl Outcome {
    /// The status of an event whose last attempt went this way.
    pub fn final_status(self) -> Status {
        match self {
            Self::Succeeded => Status::Succeeded,
            Self::Ignored => Status::Ignored,
            Self::Unhandled => Status::Unhandled,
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
    }
}
