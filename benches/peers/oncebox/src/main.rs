//! One measurement of oncebox, such as `oncebox-bench sqlite mixed --senders 64 --seconds 3`.

mod long;
mod ours;
mod shape;
mod wide;

use clap::{Parser, Subcommand};
use harness::{Engine, Options, Workload};
use ours::Ours;
use shape::Shape;

#[derive(Parser)]
struct Command {
    engine: Engine,
    #[command(subcommand)]
    measurement: Measurement,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shape: Shape,
}

#[derive(Subcommand)]
enum Measurement {
    /// Senders alone: events stored a second
    Ingest,
    /// Workers alone, on a backlog: events finished a second
    Drain,
    /// Senders and workers: events finished a second
    Mixed,
    /// As mixed, with signed deliveries to axum
    Http,
    /// As mixed, with signed deliveries to actix-web
    #[cfg(feature = "actix")]
    Actix,
    /// One event at a time on an idle queue: from its ack to its handler
    Pickup,
    /// Requests with new Idempotency-Keys, to a route that does nothing
    Guard,
    /// Outbound operations whose effect is nothing
    Outbound,
    /// A replay of a finished backlog, until it is finished again
    Replay,
    /// The removal of a finished backlog's bodies, then of its ids
    Prune,
    /// The share of a core that idle workers use
    Idle,
    /// As mixed, on top of a backlog
    Footprint,
    /// The wait of a lone event behind a backlog of another source, tenant or key
    Fairness { behind: wide::Crowd },
    /// Ingest and drain with a backlog's worth of finished events stored, then ten times as many
    Scale,
    /// As mixed, with pruning: the last tenth of the time against the first
    Soak,
}

fn main() -> anyhow::Result<()> {
    let Command { engine, measurement, options, shape } = Command::parse();
    harness::measure(engine, async |store| {
        let ours = &Ours::open(store, shape).await?;
        let shared = |workload: Workload| workload.run(ours, ours.serve(), store, options);
        match measurement {
            Measurement::Ingest => shared(Workload::Ingest).await,
            Measurement::Drain => shared(Workload::Drain).await,
            Measurement::Mixed => shared(Workload::Mixed).await,
            Measurement::Http => shared(Workload::Http).await,
            #[cfg(feature = "actix")]
            Measurement::Actix => {
                Workload::Http.run(ours, ours.serve_actix(), store, options).await
            }
            Measurement::Pickup => shared(Workload::Pickup).await,
            Measurement::Guard => wide::guard(ours, options).await,
            Measurement::Outbound => wide::outbound(ours, options).await,
            Measurement::Replay => wide::replay(ours, store, options).await,
            Measurement::Prune => wide::prune(ours, store, options).await,
            Measurement::Idle => wide::idle(ours, options).await,
            Measurement::Footprint => wide::footprint(ours, options).await,
            Measurement::Fairness { behind } => wide::fairness(ours, behind, options).await,
            Measurement::Scale => long::scale(ours, store, options).await,
            Measurement::Soak => long::soak(ours, options).await,
        }
    })
}
