//! Measurements of how the rate holds up as a store fills and ages.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use harness::workloads::{fill, send, work_off, working};
use harness::{Contestant, Options, Probe, Report, Result, Store, ensure_disk_space};
use oncebox::store::Archive;

use crate::ours::Ours;
use crate::wide::{prune_bodies, prune_ids};

pub async fn scale(ours: &Arc<Ours>, store: &Store, options: Options) -> Result<Report> {
    let (small_ingest, small_drain) = rates_at(options.backlog, ours, store, options).await?;
    let (ingest, drain) = rates_at(options.backlog * 10, ours, store, options).await?;
    Ok(Report::default()
        .with("small_ingest", small_ingest)
        .with("large_ingest", ingest)
        .with("ingest_kept", ingest / small_ingest)
        .with("small_drain", small_drain)
        .with("large_drain", drain)
        .with("drain_kept", drain / small_drain))
}

/// Grows the store to `stored` finished events. Then it times ingest, and the drain of a backlog
/// of a fifth of the first size.
async fn rates_at(
    stored: u64,
    ours: &Arc<Ours>,
    store: &Store,
    options: Options,
) -> Result<(f64, f64)> {
    let step = Options { backlog: options.backlog.div_ceil(5), ..options };
    while succeeded(ours).await? < stored {
        ensure_disk_space()?;
        fill(ours, step).await?;
        work_off(&**ours, ours.unfinished().await?).await?;
    }
    fill(ours, step).await?;
    store.rest()?;
    let drain = work_off(&**ours, ours.unfinished().await?).await?;
    store.rest()?;
    let ingest = send(ours, options).await?.report();
    Ok((ingest.get("rate"), drain.get("rate")))
}

/// Events are kept for half a window, and swept far more often than workers would by themselves,
/// so that the first window already pays for some pruning and the store can level off.
pub async fn soak(ours: &Arc<Ours>, options: Options) -> Result<Report> {
    const WINDOWS: u32 = 10;
    let window = Options { seconds: options.seconds / f64::from(WINDOWS), ..options };
    let age = Duration::from_secs_f64(window.seconds / 2.0);
    let (bodies, ids) = (Cell::new(0), Cell::new(0));
    let pruning = async {
        loop {
            tokio::time::sleep(age / 5).await;
            bodies.set(bodies.get() + prune_bodies(ours, age).await?);
            ids.set(ids.get() + prune_ids(ours, age).await?);
        }
    };
    let load = async {
        let mut rates = Vec::new();
        for number in 1..=WINDOWS {
            ensure_disk_space()?;
            let (before, started) = (succeeded(ours).await?, Instant::now());
            let load = send(ours, window).await?;
            let took = started.elapsed();
            let report = Report::rate(succeeded(ours).await? - before, took)
                .with_latencies(&load.latencies)
                .with("backlog", ours.unfinished().await? as f64)
                .with("pruned_bodies", bodies.get() as f64)
                .with("pruned_ids", ids.get() as f64);
            eprintln!("  window {number}: {report}");
            rates.push(report.get("rate"));
        }
        let (first, last) = (rates[0], rates[rates.len() - 1]);
        Ok(Report::default().with("first", first).with("last", last).with("kept", last / first))
    };
    let both = async {
        tokio::select! {
            report = load => report,
            failure = pruning => failure,
        }
    };
    working(&**ours, &Probe::default(), both).await
}

async fn succeeded(ours: &Ours) -> Result<u64> {
    Ok(ours.database.counts().await?.iter().map(|of| of.succeeded).sum())
}
