use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use rusqlite::{Statement, params};

use super::line::pass_turn;
use super::statements::array;
use super::writer::Commit;
use crate::clock::{micros, unix_micros};
use crate::store::{Attempt, Lease, Next, Serial, Settlement, Status, StoreResult, Tally};

/// What settling needs from a leased event's row.
pub(super) struct Leased {
    source: String,
    history: i64,
    line: Option<String>,
    version: Option<i64>,
}

/// The fence: the live leases on these events.
pub(super) fn live(
    commit: &Commit,
    serials: impl Iterator<Item = Serial>,
) -> StoreResult<HashMap<Lease, Leased>> {
    let mut find = commit.db.prepare_cached(
        "SELECT serial, token, source, history, line, version
         FROM rarray(?1) CROSS JOIN oncebox_pending ON serial = value
         WHERE token IS NOT NULL AND due > ?2",
    )?;
    let mut live = HashMap::with_capacity(serials.size_hint().0);
    let mut rows = find.query((array(serials.map(|serial| serial.0)), commit.now))?;
    while let Some(row) = rows.next()? {
        let (serial, token, source, history, line, version) = row.try_into()?;
        live.insert(
            Lease { serial: Serial(serial), token },
            Leased { source, history, line, version },
        );
    }
    Ok(live)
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
    let mut live = live(commit, settlements.iter().map(|one| one.lease.serial))?;
    let mut history = commit.db.prepare_cached(
        "INSERT INTO oncebox_attempts
             (serial, number, status, started_at, took, outcome, replay, line, version, cause, error)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
    )?;
    let (mut settled, mut ended, mut lines) = (Vec::new(), Vec::new(), BTreeSet::new());
    for Settlement { lease, tally, next } in settlements {
        let leased = live.remove(lease);
        settled.push(leased.is_some());
        let Some(mut leased) = leased else { continue };
        let serial = lease.serial.0;
        leased.history += i64::from(next.attempt().is_some());
        match next {
            Next::Hold => store_tally(commit, serial, tally, &leased)?,
            Next::Wait { delay, step_aside, attempt } => {
                store_tally(commit, serial, tally, &leased)?;
                wait(commit, serial, *delay, *step_aside, &leased)?;
                if let Some(attempt) = attempt {
                    record(&mut history, serial, attempt, None, &leased)?;
                }
            }
            Next::End(attempt) => {
                let status = attempt.outcome.final_status();
                record(&mut history, serial, attempt, Some(status), &leased)?;
                commit.counters.of(&leased.source).ended(status);
                ended.push(serial);
            }
        }
        lines.extend(leased.line);
    }
    let end = "DELETE FROM oncebox_pending WHERE serial IN rarray(?1)";
    commit.db.prepare_cached(end)?.execute((array(ended.into_iter()),))?;
    lines.iter().try_for_each(|line| pass_turn(commit, line))?;
    Ok(settled)
}

fn store_tally(commit: &Commit, serial: i64, tally: &Tally, leased: &Leased) -> StoreResult<()> {
    let Tally { failures, expiries, lone_runs, deferred, passed_on } = *tally;
    let mut update = commit.db.prepare_cached(
        "UPDATE oncebox_pending
         SET history = ?2, failures = ?3, expiries = ?4, lone_runs = ?5, deferred = ?6, passed_on = ?7
         WHERE serial = ?1",
    )?;
    update.execute((
        serial,
        leased.history,
        failures,
        expiries,
        lone_runs,
        micros(deferred),
        micros(passed_on),
    ))?;
    Ok(())
}

fn wait(
    commit: &Commit,
    serial: i64,
    delay: Duration,
    step_aside: bool,
    leased: &Leased,
) -> StoreResult<()> {
    let state = match (step_aside, &leased.line) {
        (true, _) => "aside",
        (false, Some(_)) => "blocked",
        (false, None) if delay.is_zero() => "ready",
        (false, None) => "delayed",
    };
    let wait = "UPDATE oncebox_pending SET state = ?2, due = ?3, token = NULL WHERE serial = ?1";
    commit.db.prepare_cached(wait)?.execute((serial, state, commit.now + micros(delay)))?;
    Ok(())
}

fn record(
    history: &mut Statement,
    serial: i64,
    attempt: &Attempt,
    status: Option<Status>,
    leased: &Leased,
) -> StoreResult<()> {
    history.execute(params![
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
