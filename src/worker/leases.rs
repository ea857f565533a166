use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::store::{Job, Lease};

/// The bodies that one worker may hold at once, beyond the last one claimed.
const MAX_BYTES: usize = 64 << 20;

/// The leases that a worker holds, from claim to settlement, by its own clock.
pub(super) struct Leases {
    duration: Duration,
    held: HashMap<Lease, Held>,
    bytes: usize,
}

struct Held {
    /// Counted from before the store was asked, so it is never later than the store's deadline.
    granted: Instant,
    /// The size of its body. The events of a batch share it, until the last is let go.
    bytes: Arc<usize>,
    handler: Option<AbortHandle>,
}

impl Leases {
    pub fn new(duration: Duration) -> Self {
        Self { duration, held: HashMap::new(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn spare_bytes(&self) -> usize {
        MAX_BYTES.saturating_sub(self.bytes)
    }

    pub fn insert(&mut self, jobs: &[Job], granted: Instant) {
        for batch in jobs.chunk_by(|a, b| Arc::ptr_eq(&a.event.delivery, &b.event.delivery)) {
            let bytes = Arc::new(batch[0].event.delivery.body.len());
            self.bytes += *bytes;
            for job in batch {
                self.held.insert(job.lease, Held { granted, bytes: bytes.clone(), handler: None });
            }
        }
    }

    pub fn is_live(&self, lease: &Lease, now: Instant) -> bool {
        self.held.get(lease).is_some_and(|held| !held.has_lapsed(self.duration, now))
    }

    /// Ties a running handler to its lease, to be stopped if the lease is lost.
    pub fn attach(&mut self, lease: &Lease, handler: AbortHandle) {
        if let Some(held) = self.held.get_mut(lease) {
            held.handler = Some(handler);
        }
    }

    pub fn due_for_renewal(&self, now: Instant) -> Vec<Lease> {
        let due = self.held.iter().filter(|(_, held)| now - held.granted >= self.duration / 4);
        due.map(|(&lease, _)| lease).collect()
    }

    pub fn renewed(&mut self, lease: &Lease, granted: Instant) {
        if let Some(held) = self.held.get_mut(lease) {
            held.granted = granted;
        }
    }

    /// Lets go of a lease, and stops its handler if that is still running.
    pub fn remove(&mut self, lease: &Lease) {
        let Some(held) = self.held.remove(lease) else { return };
        self.bytes -= Arc::into_inner(held.bytes).unwrap_or(0);
        if let Some(handler) = held.handler.filter(|handler| !handler.is_finished()) {
            tracing::warn!(serial = lease.serial.0, "lost a lease; stopping its handler");
            handler.abort();
        }
    }

    /// Lets go of the leases that could not be renewed in time.
    pub fn remove_lapsed(&mut self, now: Instant) {
        let lapsed = self.held.iter().filter(|(_, held)| held.has_lapsed(self.duration, now));
        for lease in lapsed.map(|(&lease, _)| lease).collect::<Vec<_>>() {
            self.remove(&lease);
        }
    }
}

impl Held {
    /// Early by a tick, so that the handler has stopped before a successor can start.
    fn has_lapsed(&self, duration: Duration, now: Instant) -> bool {
        now - self.granted >= duration - duration / TICKS_PER_LEASE
    }
}

/// Leases are looked over at least this often in their duration.
pub(super) const TICKS_PER_LEASE: u32 = 16;
