//! The load and the stopwatch that every contestant shares.
//!
//! A contestant is a program that makes one measurement on a fresh store and prints it as a line
//! of `name=value` pairs. All use the system allocator and Cargo's default release profile.

#[cfg(feature = "front")]
pub mod front;
mod load;
mod message;
mod report;
mod sender;
mod store;
pub mod workloads;

use std::net::SocketAddr;
use std::sync::Arc;

pub use anyhow::Result;
pub use load::{Load, Probe, closed_loop};
pub use message::{Message, Messages};
pub use report::{Latencies, Report};
pub use sender::{PATH, SECRET, Sender, serve, stripe_signature};
pub use store::{Engine, Store, ensure_disk_space};

/// A durable queue under test.
pub trait Contestant: Send + Sync + 'static {
    /// Stores one event under its id as a unique key, and returns once that is flushed.
    fn enqueue(&self, message: Message) -> impl Future<Output = Result<()>> + Send;

    /// Stores part of a backlog by any quicker way that it has, or gives it back. It is not timed.
    fn enqueue_many(
        &self,
        messages: Vec<Message>,
    ) -> impl Future<Output = Result<Vec<Message>>> + Send {
        async { Ok(messages) }
    }

    /// Runs workers for good. Their handler only calls [`Probe::handled`].
    fn work(&self, probe: Probe) -> impl Future<Output = Result<()>>;

    /// How many events `calls` calls have stored, where that is not one each.
    fn stored(&self, calls: u64) -> u64 {
        calls
    }

    /// How many events the database does not yet hold as finished.
    fn unfinished(&self) -> impl Future<Output = Result<u64>>;
}

/// The size of a measurement.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    /// Callers, each of which waits for its answer before it sends again
    #[arg(long, global = true, default_value_t = 64)]
    pub senders: usize,
    /// How long they send
    #[arg(long, global = true, default_value_t = 3.0)]
    pub seconds: f64,
    /// Events to drain
    #[arg(long, global = true, default_value_t = 100_000)]
    pub backlog: u64,
    /// The size of each body
    #[arg(long, global = true, default_value_t = 2048)]
    pub body_bytes: usize,
}

/// What every contestant can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Senders alone: events stored a second
    Ingest,
    /// Workers alone, on a backlog: events finished a second
    Drain,
    /// Senders and workers: events finished a second
    Mixed,
    /// As mixed, with signed deliveries over HTTP
    Http,
    /// One event at a time on an idle queue: from its ack to its handler
    Pickup,
}

impl Workload {
    /// Makes the measurement. `server` starts a server that receives deliveries at [`PATH`].
    pub async fn run(
        self,
        contestant: &Arc<impl Contestant>,
        server: impl Future<Output = Result<SocketAddr>>,
        store: &Store,
        options: Options,
    ) -> Result<Report> {
        match self {
            Self::Ingest => workloads::ingest(contestant, options).await,
            Self::Drain => workloads::drain(contestant, store, options).await,
            Self::Mixed => workloads::mixed(contestant, options).await,
            Self::Http => workloads::http(contestant, server.await?, options).await,
            Self::Pickup => workloads::pickup(contestant, options).await,
        }
    }
}

/// Measures on a fresh store, prints the report and deletes the store.
pub fn measure(engine: Engine, run: impl AsyncFnOnce(&Store) -> Result<Report>) -> Result<()> {
    let store = Store::create(engine)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let report = runtime.block_on(run(&store));
    runtime.shutdown_background();
    println!("{}", report?.with_peak_memory());
    Ok(())
}
