//! Idempotency keys on one's own routes. The adapters add nothing but their framework's types.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "tower")]
mod tower;

use std::fmt;
use std::sync::Arc;

use super::RequestHead;
use crate::idempotency::Idempotency;

/// A tower layer and actix middleware that runs each request once per caller and key.
///
/// `GET`, `HEAD`, `OPTIONS` and `TRACE` pass straight through. Put it closest to the handler, inside
/// authentication and rate limits: what lies within is stored as the response and skipped on a repeat.
///
/// ```
/// use oncebox::idempotency::Idempotency;
/// use oncebox::web::IdempotencyGuard;
///
/// # let store = oncebox::Memory::new();
/// # #[derive(Clone)] struct Account { id: String }
/// let guard = IdempotencyGuard::new(Idempotency::new(store), |request| {
///     request.extension::<Account>().map(|account| account.id)
/// });
/// ```
#[derive(Clone)]
#[must_use]
pub struct IdempotencyGuard {
    idempotency: Idempotency,
    caller: Arc<Caller>,
}

type Caller = dyn Fn(&RequestHead) -> Option<String> + Send + Sync;

/// An [`IdempotencyGuard`] around a service.
#[derive(Clone, Debug)]
pub struct IdempotencyGuarded<S> {
    guard: IdempotencyGuard,
    inner: S,
}

impl IdempotencyGuard {
    /// Keeps apart the keys of each caller that `caller` names. A request with none gets 401.
    pub fn new(
        idempotency: Idempotency,
        caller: impl Fn(&RequestHead) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { idempotency, caller: Arc::new(caller) }
    }

    /// Takes each value of this header for a caller. It suits an API key, but not a token that may
    /// be renewed between a request and its repeat.
    pub fn by_header(idempotency: Idempotency, name: &str) -> Self {
        let name = name.trim().to_ascii_lowercase();
        Self::new(idempotency, move |request| request.header(&name).map(Into::into))
    }

    /// The caller's name, empty if there is none, unless the request is to pass straight through.
    fn caller_if_guarded(&self, head: &RequestHead) -> Option<String> {
        let guarded =
            self.idempotency.applies_to(head.method(), |name| head.header(name).is_some());
        guarded.then(|| (self.caller)(head).unwrap_or_default())
    }
}

impl fmt::Debug for IdempotencyGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyGuard").finish_non_exhaustive()
    }
}
