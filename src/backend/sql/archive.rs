use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::filter::{self, HAS_BODY, STATUS};
use super::{Fields, Sql, cancel, counts, replay, statement, stored};
use crate::store::{
    Activity, Archive, Attempt, Census, Counts, DeadGroup, Filter, History, Presence, Record,
    Replay, ReplayId, ReplayProgress, Serial, Status, StoreError, StoreResult,
};

#[async_trait]
impl<D: Sql> Archive for D {
    async fn find(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Record>> {
        let columns =
            format!("e.serial, e.source, e.tenant, e.id, e.kind, e.received_at, {STATUS}");
        let mut query = filter::select(&columns, filter);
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
        counts::counts(self).await
    }

    async fn activity(&self, since: SystemTime) -> StoreResult<Vec<(SystemTime, Activity)>> {
        counts::activity(self, since).await
    }

    async fn census(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<Census>> {
        let columns = format!(
            "e.source, e.kind, {STATUS} AS status, CASE WHEN {HAS_BODY} THEN NULL ELSE 1 END AS lost"
        );
        let mut query = filter::select(&columns, filter);
        query.push_with(&format!(" ORDER BY {} DESC LIMIT ?", filter::serial(filter)), limit);
        let counted = "SELECT source, kind, status, COUNT(*), COUNT(lost)";
        query.text = format!("{counted} FROM ({}) AS found GROUP BY 1, 2, 3", query.text).into();
        self.read(query).await?.map(|row| {
            Ok(Census {
                source: row.take()?,
                kind: row.take()?,
                status: row.take()?,
                events: row.take()?,
                without_body: row.take()?,
            })
        })
    }

    async fn dead_groups(&self, filter: &Filter, limit: usize) -> StoreResult<Vec<DeadGroup>> {
        let columns = "e.source, e.kind, COALESCE(a.cause, ''), COUNT(*), MAX(e.serial)";
        if filter.status.is_some_and(|status| status != Status::Dead) {
            return Ok(Vec::new());
        }
        let mut query = filter::select(columns, &filter.clone().status(Status::Dead));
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

    async fn cancel_replay(&self, id: ReplayId) -> StoreResult<()> {
        cancel::request(self, id).await
    }

    async fn replays(
        &self,
        newest: Option<ReplayId>,
        limit: usize,
    ) -> StoreResult<Vec<ReplayProgress>> {
        replay::list(self, newest, limit).await
    }

    async fn announce(&self, worker: &Presence, duration: Duration) -> StoreResult<()> {
        let sources = serde_json::to_string(&worker.sources).map_err(StoreError::new)?;
        let routes = serde_json::to_string(&worker.routes).map_err(StoreError::new)?;
        // A worker that was cut off for a while keeps its place, so as not to pass for new code.
        let forget = "DELETE FROM oncebox_workers WHERE live_until < oncebox_now() - ?1";
        let list = "INSERT INTO oncebox_workers (id, sources, routes, started_at, live_until)
                    VALUES (?1, ?2, ?3, oncebox_now(), oncebox_now() + ?4)
                    ON CONFLICT (id) DO UPDATE SET live_until = excluded.live_until";
        let forget = statement!(forget, Duration::from_hours(24));
        self.write(vec![forget, statement!(list, worker.id, sources, routes, duration)])
            .await
            .map(drop)
    }

    async fn workers(&self) -> StoreResult<Vec<Presence>> {
        let live = "SELECT id, sources, routes FROM oncebox_workers
                    WHERE live_until > oncebox_now() ORDER BY started_at, id";
        let live = self.read(statement!(live)).await?;
        live.map(|row| {
            Ok(Presence { id: row.take()?, sources: row.take_json()?, routes: row.take_json()? })
        })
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
