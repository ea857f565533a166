use std::fmt;
use std::sync::Arc;

use super::Inbox;
use super::processing::Processing;
use super::receiving::Receiving;
use super::rejections::RejectionLog;
use crate::store::{Archive, DedupStore};
use crate::worker::Engine;

/// Sets up an [`Inbox`]. `S` is the state that handlers added from here on can take.
#[must_use]
pub struct InboxBuilder<S = ()> {
    pub(super) state: S,
    pub(super) processing: Processing,
    pub(super) receiving: Receiving,
}

/// The inbox is set up wrongly. The message says how.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BuildError(pub(super) String);

impl InboxBuilder {
    pub(super) fn new(engine: Engine) -> Self {
        Self { state: (), processing: Processing::new(engine), receiving: Receiving::default() }
    }
}

impl<S> InboxBuilder<S> {
    /// The value that the handlers added after this call get as [`State`](crate::State).
    pub fn state<T: Clone + Send + Sync + 'static>(self, state: T) -> InboxBuilder<T> {
        InboxBuilder { state, processing: self.processing, receiving: self.receiving }
    }

    /// Where steps and nonces are recorded, for an inbox [on the host's queue](Inbox::on_queue).
    pub fn dedup_store(mut self, store: impl DedupStore) -> Self {
        self.processing.engine.dedup = Some(Arc::new(store));
        self
    }

    /// The archive of [the host's queue](Inbox::on_queue).
    pub fn archive(mut self, archive: impl Archive) -> Self {
        self.processing.engine.archive = Some(Arc::new(archive));
        self
    }

    /// Checks the set-up and makes the inbox.
    ///
    /// # Errors
    ///
    /// On the first mistake, such as two routes for one type or a route for a misspelt source.
    pub fn build(self) -> Result<Inbox, BuildError> {
        let engine = &self.processing.engine;
        let receiver = self.receiving.finish(engine.queue.clock().clone(), engine.dedup.clone());
        let mut receiver = receiver.map_err(BuildError)?;
        receiver.rejections = engine.store.clone().map(RejectionLog::new);
        engine.retention.validate().map_err(|fault| BuildError(fault.to_string()))?;
        let sources: Vec<_> = receiver.sources.keys().cloned().collect();
        let engine = self.processing.finish(&sources).map_err(BuildError)?;
        Ok(Inbox { engine: Arc::new(engine), receiver: Arc::new(receiver) })
    }
}

impl<S> fmt::Debug for InboxBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxBuilder").finish_non_exhaustive()
    }
}
