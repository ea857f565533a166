use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout_at};

use crate::clock::{Clock, LONGEST, after};

/// The moment after which nothing of a try may leave. It is never later than the journal says,
/// which is what lets a lookup's "did not happen" be believed.
#[derive(Clone, Debug)]
pub struct Deadline {
    instant: Instant,
    /// The monotonic clock stands still while a machine is suspended, and this one does not.
    wall: SystemTime,
    clock: Clock,
}

impl Deadline {
    pub(super) fn after(timeout: Duration, clock: &Clock) -> Self {
        let (instant, wall) = (Instant::now() + timeout.min(LONGEST), after(clock.now(), timeout));
        Self { instant, wall, clock: clock.clone() }
    }

    /// Whether it is too late to send.
    pub fn has_passed(&self) -> bool {
        Instant::now() >= self.instant || self.clock.now() >= self.wall
    }

    /// Runs `work` until the deadline. An ordinary timeout polls its work first, so a process that
    /// wakes from a freeze would send before it looked at the time.
    pub(super) async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let guarded = poll_fn(|cx| match self.has_passed() {
            true => Poll::Ready(None),
            false => work.as_mut().poll(cx).map(Some),
        });
        timeout_at(self.instant, guarded).await.ok().flatten()
    }
}
