//! Whether a server can be trusted to keep dedup records.

use std::collections::HashMap;

use redis::{InfoDict, RedisResult};

use super::connection::Connection;
use crate::store::{StoreError, StoreResult};

/// A way in which a server could drop a record, so that an effect would run twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Risk {
    /// `maxmemory-policy` is not `noeviction`: a full server deletes records.
    Eviction,
    /// `appendonly` is off: a restart loses all that was written since the last snapshot.
    /// Accepting this accepts [`PowerCut`](Self::PowerCut) too.
    Restart,
    /// The log is not flushed before each reply: a power cut loses the latest writes.
    PowerCut,
    /// The server has replicas, which are written to after the reply: a failover loses the latest
    /// writes.
    Failover,
}

/// Each risk's setting and its safe value. Only those that INFO leaves out are asked of CONFIG.
const SETTINGS: [(Risk, &str, &str); 5] = [
    (Risk::Eviction, "maxmemory_policy", "noeviction"),
    (Risk::Restart, "aof_enabled", "1"),
    (Risk::PowerCut, "appendfsync", "always"),
    (Risk::PowerCut, "no-appendfsync-on-rewrite", "no"),
    (Risk::Failover, "connected_slaves", "0"),
];

/// Refuses a server with a risk that is not `accepted`. A hidden setting counts as a bad one.
pub(super) async fn check(connection: &Connection, accepted: &[Risk]) -> StoreResult<()> {
    let mut faults = Vec::new();
    for (risk, name, safe) in SETTINGS {
        if accepted.contains(&risk) || risk == Risk::PowerCut && accepted.contains(&Risk::Restart) {
            continue;
        }
        let nodes = read(connection, risk, name).await.map_err(StoreError::new)?;
        let fault = match nodes.iter().find(|value| value.as_deref() != Some(safe)) {
            None if !nodes.is_empty() => continue,
            Some(Some(value)) => format!("{name} is {value:?}, not {safe:?}"),
            _ => format!("it does not show whether {name} is {safe:?}"),
        };
        faults.push(format!("{fault} (Risk::{risk:?})"));
    }
    if faults.is_empty() {
        return Ok(());
    }
    Err(StoreError::new(format!(
        "this Redis could lose dedup records, and effects would then run twice: {}. Change the \
         server's settings, or name each risk in `Redis::dedup_store_accepting`",
        faults.join("; ")
    )))
}

/// The setting's value on each node.
async fn read(connection: &Connection, risk: Risk, name: &str) -> RedisResult<Vec<Option<String>>> {
    Ok(if risk == Risk::PowerCut {
        let nodes: Vec<HashMap<String, String>> =
            connection.ask_each(redis::cmd("CONFIG").arg("GET").arg(name)).await?;
        nodes.into_iter().map(|mut config| config.remove(name)).collect()
    } else {
        let nodes: Vec<InfoDict> = connection.ask_each(&redis::cmd("INFO")).await?;
        nodes.iter().map(|info| info.get(name)).collect()
    })
}
