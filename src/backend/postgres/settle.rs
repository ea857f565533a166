use std::sync::Arc;
use std::time::Duration;

use super::claim::LINED;
use super::lane::Lane;
use super::statements::{Query, each};
use crate::backend::sql::Fields;
use crate::clock::{micros, unix_micros};
use crate::store::{Lease, Next, Serial, Settlement, StoreResult};

/// The leases in one call, which bounds how long it holds its locks.
const AT_ONCE: usize = 1024;

pub(super) async fn extend(
    lane: &Arc<Lane>,
    leases: &[Lease],
    by: Duration,
    skew: i64,
) -> StoreResult<Vec<bool>> {
    let extend = "
        UPDATE oncebox_pending SET due = oncebox_clock($1) + $4
        WHERE serial = ANY($2) AND token = $3[width_bucket(serial, $2)] AND due > oncebox_clock($1)
        RETURNING serial";
    let query = |leases: &[&Lease]| {
        sqlx::query(extend)
            .bind(skew)
            .bind(each(leases, |lease| lease.serial.0))
            .bind(each(leases, |lease| lease.token))
            .bind(micros(by))
    };
    in_rounds(lane, leases, |lease| lease.serial, query).await
}

pub(super) async fn settle(
    lane: &Arc<Lane>,
    settlements: &[Settlement],
    skew: i64,
) -> StoreResult<Vec<bool>> {
    in_rounds(lane, settlements, |one| one.lease.serial, |round| settlement(round, skew)).await
}

fn settlement(all: &[&Settlement], skew: i64) -> Query {
    let lined = all.iter().filter(|one| one.lease.token & LINED != 0);
    let call = "SELECT * FROM oncebox_settle(
        $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)";
    sqlx::query(call)
        .bind(skew)
        .bind(each(all, |one| one.lease.serial.0))
        .bind(each(all, |one| one.lease.token))
        .bind(lined.map(|one| one.lease.serial.0).collect::<Vec<_>>())
        .bind(each(all, |one| match one.next {
            Next::Hold => "hold",
            Next::Wait { step_aside: false, .. } => "wait",
            Next::Wait { step_aside: true, .. } => "aside",
            Next::End(_) => "end",
        }))
        .bind(each(all, |one| match one.next {
            Next::Wait { delay, .. } => micros(delay),
            _ => 0,
        }))
        .bind(each(all, |one| i64::from(one.tally.failures)))
        .bind(each(all, |one| i64::from(one.tally.expiries)))
        .bind(each(all, |one| i64::from(one.tally.lone_runs)))
        .bind(each(all, |one| micros(one.tally.deferred)))
        .bind(each(all, |one| micros(one.tally.passed_on)))
        .bind(each(all, |one| Some(one.next.attempt()?.outcome.final_status().as_str())))
        .bind(each(all, |one| Some(unix_micros(one.next.attempt()?.started_at))))
        .bind(each(all, |one| Some(micros(one.next.attempt()?.took))))
        .bind(each(all, |one| Some(one.next.attempt()?.outcome.as_str())))
        .bind(each(all, |one| Some(one.next.attempt()?.replay?.0)))
        .bind(each(all, |one| one.next.attempt()?.cause.as_deref()))
        .bind(each(all, |one| one.next.attempt()?.error.as_deref()))
}

/// Gives `query` the items sorted by serial, with no serial twice in one call. Says of each item
/// whether its call returned its serial.
async fn in_rounds<T: Sync>(
    lane: &Arc<Lane>,
    items: &[T],
    serial: impl Fn(&T) -> Serial,
    query: impl Fn(&[&T]) -> Query,
) -> StoreResult<Vec<bool>> {
    let mut left: Vec<_> = items.iter().map(serial).zip(0_usize..).collect();
    left.sort_unstable();
    let mut live = vec![false; items.len()];
    while !left.is_empty() {
        let mut round = Vec::<(Serial, usize)>::new();
        left.retain(|&item| {
            let fits = round.len() < AT_ONCE && round.last().is_none_or(|last| last.0 != item.0);
            round.extend(fits.then_some(item));
            !fits
        });
        let query = query(&each(&round, |&(_, place)| &items[place]));
        for row in lane.run(vec![query]).await? {
            let serial: Serial = Fields::of(&row).take()?;
            if let Ok(found) = round.binary_search_by_key(&serial, |&(serial, _)| serial) {
                live[round[found].1] = true;
            }
        }
    }
    Ok(live)
}
