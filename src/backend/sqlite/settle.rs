use std::time::Duration;

use rusqlite::{OptionalExtension, params};

use super::line::pass_turn;
use super::writer::Commit;
use crate::clock::{micros, unix_micros};
use crate::store::{Attempt, Lease, Next, Settlement, Status, StoreResult, Tally};

/// What settling needs from a leased event's row.
pub(super) struct Leased {
    source: String,
    history: i64,
    line: Option<String>,
    version: Option<i64>,
}

/// The fence: `None` unless the lease is live.
pub(super) fn leased(commit: &Commit, lease: Lease) -> StoreResult<Option<Leased>> {
    let mut find = commit.db.prepare_cached(
        "SELECT source, history, line, version FROM oncebox_pending
         WHERE serial = ?1 AND token = ?2 AND due > ?3",
    )?;
    let leased = find.query_row([lease.serial.0, lease.token, commit.now], |row| {
        Ok(Leased {
            source: row.get(0)?,
            history: row.get(1)?,
            line: row.get(2)?,
            version: row.get(3)?,
        })
    });
    Ok(leased.optional()?)
}

pub(super) fn extend(commit: &Commit, leases: &[Lease], by: Duration) -> StoreResult<Vec<bool>> {
    let mut extend = commit.db.prepare_cached(
        "UPDATE oncebox_pending SET due = ?3 + ?4 WHERE serial = ?1 AND token = ?2 AND due > ?3",
    )?;
    let extend = |lease: &Lease| {
        Ok(extend.execute([lease.serial.0, lease.token, commit.now, micros(by)])? == 1)
    };
    leases.iter().map(extend).collect()
}

pub(super) fn settle(commit: &mut Commit, settlements: &[Settlement]) -> StoreResult<Vec<bool>> {
    settlements.iter().map(|settlement| settle_one(commit, settlement)).collect()
}

fn settle_one(commit: &mut Commit, settlement: &Settlement) -> StoreResult<bool> {
    let Settlement { lease, tally, next } = settlement;
    let Some(mut leased) = leased(commit, *lease)? else { return Ok(false) };
    let serial = lease.serial.0;
    leased.history += i64::from(next.attempt().is_some());
    match next {
        Next::Hold => store_tally(commit, serial, tally, &leased)?,
        Next::Wait { delay, step_aside, attempt } => {
            store_tally(commit, serial, tally, &leased)?;
            let state = match (step_aside, &leased.line) {
                (true, _) => "aside",
                (false, Some(_)) => "blocked",
                (false, None) if delay.is_zero() => "ready",
                (false, None) => "delayed",
            };
            let wait =
                "UPDATE oncebox_pending SET state = ?2, due = ?3, token = NULL WHERE serial = ?1";
            let due = commit.now + micros(*delay);
            commit.db.prepare_cached(wait)?.execute(params![serial, state, due])?;
            if let Some(attempt) = attempt {
                store_attempt(commit, serial, attempt, None, &leased)?;
            }
        }
        Next::End(attempt) => {
            let end = "DELETE FROM oncebox_pending WHERE serial = ?1";
            commit.db.prepare_cached(end)?.execute([serial])?;
            let status = attempt.outcome.final_status();
            store_attempt(commit, serial, attempt, Some(status), &leased)?;
            commit.counters.of(&leased.source).ended(status);
        }
    }
    if let Some(line) = &leased.line {
        pass_turn(commit, line)?;
    }
    Ok(true)
}

fn store_tally(commit: &Commit, serial: i64, tally: &Tally, leased: &Leased) -> StoreResult<()> {
    let Tally { failures, expiries, lone_runs, deferred } = *tally;
    let mut update = commit.db.prepare_cached(
        "UPDATE oncebox_pending
         SET history = ?2, failures = ?3, expiries = ?4, lone_runs = ?5, deferred = ?6
         WHERE serial = ?1",
    )?;
    update.execute(params![
        serial,
        leased.history,
        failures,
        expiries,
        lone_runs,
        micros(deferred)
    ])?;
    Ok(())
}

fn store_attempt(
    commit: &Commit,
    serial: i64,
    attempt: &Attempt,
    status: Option<Status>,
    leased: &Leased,
) -> StoreResult<()> {
    let mut insert = commit.db.prepare_cached(
        "INSERT INTO oncebox_attempts
             (serial, number, status, started_at, took, outcome, replay, line, version, cause, error)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
    )?;
    insert.execute(params![
        serial,
        leased.history,
        status.map(Status::as_str),
        unix_micros(attempt.started_at),
        micros(attempt.took),
        attempt.outcome.as_str(),
        attempt.replay.map(|id| id.0),
        leased.line,
        leased.version,
        attempt.cause,
        attempt.error,
    ])?;
    Ok(())
}
