use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::policy::Schedule;
use crate::limit::{Limiter, Refusal, Request, Tier};

/// Servers have asked for waits of centuries. The call that was told so reports it, but later ones
/// are held back no longer than this.
pub(super) const LONGEST_HOLD: Duration = Duration::from_hours(24);

tokio::task_local! {
    /// The key whose turn has been taken for the lookup that is running, and not yet used.
    static PREPAID: Cell<Option<Arc<str>>>;
}

/// The pace of one API key.
#[derive(Clone)]
pub(super) struct Throttle {
    limiter: Limiter,
    key: Arc<str>,
}

impl Throttle {
    pub fn new(limiter: Limiter, key: &str) -> Self {
        Self { limiter, key: key.into() }
    }

    /// Sets no pace, but still holds every caller back after a 429.
    pub fn unlimited(key: &str) -> Self {
        let limiter = Limiter::new([Tier::per_second(u32::MAX)]);
        Self::new(limiter.expect("one tier with a limit and a window is valid"), key)
    }

    pub async fn turn(&self, schedule: &Schedule<'_>) -> Result<(), Refusal> {
        let key = &*self.key;
        if PREPAID.try_with(Cell::take).is_ok_and(|paid| paid.as_deref() == Some(key)) {
            return Ok(());
        }
        let patience = schedule.policy.patience.min(schedule.time_to_spare());
        let Err(refusal) = self.limiter.acquire_within(key, patience).await else { return Ok(()) };
        // A long line is worth waiting in, as a batch must; a long pause is not. Only a pause
        // refuses a request that costs nothing.
        let pause = self.limiter.check(Request::new(key).cost(0)).await.refusal();
        if pause.is_some_and(|pause| !schedule.can_wait(pause.retry_after)) {
            return Err(refusal);
        }
        self.limiter.acquire_within(key, schedule.time_to_spare()).await
    }

    /// Runs `work` on a turn that has been taken, so that its first read does not take another.
    pub async fn prepaid<T>(&self, work: impl Future<Output = T>) -> T {
        PREPAID.scope(Cell::new(Some(Arc::clone(&self.key))), work).await
    }

    /// Holds every caller back for as long as `asked`, or for one backoff if that is zero.
    pub async fn pause(&self, asked: Duration, schedule: &Schedule<'_>) {
        let pause = if asked.is_zero() { schedule.backoff() } else { asked };
        self.limiter.pause(&self.key, pause.min(LONGEST_HOLD)).await;
    }
}
