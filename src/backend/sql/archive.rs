use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::{Fields, Sql, filter, replay, statement, stored};
use crate::event::Label;
use crate::store::{
    Archive, Attempt, Counts, DeadGroup, Filter, History, Presence, Record, Replay, ReplayId,
    ReplayProgress, Serial, Status, StoreError, StoreResult,
};

#[async_trait]
impl<D: Sql> Archive for D {
    async fn find(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Record>> {
        let columns = "e.serial, e.source, e.tenant, e.id, e.kind, e.received_at,
            CASE WHEN p.state = 'leased' THEN 'running' ELSE COALESCE(a.status, 'waiting') END";
        let mut query = filter::select(columns, filter);
        query.push_with(&format!(" ORDER BY {} DESC LIMIT ?", filter::serial(filter)), limit);
        self.read(query).await?.map(|row| {
            Ok(Record {
                serial: row.take()?,
                source: row.take()?,
                tenant: row.take_tenant()?,
                id: row.take()?,
                kind: row.take()?,
                received_at: row.take()?,
                status: row.take()?,
            })
        })
    }

    async fn history(&self, serial: Serial) -> StoreResult<Option<History>> {
        let Some(record) = self.find(&Filter::all().serials([serial]), 1).await?.pop() else {
            return Ok(None);
        };
        let event = format!(
            "SELECT {}, {} FROM oncebox_events e JOIN oncebox_deliveries d ON d.serial = e.delivery
             WHERE e.serial = ?1",
            stored::DELIVERY,
            stored::EVENT,
        );
        let event = self.read(statement!(event, serial)).await?.first(|row| {
            let delivery = stored::delivery(row)?;
            Ok(stored::event(row, delivery)?.1)
        })?;
        let attempts = "SELECT started_at, took, outcome, error, cause, replay
                        FROM oncebox_attempts WHERE serial = ?1 ORDER BY number";
        let attempts = self.read(statement!(attempts, serial)).await?.map(attempt)?;
        Ok(Some(History { record, event, attempts }))
    }

    async fn counts(&self) -> StoreResult<Vec<Counts>> {
        let totals =
            "SELECT source, CAST(SUM(received) AS BIGINT), CAST(SUM(duplicates) AS BIGINT),
                          CAST(SUM(succeeded) AS BIGINT)
                      FROM oncebox_counters GROUP BY source";
        let totals = self.read(statement!(totals)).await?.map(|row| {
            let source: Label = row.take()?;
            let (received, duplicates, succeeded) = (row.take()?, row.take()?, row.take()?);
            Ok((source.clone(), Counts { received, duplicates, succeeded, ..Counts::new(source) }))
        })?;
        let mut sources = BTreeMap::from_iter(totals);
        let standing = "
            SELECT source, CASE WHEN state = 'leased' THEN 'running' ELSE 'waiting' END, COUNT(*)
            FROM oncebox_pending GROUP BY 1, 2
            UNION ALL
            SELECT e.source, a.status, COUNT(*)
            FROM oncebox_attempts a CROSS JOIN oncebox_events e
            WHERE e.serial = a.serial AND (a.status = 'dead' OR a.status = 'unhandled')
            GROUP BY 1, 2";
        let standing = self.read(statement!(standing)).await?;
        for (source, status, events) in
            standing.map(|row| Ok((row.take::<Label>()?, row.take()?, row.take()?)))?
        {
            sources.entry(source).and_modify(|counts| counts.add(status, events));
        }
        Ok(sources.into_values().collect())
    }

    async fn dead_groups(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<DeadGroup>> {
        let columns = "e.source, e.kind, COALESCE(a.cause, ''), COUNT(*), MAX(e.serial)";
        let mut query = filter::select(columns, filter);
        query.push(&format!(" AND a.status = '{}'", Status::Dead));
        query.push_with(" GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5 DESC LIMIT ?", limit);
        self.read(query).await?.map(|row| {
            Ok(DeadGroup {
                source: row.take()?,
                kind: row.take()?,
                cause: row.take()?,
                count: row.take()?,
                newest: row.take()?,
            })
        })
    }

    async fn create_replay(&self, replay: &Replay) -> StoreResult<ReplayId> {
        replay::create(self, replay).await
    }

    async fn advance_replays(&self) -> StoreResult<bool> {
        replay::advance_all(self).await
    }

    async fn replay_progress(&self, id: ReplayId) -> StoreResult<Option<ReplayProgress>> {
        replay::progress(self, id).await
    }

    async fn announce(&self, worker: &Presence, duration: Duration) -> StoreResult<()> {
        let routes = serde_json::to_string(&worker.routes).map_err(StoreError::new)?;
        // A worker that was cut off for a while keeps its place, so as not to pass for new code.
        let forget = "DELETE FROM oncebox_workers WHERE live_until < oncebox_now() - ?1";
        let list = "INSERT INTO oncebox_workers (id, routes, started_at, live_until)
                    VALUES (?1, ?2, oncebox_now(), oncebox_now() + ?3)
                    ON CONFLICT (id) DO UPDATE SET live_until = excluded.live_until";
        let forget = statement!(forget, Duration::from_hours(24));
        self.write(vec![forget, statement!(list, worker.id, routes, duration)]).await.map(drop)
    }

    async fn workers(&self) -> StoreResult<Vec<Presence>> {
        let live = "SELECT id, routes FROM oncebox_workers WHERE live_until > oncebox_now()
                    ORDER BY started_at, id";
        let live = self.read(statement!(live)).await?;
        live.map(|row| Ok(Presence { id: row.take()?, routes: row.take_json()? }))
    }
}

fn attempt(row: &mut Fields) -> StoreResult<Attempt> {
    Ok(Attempt {
        started_at: row.take()?,
        took: row.take()?,
        outcome: row.take()?,
        error: row.take()?,
        cause: row.take()?,
        replay: row.take()?,
    })
}
