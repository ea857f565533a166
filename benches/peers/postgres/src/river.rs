use std::future::{pending, ready};
use std::time::Duration;

use harness::{Contestant, Message, Probe, Result, Workload};
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{BoxError, Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

pub struct River {
    pool: PgPool,
    client: Client,
    /// The least time between fetches, and between notifications of inserts.
    cooldown: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize, JobArgs)]
#[river(kind = "invoice_paid", unique(by_args))]
struct Args {
    #[river(unique)]
    id: String,
    body: String,
}

impl crate::Peer for River {
    fn connections(workload: Workload) -> u32 {
        if matches!(workload, Workload::Drain | Workload::Pickup) { 16 } else { 32 }
    }

    async fn open(pool: PgPool, workload: Workload) -> Result<Self> {
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        let eager = matches!(workload, Workload::Drain | Workload::Pickup);
        let cooldown = Duration::from_millis(if eager { 1 } else { 20 });
        let client = Client::builder(pool.clone()).fetch_cooldown(cooldown).build()?;
        Ok(Self { pool, client, cooldown })
    }
}

impl Contestant for River {
    async fn enqueue(&self, Message { id, body }: Message) -> Result<()> {
        self.client.insert(Args { id, body }).await?;
        Ok(())
    }

    async fn enqueue_many(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        let jobs = messages.into_iter().map(|Message { id, body }| Args { id, body });
        self.client.insert_many(jobs.collect::<Vec<_>>()).await?;
        Ok(Vec::new())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let mut workers = Workers::new();
        workers.add_fn(move |_: WorkContext, _: Job<Args>| {
            probe.handled();
            ready(Ok::<_, BoxError>(WorkOutcome::Complete))
        })?;
        let queue = QueueConfig::new(2000).with_fetch_poll_interval(Duration::from_millis(100));
        let client = Client::builder(self.pool.clone()).fetch_cooldown(self.cooldown);
        let _running = client.workers(workers).queue("default", queue).build()?.start()?;
        pending().await
    }

    async fn unfinished(&self) -> Result<u64> {
        let query = "SELECT COUNT(*) FROM river_job
                     WHERE state IN ('available', 'running', 'retryable', 'scheduled', 'pending')";
        crate::count(&self.pool, query).await
    }
}
