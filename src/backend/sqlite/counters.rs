use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use crate::store::{Status, StoreResult};

const MINUTE_MICROS: i64 = 60_000_000;

/// What one commit adds to each source's counts.
#[derive(Default)]
pub(super) struct Counters(BTreeMap<String, Counter>);

#[derive(Default)]
pub(super) struct Counter {
    pub received: i64,
    pub duplicates: i64,
    succeeded: i64,
    dead: i64,
    unhandled: i64,
}

impl Counter {
    pub fn ended(&mut self, status: Status) {
        self.succeeded += i64::from(status == Status::Succeeded);
        self.dead += i64::from(status == Status::Dead);
        self.unhandled += i64::from(status == Status::Unhandled);
    }
}

impl Counters {
    pub fn of(&mut self, source: &str) -> &mut Counter {
        self.0.entry(source.to_owned()).or_default()
    }

    pub fn store(&self, db: &Connection, now: i64) -> StoreResult<()> {
        for (source, &Counter { received, duplicates, succeeded, dead, unhandled }) in &self.0 {
            let last_delivery = if received + duplicates > 0 { now } else { 0 };
            let minute = now - now % MINUTE_MICROS;
            db.prepare_cached(
                "INSERT INTO oncebox_counters
                     (source, minute, received, duplicates, succeeded, dead, unhandled, last_delivery)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT DO UPDATE SET
                     received = received + ?3, duplicates = duplicates + ?4,
                     succeeded = succeeded + ?5, dead = dead + ?6, unhandled = unhandled + ?7,
                     last_delivery = MAX(last_delivery, ?8)",
            )?
            .execute(params![source, minute, received, duplicates, succeeded, dead, unhandled, last_delivery])?;
        }
        Ok(())
    }
}
