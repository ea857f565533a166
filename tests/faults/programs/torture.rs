//! The long ledger run behind `tests/torture`.

#[path = "../rig/mod.rs"]
mod rig;

use std::time::{Duration, Instant};

use anyhow::Context;
use rig::{Backend, Rig};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seconds = std::env::args().nth(1).unwrap_or("60".into());
    let seconds = seconds.trim().parse().context("usage: tests/torture [SECONDS]")?;
    for (backend, thirds) in [(Backend::Sqlite, 2), (Backend::Postgres, 1)] {
        let began = Instant::now();
        let mut rig = Rig::start(backend, 2).await;
        rig.load(256).await;
        rig.torture(Duration::from_secs(seconds) * thirds / 3).await;
        let figures = rig.audit().await;
        println!("{backend:?} kept its promises for {:.0?}: {figures:#?}", began.elapsed());
    }
    Ok(())
}
