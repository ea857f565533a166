//! Tells workers that events have arrived: those in this process at once, the others by `NOTIFY`.

use std::sync::Arc;
use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::lane::{Lane, Purpose};
use super::link::{Server, within};

const CHANNEL: &str = "oncebox";
/// The least time between this process's notifications. The first after a lull is not delayed.
const SPACING: Duration = Duration::from_millis(10);
/// How long the listener's connection may be silent before it is tested.
const SILENCE: Duration = Duration::from_secs(30);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Waker {
    /// The payload by which this store knows its own notifications.
    name: String,
    workers: watch::Sender<()>,
    news: Notify,
    subscribed: Notify,
}

impl Default for Waker {
    fn default() -> Self {
        Self {
            name: rand::random::<u64>().to_string(),
            workers: watch::Sender::new(()),
            news: Notify::new(),
            subscribed: Notify::new(),
        }
    }
}

impl Waker {
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.subscribed.notify_one();
        self.workers.subscribe()
    }

    pub fn wake(&self) {
        self.workers.send_replace(());
        self.news.notify_one();
    }

    /// A commit that notifies holds a server-wide lock until it is flushed. So this is done apart
    /// from the acks, in a transaction that needs no flush.
    pub async fn notify_others(self: Arc<Self>, lane: Arc<Lane>) {
        let notify = "SELECT pg_notify($1, $2), set_config('synchronous_commit', 'off', TRUE)";
        loop {
            self.news.notified().await;
            // Workers also poll, and whatever is wrong will be reported by a call that matters.
            let _ = lane.run(vec![sqlx::query(notify).bind(CHANNEL).bind(&self.name)]).await;
            sleep(SPACING).await;
        }
    }

    /// Needs a session of its own, so behind a pooler workers are left to poll.
    pub async fn listen(self: Arc<Self>, server: Arc<Server>) {
        self.subscribed.notified().await;
        loop {
            let Err(error) = self.relay(&server).await else { continue };
            tracing::debug!(%error, "could not listen for events; workers are polling");
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Returns when the connection is lost.
    async fn relay(&self, server: &Server) -> sqlx::Result<()> {
        let limit = Purpose::Leases.time_limit();
        let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(server.options());
        let mut listener = within(limit, PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        within(limit, listener.listen(CHANNEL)).await?;
        self.workers.send_replace(());
        loop {
            match timeout(SILENCE, listener.try_recv()).await {
                Ok(heard) => match heard? {
                    Some(note) if note.payload() == self.name => {}
                    Some(_) => self.workers.send_replace(()),
                    None => return Ok(()),
                },
                Err(_) => _ = within(limit, listener.execute("SELECT")).await?,
            }
        }
    }
}
