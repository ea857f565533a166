//! What a host writes by hand: one commit for each event. It has no workers.

use anyhow::bail;
use harness::{Contestant, Message, Probe, Result, Workload};
use sqlx::PgPool;

pub struct Insert(PgPool);

impl crate::Peer for Insert {
    fn connections(_: Workload) -> u32 {
        16
    }

    async fn open(pool: PgPool, _: Workload) -> Result<Self> {
        let table = "CREATE TABLE inbox (
            id text COLLATE \"C\" PRIMARY KEY,
            received_at timestamptz NOT NULL DEFAULT now(),
            body bytea NOT NULL
        )";
        sqlx::query(table).execute(&pool).await?;
        Ok(Self(pool))
    }
}

impl Contestant for Insert {
    async fn enqueue(&self, Message { id, body }: Message) -> Result<()> {
        let insert = "INSERT INTO inbox (id, body) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        sqlx::query(insert).bind(id).bind(body.as_bytes()).execute(&self.0).await?;
        Ok(())
    }

    async fn work(&self, _: Probe) -> Result<()> {
        bail!("it only ingests")
    }

    async fn unfinished(&self) -> Result<u64> {
        crate::count(&self.0, "SELECT COUNT(*) FROM inbox").await
    }
}
