use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;

use super::{Key, StoreResult, named_enum};
use crate::event::Label;

/// Keeps what was tried for each [outbound](crate::outbound) operation.
///
/// A journal only grows, and each entry names the place at which it must land. That is the fence:
/// whoever decides to send has seen every earlier entry, or is refused. Every change is durable
/// before its method returns.
#[async_trait]
pub trait Journal: Send + Sync + 'static {
    /// Adds the entry if the operation has exactly [`Append::position`] entries, and returns the
    /// time that it was given. Otherwise nothing changes, and the answer is `None`.
    async fn append(&self, append: &Append) -> StoreResult<Option<SystemTime>>;

    /// One operation's journal, as it stood at one instant. It is empty if there is none.
    async fn journal(&self, id: &OperationId) -> StoreResult<Pages>;

    /// Up to `limit` operations that stand [`Progress::Unresolved`], ordered by API and then by
    /// name. `api` keeps to one API, and `after` is the last of the page before.
    async fn unresolved(
        &self,
        api: Option<&Label>,
        after: Option<&OperationId>,
        limit: usize,
    ) -> StoreResult<Vec<Operation>>;

    /// Deletes up to `limit` whole journals whose last entry is at least `age` old, and says how
    /// many. It never deletes an unresolved one.
    ///
    /// Call it through [`outbound::prune`](crate::outbound::prune), which knows what age is safe.
    async fn prune_journals(&self, age: Duration, limit: usize) -> StoreResult<usize>;
}

/// Which operation: the name of an API, and the name that the caller gave to one write to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId {
    /// Such as `stripe`.
    pub api: Label,
    /// Such as `order-1042-charge`.
    pub name: Label,
}

impl OperationId {
    /// The operation `name` of the API `api`.
    pub fn new(api: impl Into<Label>, name: impl Into<Label>) -> Self {
        Self { api: api.into(), name: name.into() }
    }

    /// Its key in a [`DedupStore`](super::DedupStore).
    pub(crate) fn key(&self) -> Key {
        Key::new("outbound").and(&self.api).and(&self.name)
    }
}

impl fmt::Display for OperationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.api, self.name))
    }
}

named_enum! {
    /// Where an operation stands.
    Progress {
        /// A try is on its way, or may have happened.
        Unresolved = "unresolved",
        /// It has not happened. The next call under its name sends it.
        NotDone = "not_done",
        /// It happened.
        Done = "done",
        /// It was refused for good.
        Failed = "failed",
    }
}

/// An entry to add to a [`Journal`].
#[derive(Clone, Debug)]
pub struct Append {
    /// Whose journal.
    pub id: OperationId,
    /// How many entries come before this one.
    pub position: u32,
    /// The entry, as JSON that the store need not understand.
    pub entry: String,
    /// Where the operation stands afterwards.
    pub progress: Progress,
    /// The operation's result from now on. `None` leaves it as it is.
    pub outcome: Option<Bytes>,
}

/// An operation's journal as stored. [`outbound::history`](crate::outbound::history) reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pages {
    /// Each entry and its time, in order.
    pub entries: Vec<(SystemTime, String)>,
    /// The last result that came with an entry.
    pub outcome: Option<Bytes>,
    /// The store's time when it read them.
    pub now: SystemTime,
}

/// An operation in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// Which one.
    pub id: OperationId,
    /// The time of its first entry.
    pub started_at: SystemTime,
    /// The time of its last.
    pub updated_at: SystemTime,
}
