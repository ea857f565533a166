//! Housekeeping that keeps a busy store as fast as a new one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sqlx::Row;
use tokio::time::{Instant, sleep};

use super::lane::Lane;
use super::statements;
use crate::backend::sql::{statement, upkeep};
use crate::clock::Clock;

const PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as the work before it.
const REST: u32 = 20;
/// Counters are folded after this many batches, or this long after any.
const FOLD_BATCHES: usize = 1000;
const FOLD_INTERVAL: Duration = Duration::from_mins(1);
/// Every claim steps over the index entries of settled events until they are vacuumed, and
/// autovacuum comes by once a minute at best.
const VACUUM_SETTLEMENTS: usize = 50_000;

/// What this process has done since it last cleaned up.
#[derive(Default)]
pub(super) struct Upkeep {
    batches: AtomicUsize,
    settlements: AtomicUsize,
}

impl Upkeep {
    pub fn note_batch(&self, settlements: usize) {
        self.batches.fetch_add(1, Relaxed);
        self.settlements.fetch_add(settlements, Relaxed);
    }

    pub async fn run(self: Arc<Self>, lane: Arc<Lane>, clock: Clock) {
        let (mut folded, mut took) = (Instant::now(), Duration::ZERO);
        loop {
            sleep(PAUSE.max(took * REST)).await;
            let started = Instant::now();
            let enough = if started - folded < FOLD_INTERVAL { FOLD_BATCHES } else { 1 };
            if take(&self.batches, enough) {
                folded = started;
                report("fold the counters", fold(&lane, clock.offset_micros()).await);
            }
            if take(&self.settlements, VACUUM_SETTLEMENTS) {
                report("vacuum the queue", vacuum(&lane).await);
            }
            took = started.elapsed();
        }
    }
}

/// Resets a count if it has reached `enough`.
fn take(count: &AtomicUsize, enough: usize) -> bool {
    count.load(Relaxed) >= enough && count.swap(0, Relaxed) > 0
}

fn report(task: &str, result: sqlx::Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "could not {task}");
    }
}

/// Adds the rows that batches have appended in the last day to those of their minutes.
async fn fold(lane: &Arc<Lane>, skew: i64) -> sqlx::Result<()> {
    let fold = "
        WITH appended AS (
            DELETE FROM oncebox_counters
            WHERE minute > oncebox_now() - 86400000000 AND minute & 1 = 1
            RETURNING *
        )
        INSERT INTO oncebox_counters AS c
            (source, minute, received, duplicates, succeeded, dead, unhandled, last_delivery)
        SELECT source, minute - minute % 60000000, SUM(received), SUM(duplicates), SUM(succeeded),
            SUM(dead), SUM(unhandled), MAX(last_delivery)
        FROM appended GROUP BY 1, 2
        ON CONFLICT (minute, source) DO UPDATE SET
            received = c.received + excluded.received,
            duplicates = c.duplicates + excluded.duplicates,
            succeeded = c.succeeded + excluded.succeeded,
            dead = c.dead + excluded.dead,
            unhandled = c.unhandled + excluded.unhandled,
            last_delivery = GREATEST(c.last_delivery, excluded.last_delivery)";
    let fold = [upkeep::lock(), statement!(fold)].map(|one| statements::query(one, skew));
    lane.run(fold.into()).await.map(drop)
}

/// Only the table's owner may; for other roles it is left to autovacuum.
async fn vacuum(lane: &Arc<Lane>) -> sqlx::Result<()> {
    let command = "
        SELECT format('VACUUM (SKIP_LOCKED, PARALLEL 0) %s.%I', relnamespace::REGNAMESPACE, relname)
        FROM pg_class WHERE oid = 'oncebox_pending'::REGCLASS AND pg_has_role(relowner, 'USAGE')";
    let Some(row) = lane.run(vec![sqlx::query(command)]).await?.pop() else { return Ok(()) };
    let command = row.try_get::<&str, _>(0)?.into();
    lane.with(|link| Box::pin(link.run_bare(command))).await
}
