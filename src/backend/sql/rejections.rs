use super::{Sql, statement, upkeep};
use crate::clock::start_of_minute;
use crate::store::{Rejections, StoreResult};

pub(super) async fn note(db: &impl Sql, rejections: &[Rejections]) -> StoreResult<()> {
    let count = "
        INSERT INTO oncebox_counters AS c (source, minute, rejected) VALUES (?1, ?2, ?3)
        ON CONFLICT (source, minute) DO UPDATE SET rejected = c.rejected + excluded.rejected";
    let log = "
        INSERT INTO oncebox_rejections AS r (source, minute, requests, code, cause, last_at)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (minute, source, code) DO UPDATE SET requests = r.requests + excluded.requests,
            cause = excluded.cause, last_at = excluded.last_at";
    let trim = "
        DELETE FROM oncebox_rejections WHERE (minute, source, code) <= (
            SELECT minute, source, code FROM oncebox_rejections
            ORDER BY minute DESC, source DESC, code DESC LIMIT 1 OFFSET ?1)";
    // Locked, so that two processes cannot take the same rows in different orders.
    let mut write = vec![upkeep::lock()];
    for Rejections { source, code, cause, requests, last_at } in rejections {
        let (source, minute) = (source.as_deref().unwrap_or_default(), start_of_minute(*last_at));
        let requests = i64::try_from(*requests).unwrap_or(i64::MAX);
        write.push(statement!(count, source, minute, requests));
        write.push(statement!(log, source, minute, requests, code, &**cause, *last_at));
    }
    write.push(statement!(trim, Rejections::KEPT));
    db.write(write).await.map(drop)
}

pub(super) async fn recent(db: &impl Sql, limit: usize) -> StoreResult<Vec<Rejections>> {
    let query = "SELECT NULLIF(source, ''), code, cause, requests, last_at FROM oncebox_rejections
                 ORDER BY last_at DESC LIMIT ?1";
    db.read(statement!(query, limit)).await?.map(|row| {
        Ok(Rejections {
            source: row.take()?,
            code: row.take()?,
            cause: row.take()?,
            requests: row.take()?,
            last_at: row.take()?,
        })
    })
}
