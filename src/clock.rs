use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The system's clock plus an offset that tests can move. Clones share the offset.
///
/// Every store has one. A store on a server adds the offset to the server's time, so machines
/// whose clocks disagree still agree on leases.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    offset: Arc<AtomicI64>,
}

/// Something that keeps time by a [`Clock`].
pub trait Clocked {
    /// The clock behind every deadline and timestamp of this store.
    fn clock(&self) -> &Clock;
}

impl Clock {
    /// The current time.
    pub fn now(&self) -> SystemTime {
        from_unix_micros(self.now_micros())
    }

    /// Jumps ahead, so that a test need not sleep.
    pub fn advance(&self, by: Duration) {
        self.offset.fetch_add(micros(by), Ordering::Relaxed);
    }

    /// Jumps to `time`, from where the clock runs on.
    pub fn set(&self, time: SystemTime) {
        self.offset.store(unix_micros(time) - unix_micros(SystemTime::now()), Ordering::Relaxed);
    }

    /// How far the clock has been moved, in microseconds. Zero in production.
    pub fn offset_micros(&self) -> i64 {
        self.offset.load(Ordering::Relaxed)
    }

    pub(crate) fn now_micros(&self) -> i64 {
        unix_micros(SystemTime::now()).saturating_add(self.offset_micros())
    }
}

/// Longer durations are cut to this century, so that adding one to a time cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) fn after(time: SystemTime, duration: Duration) -> SystemTime {
    time + duration.min(LONGEST)
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.min(LONGEST).as_micros() as i64
}

pub(crate) fn from_micros(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).unsigned_abs())
}

pub(crate) fn unix_micros(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_micros()).unwrap_or(i64::MAX)
}

pub(crate) fn from_unix_micros(micros: i64) -> SystemTime {
    UNIX_EPOCH + from_micros(micros)
}

pub(crate) fn start_of_minute(time: SystemTime) -> SystemTime {
    let micros = unix_micros(time);
    from_unix_micros(micros - micros % 60_000_000)
}
