//! Networks deliver at least once; oncebox makes the effect happen once.

#[cfg(feature = "admin")]
pub mod admin;
mod backend;
mod body;
mod clock;
mod event;
pub mod idempotency;
mod inbox;
pub mod limit;
mod once;
pub mod operate;
pub mod outbound;
mod retry;
mod runtime;
pub mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod throttle;
pub mod verify;
pub mod web;
mod worker;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use backend::database::Database;
pub use backend::memory::Memory;
#[cfg(feature = "postgres")]
pub use backend::postgres::{self, Postgres};
#[cfg(feature = "redis")]
pub use backend::redis::{self, Redis};
#[cfg(feature = "sqlite")]
pub use backend::sqlite::{self, Sqlite};
pub use clock::Clock;
pub use event::{Authenticated, Delivery, Event, Headers, Label, Order};
pub use inbox::{BuildError, Fetched, ImportError, Inbox, InboxBuilder, Intake, Source};
pub use once::{Context, Step, once};
pub use operate::Operator;
pub use retry::{Backoff, BoxError, Class, Error, ErrorKind, Failure};
pub use store::{Filter, Replay, Retention, Run, Status};
pub use verify::providers;
pub use worker::{
    DeadLetter, Extract, Form, Handler, HandlerOutput, Idempotent, IntoHandler, Json, Kinds, State,
};

#[cfg(all(doctest, feature = "actix", feature = "axum", feature = "redis"))]
#[doc = include_str!("../docs/rate-limits.md")]
struct RateLimitsPage;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/postgres.md")]
struct PostgresPage;

#[cfg(all(doctest, feature = "actix", feature = "admin", feature = "axum"))]
#[doc = include_str!("../docs/operations.md")]
struct OperationsPage;

#[cfg(all(doctest, unix, feature = "axum"))]
#[doc = include_str!("../docs/production.md")]
struct ProductionPage;

#[cfg(all(doctest, feature = "redis"))]
#[doc = include_str!("../docs/redis.md")]
struct RedisPage;

#[cfg(all(doctest, feature = "axum", feature = "actix"))]
#[doc = include_str!("../docs/receiving.md")]
struct ReceivingPage;

#[cfg(all(doctest, feature = "axum"))]
#[doc = include_str!("../docs/idempotency-key.md")]
struct IdempotencyKeyPage;

#[cfg(all(doctest, feature = "reqwest", feature = "sqlite"))]
#[doc = include_str!("../docs/outbound.md")]
struct OutboundPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/providers.md")]
struct ProvidersPage;
