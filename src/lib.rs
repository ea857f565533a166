//! Networks deliver at least once; oncebox makes the effect happen once.

mod clock;
mod event;
pub mod limit;
mod retry;
pub mod store;

pub use clock::Clock;
pub use event::{Authenticated, Delivery, Event, Headers, Label, Order};
pub use retry::{Backoff, BoxError, Class, Error, ErrorKind, Failure};
pub use store::{Filter, Replay, Status};
