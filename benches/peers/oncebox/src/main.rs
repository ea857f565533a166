//! One measurement of oncebox, such as `oncebox-bench sqlite mixed --senders 64 --seconds 3`.

mod ours;

use clap::Parser;
use harness::{Engine, Options, Workload};
use ours::Ours;

#[derive(Parser)]
struct Command {
    engine: Engine,
    workload: Workload,
    #[command(flatten)]
    options: Options,
}

fn main() -> anyhow::Result<()> {
    let Command { engine, workload, options } = Command::parse();
    harness::measure(engine, async |store| {
        let ours = Ours::open(store).await?;
        workload.run(&ours, ours.app(), store, options).await
    })
}
