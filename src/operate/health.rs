use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use super::Operator;
use crate::event::Label;
use crate::retry::describe;
use crate::store::{Counts, Presence};

const STORE_TIMEOUT: Duration = Duration::from_secs(4);

/// Whether events are being stored and worked off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// How many workers are live.
    pub workers: usize,
    /// What is wrong.
    pub problems: Vec<Problem>,
}

/// Something that keeps events from being handled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "problem", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Problem {
    /// The store gave this error, or no answer.
    #[error("the store failed: {0}")]
    Store(String),
    /// No worker has announced itself for a lease's length. A store that takes no writes looks so too.
    #[error("no worker is running")]
    NoWorkers,
    /// This source is expected or has waiting events, and no live worker has a route for it.
    #[error("no worker takes events from source `{0}`")]
    Unserved(Label),
}

impl Health {
    /// Whether nothing is wrong.
    pub fn is_ok(&self) -> bool {
        self.problems.is_empty()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        if self.is_ok() { f.write_str("ok") } else { f.write_str(&problems.join("; ")) }
    }
}

impl Operator {
    /// Checks the store and the workers, within a few seconds. A paused source is no problem.
    ///
    /// It is for alerts. A receiver without workers still loses nothing, so do not take it out of
    /// a load balancer for anything but [`Problem::Store`].
    pub async fn health(&self) -> Health {
        let look = async { tokio::try_join!(self.store.counts(), self.store.workers()) };
        let error = match timeout(STORE_TIMEOUT, look).await {
            Ok(Ok((counts, workers))) => return self.judge(&counts, &workers),
            Ok(Err(error)) => describe(&error),
            Err(_) => format!("no answer within {STORE_TIMEOUT:?}"),
        };
        Health { workers: 0, problems: vec![Problem::Store(error)] }
    }

    /// [`health`](Self::health), from answers that are at hand.
    pub(crate) fn judge(&self, counts: &[Counts], workers: &[Presence]) -> Health {
        if workers.is_empty() {
            return Health { workers: 0, problems: vec![Problem::NoWorkers] };
        }
        // A source that was retired keeps its counts, so only one with work left needs a worker.
        let busy = counts.iter().filter(|counts| counts.waiting + counts.running > 0);
        let mut needed = (*self.expected).clone();
        needed.extend(busy.map(|counts| counts.source.clone()));
        needed.retain(|source| !workers.iter().any(|worker| worker.sources.contains(source)));
        Health {
            workers: workers.len(),
            problems: needed.into_iter().map(Problem::Unserved).collect(),
        }
    }
}
