//! The way from an inbox to its operator.

use super::{Inbox, InboxBuilder};
use crate::operate::Operator;
use crate::store::{Retention, StoreError, StoreResult};

impl<S> InboxBuilder<S> {
    /// How long workers keep events that need no more attention. By default bodies go after 30
    /// days and ids after 90.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.processing.engine.retention = retention;
        self
    }
}

impl Inbox {
    /// The operator of this inbox's store, whose health check expects a worker for each source.
    ///
    /// # Errors
    ///
    /// If the inbox was built [on the host's queue](Self::on_queue).
    pub fn operator(&self) -> StoreResult<Operator> {
        let missing = || StoreError::new("an operator needs a whole Store: use `Inbox::builder`");
        let store = self.engine.store.clone().ok_or_else(missing)?;
        let sources = self.receiver.sources.keys().chain(self.engine.routes.sources());
        Ok(Operator::shared(store).expecting(sources))
    }
}
