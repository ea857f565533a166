use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobKeyMode, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use harness::{Contestant, Message, Probe, Result, Workload};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

pub struct Graphile {
    pool: PgPool,
    utils: WorkerUtils,
    workload: Workload,
}

#[derive(Clone, Serialize, Deserialize)]
struct Task {
    body: String,
}

impl TaskHandler for Task {
    const IDENTIFIER: &'static str = "invoice_paid";

    async fn run(self, ctx: WorkerContext) -> impl IntoTaskHandlerResult {
        ctx.get_ext::<Probe>().expect("the worker has a probe").handled();
    }
}

fn options(pool: &PgPool) -> WorkerOptions {
    let options = WorkerOptions::default().listen_os_shutdown_signals(false);
    options.pg_pool(pool.clone()).define_job::<Task>()
}

fn keyed(id: String, mode: JobKeyMode) -> JobSpec {
    JobSpec { job_key: Some(id), job_key_mode: Some(mode), ..JobSpec::default() }
}

impl crate::Peer for Graphile {
    fn connections(workload: Workload) -> u32 {
        if workload == Workload::Ingest { 4 } else { 8 }
    }

    async fn open(pool: PgPool, workload: Workload) -> Result<Self> {
        let utils = options(&pool).init().await?.create_utils();
        Ok(Self { pool, utils, workload })
    }
}

impl Contestant for Graphile {
    async fn enqueue(&self, Message { id, body }: Message) -> Result<()> {
        self.utils.add_job(Task { body }, keyed(id, JobKeyMode::UnsafeDedupe)).await?;
        Ok(())
    }

    async fn enqueue_many(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        // A batch takes no other mode. With new ids the rows are the same.
        let split = |Message { id, body }| (Task { body }, keyed(id, JobKeyMode::Replace));
        let (tasks, specs): (Vec<_>, Vec<_>) = messages.into_iter().map(split).unzip();
        self.utils.add_jobs(&tasks.into_iter().zip(&specs).collect::<Vec<_>>()).await?;
        Ok(Vec::new())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let mut options = options(&self.pool).add_extension(probe);
        if self.workload != Workload::Pickup {
            options = options
                .concurrency(24)
                .local_queue(LocalQueueConfig::default().with_size(500).with_queue_count(2))
                .complete_job_batch_delay(Duration::from_millis(5));
        }
        Ok(options.init().await?.run().await?)
    }

    async fn unfinished(&self) -> Result<u64> {
        crate::count(&self.pool, "SELECT COUNT(*) FROM graphile_worker._private_jobs").await
    }
}
