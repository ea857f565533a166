//! The store contracts, as tests. Every back end in the crate passes them, races included.
//!
//! Each function takes a way to make an *empty* store, runs every case on a new one, and panics
//! at the first that fails. No case sleeps: they move the store's [`Clock`](crate::Clock).
//!
//! ```
//! # tokio::runtime::Runtime::new().unwrap().block_on(async {
//! oncebox::testing::conformance::store(async || oncebox::Memory::new()).await;
//! # });
//! ```

mod archive;
mod cancel;
mod dedup;
mod fairness;
mod fixtures;
mod journal;
mod order;
mod queue;
mod replay;
mod retention;
mod upkeep;

use crate::store::{Archive, Clocked, DedupStore, Journal, Queue, Store};

/// Declares a module's `check`, which gives each of these cases a new store. Listing them is what
/// keeps them from being dead code, so none can be left out unnoticed.
macro_rules! cases {
    ($bound:ident $(+ $more:ident)*: $($case:ident),* $(,)?) => {
        pub(super) async fn check<S: $bound $(+ $more)*>(fresh: &impl AsyncFn() -> S) {
            $(
                // Test runners show this only on failure, when the last line names the case.
                println!("conformance: {}", stringify!($case));
                Box::pin($case(&fresh().await)).await;
            )*
        }
    };
}
use cases;

/// Every contract.
pub async fn store<S: Store>(fresh: impl AsyncFn() -> S) {
    queue(&fresh).await;
    archive(&fresh).await;
    upkeep(&fresh).await;
    dedup_store(&fresh).await;
    journal(&fresh).await;
}

/// The contract of a [`Queue`], with order and fairness.
pub async fn queue<S: Queue>(fresh: impl AsyncFn() -> S) {
    queue::check(&fresh).await;
    order::check(&fresh).await;
    fairness::check(&fresh).await;
}

/// The contract of an [`Archive`], with replay.
pub async fn archive<S: Queue + Archive>(fresh: impl AsyncFn() -> S) {
    archive::check(&fresh).await;
    replay::check(&fresh).await;
    cancel::check(&fresh).await;
}

/// The contract of an [`Upkeep`](crate::store::Upkeep), which touches all that a store holds.
pub async fn upkeep<S: Store>(fresh: impl AsyncFn() -> S) {
    upkeep::check(&fresh).await;
    retention::check(&fresh).await;
}

/// The contract of a [`DedupStore`].
pub async fn dedup_store<S: DedupStore>(fresh: impl AsyncFn() -> S) {
    dedup::check(&fresh).await;
}

/// The contract of a [`Journal`].
pub async fn journal<S: Journal + Clocked>(fresh: impl AsyncFn() -> S) {
    journal::check(&fresh).await;
}
