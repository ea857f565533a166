use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::{Sql, Statement, counts, rejections, retention, statement};
use crate::event::Label;
use crate::store::{
    Horizon, Part, Rejections, Retention, Serial, StoreError, StoreResult, Sweep, Upkeep,
};

/// Goes first in every write that reopens, closes or removes ended events. On Postgres, the
/// statements after it then see all that the last such write did: a replay cannot queue an event
/// whose body is being removed, nor the other way round. No ack or settlement takes it.
pub fn lock() -> Statement {
    statement!("UPDATE oncebox_upkeep SET pruned_serial = pruned_serial")
}

/// The store's time, `age` ago.
pub(super) async fn ago(db: &impl Sql, age: Duration) -> StoreResult<SystemTime> {
    let time = db.read(statement!("SELECT oncebox_now() - ?1", age)).await?;
    time.first(|row| row.take())?.ok_or_else(|| StoreError::new("the database gave no time"))
}

#[async_trait]
impl<D: Sql> Upkeep for D {
    async fn set_paused(&self, source: &Label, paused: bool) -> StoreResult<()> {
        let change = if paused {
            "INSERT INTO oncebox_paused (source) VALUES (?1) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM oncebox_paused WHERE source = ?1"
        };
        self.write(vec![statement!(change, source)]).await.map(drop)
    }

    async fn note_rejections(&self, rejections: &[Rejections]) -> StoreResult<()> {
        rejections::note(self, rejections).await
    }

    async fn rejections(&self, limit: usize) -> StoreResult<Vec<Rejections>> {
        rejections::recent(self, limit).await
    }

    async fn discard(&self, serials: &[Serial], note: &str) -> StoreResult<u64> {
        let troubled = "serial IN rarray(?1) AND status || '' IN ('dead', 'unhandled')";
        let add = format!(
            "INSERT INTO oncebox_attempts
                 (serial, number, status, started_at, took, outcome, line, version, error)
             SELECT serial, number + 1, 'discarded', oncebox_now(), 0, 'discarded', line, version, ?2
             FROM oncebox_attempts WHERE {troubled}"
        );
        let replace =
            format!("UPDATE oncebox_attempts SET status = NULL WHERE {troubled} RETURNING 1");
        let write = vec![lock(), statement!(add, serials, note), statement!(replace, serials)];
        Ok(self.write(write).await?.0.len() as u64)
    }

    async fn erase(&self, serials: &[Serial]) -> StoreResult<()> {
        retention::erase(self, serials).await
    }

    async fn prune(&self, part: Part, age: Duration, after: Serial) -> StoreResult<Sweep> {
        let before = ago(self, age).await?;
        match part {
            Part::Body => retention::prune_bodies(self, before, after).await,
            Part::Id => retention::prune_ids(self, before, after).await,
        }
    }

    async fn fold_counters(&self) -> StoreResult<()> {
        counts::fold(self).await
    }

    async fn set_retention(&self, retention: Retention) -> StoreResult<()> {
        let set = "UPDATE oncebox_upkeep SET keep_bodies = ?1, keep_ids = ?2";
        self.write(vec![statement!(set, retention.bodies, retention.ids)]).await.map(drop)
    }

    async fn horizon(&self) -> StoreResult<Horizon> {
        let query = statement!("SELECT keep_bodies, keep_ids, pruned_until FROM oncebox_upkeep");
        let horizon = self.read(query).await?.first(|row| {
            let retention = Option::zip(row.take()?, row.take()?);
            let retention = retention.map(|(bodies, ids)| Retention { bodies, ids });
            Ok(Horizon { retention, pruned_until: row.take()? })
        })?;
        Ok(horizon.unwrap_or_default())
    }
}
