//! One measurement of a peer on PostgreSQL, with the settings found fastest for that workload.

mod apalis;
mod graphile;
mod insert;
mod pgmq;
mod river;

use std::sync::Arc;

use anyhow::ensure;
use clap::Parser;
use harness::{Contestant, Engine, Options, Report, Result, Store, Workload, front};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

#[derive(Parser)]
struct Command {
    peer: Name,
    workload: Workload,
    /// Connections, in place of the peer's best number
    #[arg(long)]
    pool: Option<u32>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    #[value(name = "apalis-postgres")]
    Apalis,
    #[value(name = "graphile_worker")]
    Graphile,
    #[value(name = "insert")]
    Insert,
    #[value(name = "pgmq")]
    Pgmq,
    #[value(name = "riverqueue")]
    River,
}

trait Peer: Contestant + Sized {
    fn connections(workload: Workload) -> u32;

    async fn open(pool: PgPool, workload: Workload) -> Result<Self>;
}

fn main() -> Result<()> {
    let command = Command::parse();
    harness::measure(Engine::Postgres, async |store| match command.peer {
        Name::Apalis => command.run::<apalis::Apalis>(store).await,
        Name::Graphile => command.run::<graphile::Graphile>(store).await,
        Name::Insert => command.run::<insert::Insert>(store).await,
        Name::Pgmq => command.run::<pgmq::Pgmq>(store).await,
        Name::River => command.run::<river::River>(store).await,
    })
}

impl Command {
    async fn run<P: Peer>(&self, store: &Store) -> Result<Report> {
        let connections = self.pool.unwrap_or(P::connections(self.workload));
        let pool = PgPoolOptions::new().min_connections(connections).max_connections(connections);
        let pool = pool.test_before_acquire(false).connect(&store.url).await?;
        let peer = Arc::new(P::open(pool.clone(), self.workload).await?);
        let report = self.workload.run(&peer, front::serve(&peer), store, self.options).await?;
        // Unlogged tables may stand empty, as one of pgmq's does, or hold River's elected leader.
        let shortcuts = "SELECT COUNT(*) + (SELECT COUNT(*) FROM pg_class WHERE relpersistence = 'u'
                             AND relkind = 'r' AND relname <> 'river_leader' AND pg_relation_size(oid) > 0)
                         FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting <> 'on'";
        ensure!(count(&pool, shortcuts).await? == 0, "its commits are not durable");
        Ok(report)
    }
}

async fn count(pool: &PgPool, query: &'static str) -> Result<u64> {
    Ok(sqlx::query_scalar::<_, i64>(query).fetch_one(pool).await?.try_into()?)
}
