//! pgmq, installed as plain SQL. It does less than the others: it has no unique key and no
//! workers of its own, and keeps nothing of a finished event.

use std::time::Duration;

use harness::{Contestant, Message, Probe, Result, Workload};
use pgmq::PGMQueueExt;
use sqlx::PgPool;
use tokio::task::JoinSet;

const QUEUE: &str = "inbox";
const PAUSE: Duration = Duration::from_millis(50);

pub struct Pgmq(PGMQueueExt);

impl crate::Peer for Pgmq {
    fn connections(_: Workload) -> u32 {
        16
    }

    async fn open(pool: PgPool, _: Workload) -> Result<Self> {
        let queue = PGMQueueExt::new_with_pool(pool).await;
        queue.install_sql_from_embedded().await?;
        queue.create(QUEUE).await?;
        Ok(Self(queue))
    }
}

impl Contestant for Pgmq {
    async fn enqueue(&self, message: Message) -> Result<()> {
        self.0.send(QUEUE, &message).await?;
        Ok(())
    }

    async fn enqueue_many(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        self.0.send_batch(QUEUE, &messages).await?;
        Ok(Vec::new())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let loops = (0..2).map(|_| consume(self.0.clone(), probe.clone()));
        JoinSet::from_iter(loops).join_next().await.expect("two loops")?
    }

    async fn unfinished(&self) -> Result<u64> {
        crate::count(&self.0.connection, "SELECT COUNT(*) FROM pgmq.q_inbox").await
    }
}

async fn consume(queue: PGMQueueExt, probe: Probe) -> Result<()> {
    const BATCH: usize = 1000;
    loop {
        let batch = queue.read_batch::<Message, ()>(QUEUE, 60, BATCH as i32).await?;
        batch.iter().for_each(|_| probe.handled());
        let ids: Vec<_> = batch.iter().map(|message| message.msg_id).collect();
        queue.delete_batch(QUEUE, &ids).await?;
        if ids.len() < BATCH {
            // Small batches would take time from the senders.
            tokio::time::sleep(PAUSE).await;
        }
    }
}
