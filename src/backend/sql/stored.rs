//! The columns in which events and jobs are stored, and how they are read back.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::Fields;
use crate::event::{Authenticated, Delivery, Event, Headers, Label, Order};
use crate::store::{Job, Lease, ReplayId, Rerun, Serial, StoreResult, Tally};

/// Of `oncebox_deliveries d`.
pub const DELIVERY: &str = "d.authenticated, d.query, d.headers, d.body";

pub fn delivery(row: &mut Fields) -> StoreResult<Arc<Delivery>> {
    Ok(Arc::new(Delivery {
        authenticated: Authenticated::from_bits(row.take()?),
        query: row.take()?,
        headers: Headers::from_bytes(row.take::<Bytes>()?),
        body: row.take()?,
    }))
}

/// Of `oncebox_events e`.
pub const EVENT: &str = "e.received_at, e.source, e.tenant, e.id, e.dedup_for, e.kind, \
                         e.order_key, e.version, e.span_start, e.span_end";

pub fn event(row: &mut Fields, delivery: Arc<Delivery>) -> StoreResult<(SystemTime, Event)> {
    let received_at = row.take()?;
    let event = Event {
        source: row.take()?,
        tenant: row.take_tenant()?,
        id: row.take()?,
        dedup_for: row.take()?,
        kind: row.take()?,
        order: {
            let (key, version): (Option<Label>, _) = (row.take()?, row.take()?);
            key.map(|key| Order { key, version })
        },
        span: Option::zip(row.take()?, row.take()?).map(|(start, end)| start..end),
        delivery,
    };
    Ok((received_at, event))
}

/// Of `oncebox_pending p`, to be followed by [`EVENT`].
pub const JOB: &str = "p.serial, p.failures, p.expiries, p.lone_runs, p.deferred, p.passed_on,
    p.replay,
    CASE WHEN p.replay > 0 THEN (SELECT redo FROM oncebox_replays r WHERE r.id = p.replay) END,
    CASE WHEN p.version IS NULL THEN 0 WHEN EXISTS (
        SELECT 1 FROM oncebox_attempts newer
        WHERE newer.line = p.line AND newer.status = 'succeeded' AND newer.version > p.version
    ) OR p.replay = 0 AND EXISTS (
        SELECT 1 FROM oncebox_attempts reopened
        WHERE reopened.line = p.line AND reopened.outcome = 'succeeded'
            AND reopened.status IS NULL AND reopened.version > p.version
    ) THEN 1 ELSE 0 END";

pub fn job(row: &mut Fields, token: i64, delivery: Arc<Delivery>) -> StoreResult<Job> {
    let serial: Serial = row.take()?;
    let tally = Tally {
        failures: row.take()?,
        expiries: row.take()?,
        lone_runs: row.take()?,
        deferred: row.take()?,
        passed_on: row.take()?,
    };
    let rerun = match row.take()? {
        ReplayId(0) => row.take::<Option<&str>>().map(|_| None)?,
        id => Some(Rerun { id, redo: row.take_json()? }),
    };
    let stale = row.take()?;
    let (received_at, event) = event(row, delivery)?;
    Ok(Job { lease: Lease { serial, token }, event, received_at, tally, stale, rerun })
}

/// The tenant as it is stored.
pub fn tenant(tenant: Option<&Label>) -> &str {
    tenant.map_or("", Label::as_str)
}
