//! Adapters for tower (and so axum and hyper) and for actix-web.

#[cfg(feature = "actix")]
mod actix;
#[cfg(all(feature = "admin", any(feature = "tower", feature = "actix")))]
mod admin;
#[cfg(any(feature = "tower", feature = "actix"))]
mod idempotency;
#[cfg(any(feature = "tower", feature = "actix"))]
mod limit;
#[cfg(any(feature = "tower", feature = "actix"))]
mod receive;

#[cfg(any(feature = "tower", feature = "actix"))]
pub use idempotency::{IdempotencyGuard, IdempotencyGuarded};
#[cfg(any(feature = "tower", feature = "actix"))]
pub use limit::{RateLimit, RateLimited, RequestHead};
#[cfg(any(feature = "tower", feature = "actix"))]
pub use receive::InboxService;
#[cfg(any(feature = "axum", feature = "actix"))]
pub use receive::{Answer, Webhook};

/// A nested axum router sees `/a/pay` and `/b/pay` alike as `/pay`, but they are different requests.
#[cfg(feature = "tower")]
fn uri_as_sent(parts: &http::request::Parts) -> &http::Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = parts.extensions.get() {
        return uri;
    }
    &parts.uri
}
