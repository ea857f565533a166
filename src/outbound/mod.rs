//! Calls to other people's APIs that never charge twice.
//!
//! Name a write, and it happens at most once, through timeouts, restarts and concurrent callers.
//! It ends as one of three [`Outcome`]s: done, failed, or unknown.
//!
//! ```
//! use oncebox::outbound::{Api, Caller};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
//! # let store = oncebox::Memory::new();
//! # async fn create_charge(cents: u32, key: &str) -> std::io::Result<u64> { Ok(rand::random()) }
//! let stripe = Caller::new(store, Api::stripe());
//! let charge = || {
//!     stripe.write("order-1042-charge", &4200, async |this| create_charge(4200, &this.key).await)
//! };
//! assert_eq!(charge().await.into_result()?, charge().await.into_result()?);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Describe an API: its keys, its errors, its rate limit | [`Api`] |
//! | Send HTTP requests | [`Client`] |
//! | Guard any async call, such as an SDK's | [`Caller`] |
//! | Retry something harmless, with no store | [`Policy::retry`], [`Api::read`] |
//! | Judge a response in a client of your own | [`Verdict`] |
//! | See and resolve what is in doubt | [`history`], [`settle`], [`Caller::look_up`] |

mod api;
mod caller;
mod client;
mod deadline;
mod engine;
mod entry;
mod fingerprint;
mod lookup;
mod operator;
mod outcome;
mod policy;
mod presets;
mod redact;
mod request;
#[cfg(feature = "reqwest")]
mod reqwest;
mod response;
mod throttle;
mod trail;
mod turn;
mod verdict;

pub use api::Api;
pub use caller::{Caller, Try, Write};
pub use client::{Client, Transport, TransportResponse};
pub use deadline::Deadline;
pub use entry::{Decision, Entry, Finding, Note};
pub use lookup::Found;
pub use operator::{History, Settled, Settlement, history, prune, settle};
pub use outcome::Outcome;
pub use policy::Policy;
pub use request::Request;
pub use response::{Origin, Response};
pub use verdict::Verdict;

pub use crate::store::{Journal, Operation, OperationId, Progress};
