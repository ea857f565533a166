use rusqlite::{OptionalExtension, params};

use super::writer::Commit;
use crate::store::StoreResult;

/// Gives an ordering key's turn to its first event, unless a leased one has it. At most one of a
/// line's events is ever ready, delayed or leased; this is called after each change to the line.
pub(super) fn pass_turn(commit: &Commit, line: &str) -> StoreResult<()> {
    let find = |query| {
        let mut query = commit.db.prepare_cached(query)?;
        let found = query.query_row([line], |row| {
            let place: (Option<i64>, i64) = (row.get(0)?, row.get(1)?);
            Ok((place, row.get::<_, bool>(2)?))
        });
        found.optional()
    };
    let Some((first, _)) = find(
        "SELECT version, serial, FALSE FROM oncebox_pending
         WHERE line = ?1 AND state = 'blocked' ORDER BY version, serial LIMIT 1",
    )?
    else {
        return Ok(());
    };
    let has_turn = find(
        "SELECT version, serial, state = 'leased' FROM oncebox_pending
         WHERE line = ?1 AND state IN ('ready', 'delayed', 'leased')",
    )?;
    if let Some((place @ (_, serial), leased)) = has_turn {
        if leased || place < first {
            return Ok(());
        }
        let block = "UPDATE oncebox_pending SET state = 'blocked' WHERE serial = ?1";
        commit.db.prepare_cached(block)?.execute([serial])?;
    }
    let unblock = "UPDATE oncebox_pending SET state = IIF(due <= ?2, 'ready', 'delayed')
                   WHERE serial = ?1";
    commit.db.prepare_cached(unblock)?.execute(params![first.1, commit.now])?;
    Ok(())
}
