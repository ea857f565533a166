//! The stores that come with the crate.

pub mod memory;
#[cfg(feature = "redis")]
pub mod redis;
mod share;
