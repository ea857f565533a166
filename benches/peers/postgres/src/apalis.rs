use std::time::Duration;

use apalis::prelude::*;
use apalis_postgres::{Config, PostgresStorage};
use futures_util::future::try_join_all;
use futures_util::stream;
use harness::{Contestant, Message, Probe, Result, Workload};
use sqlx::PgPool;

pub struct Apalis {
    pool: PgPool,
    workload: Workload,
}

impl Apalis {
    fn storage(&self) -> PostgresStorage<String> {
        let mut config = Config::default();
        if self.workload != Workload::Pickup {
            config = config.batch_size(1000).lock_tasks(false);
        }
        PostgresStorage::new(&self.pool).with_config(config)
    }
}

fn task(Message { id, body }: Message) -> Task<String> {
    TaskBuilder::new(body).idempotency_key(&id).build()
}

async fn handle(_: String, probe: Data<Probe>) -> Result<(), BoxDynError> {
    probe.handled();
    Ok(())
}

impl crate::Peer for Apalis {
    fn connections(workload: Workload) -> u32 {
        if workload == Workload::Ingest { 4 } else { 8 }
    }

    async fn open(pool: PgPool, workload: Workload) -> Result<Self> {
        PostgresStorage::setup(&pool).await?;
        Ok(Self { pool, workload })
    }
}

impl Contestant for Apalis {
    async fn enqueue(&self, message: Message) -> Result<()> {
        Ok(self.storage().push_task(task(message)).await?)
    }

    async fn enqueue_many(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        let tasks: Vec<_> = messages.into_iter().map(task).collect();
        self.storage().push_all(&mut stream::iter(tasks)).await?;
        Ok(Vec::new())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let workers = if self.workload == Workload::Drain { 2 } else { 1 };
        let workers = (0..workers).map(|number| {
            let backend =
                self.storage().with_pubsub().poll_with_interval(Duration::from_millis(100));
            let worker = WorkerBuilder::new(format!("worker-{number}")).backend(backend);
            tokio::spawn(worker.data(probe.clone()).build(handle).run())
        });
        Ok(try_join_all(workers).await?.into_iter().collect::<Result<(), _>>()?)
    }

    async fn unfinished(&self) -> Result<u64> {
        let query = "SELECT COUNT(*) FROM apalis.jobs
                     WHERE status IN ('Pending', 'Queued', 'Running', 'Failed')";
        crate::count(&self.pool, query).await
    }
}
