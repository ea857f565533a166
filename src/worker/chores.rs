use std::convert::Infallible;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::peers::Peers;
use super::{Engine, POLL_INTERVAL};
use crate::retry::describe;
use crate::store::{Archive, StoreResult};

const PEERS_INTERVAL: Duration = Duration::from_secs(1);
/// While a replay is moving, it is fed this often.
const REPLAY_INTERVAL: Duration = Duration::from_millis(10);

/// What a worker does beside handling events. Each chore is a loop around one bounded pass.
impl Engine {
    pub(super) async fn do_chores(&self) -> Infallible {
        let Some(archive) = self.archive.as_deref() else { return std::future::pending().await };
        tokio::join!(
            self.stay_listed(archive),
            self.follow_peers(archive),
            self.feed_replays(archive)
        )
        .0
    }

    async fn stay_listed(&self, archive: &dyn Archive) -> Infallible {
        loop {
            sleep(self.settings.lease / 4).await;
            self.announce(archive, self.settings.lease).await;
        }
    }

    async fn follow_peers(&self, archive: &dyn Archive) -> Infallible {
        loop {
            sleep(PEERS_INTERVAL).await;
            self.meet_peers(archive).await;
        }
    }

    async fn feed_replays(&self, archive: &dyn Archive) -> Infallible {
        let mut busy_until = Instant::now();
        loop {
            if self.chore("advance replays", archive.advance_replays()).await == Some(true) {
                busy_until = Instant::now() + POLL_INTERVAL;
                self.replays_advanced.notify_one();
            }
            sleep(if Instant::now() < busy_until { REPLAY_INTERVAL } else { POLL_INTERVAL }).await;
        }
    }

    pub(super) async fn announce(&self, archive: &dyn Archive, duration: Duration) {
        self.chore("announce this worker", archive.announce(&self.presence, duration)).await;
    }

    pub(crate) async fn meet_peers(&self, archive: &dyn Archive) {
        if let Some(live) = self.chore("list the workers", archive.workers()).await {
            let peers = Arc::new(Peers::new(&self.presence, &live));
            *self.peers.write().unwrap_or_else(PoisonError::into_inner) = peers;
        }
    }

    /// A chore that fails or hangs is simply done again in its next turn.
    async fn chore<T>(&self, name: &str, pass: impl Future<Output = StoreResult<T>>) -> Option<T> {
        let result = timeout(CHORE_TIMEOUT, pass).await.ok()?;
        result.inspect_err(|e| tracing::warn!(error = describe(e), "could not {name}")).ok()
    }
}

const CHORE_TIMEOUT: Duration = Duration::from_secs(30);
