use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::{Latencies, Options, Report};

/// Far longer than any wait for handlers should be.
const PATIENCE: Duration = Duration::from_secs(600);

/// What the senders achieved.
pub struct Load {
    pub calls: u64,
    pub took: Duration,
    pub latencies: Latencies,
}

impl Load {
    pub fn report(&self) -> Report {
        Report::rate(self.calls, self.took).with_latencies(&self.latencies)
    }
}

/// Has every sender make one call after another until the time is up. Any error ends the run.
pub async fn closed_loop<F>(
    options: Options,
    call: impl Fn(usize) -> F + Send + Sync + 'static,
) -> Result<Load>
where
    F: Future<Output = Result<()>> + Send,
{
    let (call, latencies, started) = (Arc::new(call), Latencies::default(), Instant::now());
    let deadline = started + Duration::try_from_secs_f64(options.seconds)?;
    let senders = (0..options.senders).map(|sender| {
        let (call, latencies) = (call.clone(), latencies.clone());
        async move {
            let mut calls = 0;
            while Instant::now() < deadline {
                let call = call(sender);
                let sent = Instant::now();
                call.await?;
                latencies.record(sent.elapsed());
                calls += 1;
            }
            anyhow::Ok(calls)
        }
    });
    let calls = JoinSet::from_iter(senders).join_all().await.into_iter().sum::<Result<u64>>()?;
    Ok(Load { calls, took: started.elapsed(), latencies })
}

/// Counts the calls of a handler. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Probe(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    handled: AtomicU64,
    goal: AtomicU64,
    reached: Notify,
    /// Nanoseconds after `epoch`.
    reached_at: AtomicU64,
    epoch: OnceLock<Instant>,
}

impl Probe {
    pub fn handled(&self) {
        let shared = &*self.0;
        if shared.handled.fetch_add(1, SeqCst) + 1 == shared.goal.load(SeqCst) {
            let epoch = self.epoch();
            shared.reached_at.store(epoch.elapsed().as_nanos() as u64, SeqCst);
            shared.reached.notify_one();
        }
    }

    pub fn count(&self) -> u64 {
        self.0.handled.load(SeqCst)
    }

    /// The time at which the handler will have been called `more` more times. Call it before
    /// those events can be handled.
    pub fn expect(&self, more: u64) -> impl Future<Output = Result<Instant>> {
        self.0.goal.store(self.count() + more, SeqCst);
        async move {
            let reached = tokio::time::timeout(PATIENCE, self.0.reached.notified()).await;
            reached.with_context(|| format!("the handlers stopped at {} events", self.count()))?;
            Ok(self.epoch() + Duration::from_nanos(self.0.reached_at.load(SeqCst)))
        }
    }

    fn epoch(&self) -> Instant {
        *self.0.epoch.get_or_init(Instant::now)
    }
}
