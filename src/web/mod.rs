//! Adapters for tower (and so axum and hyper) and for actix-web.

#[cfg(any(feature = "tower", feature = "actix"))]
mod limit;

#[cfg(any(feature = "tower", feature = "actix"))]
pub use limit::{RateLimit, RateLimited, RequestHead};
