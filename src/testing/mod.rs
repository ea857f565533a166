//! Tests for your handlers, with [`Kit`], and for your own stores, with [`conformance`].

pub mod conformance;
mod kit;

pub use kit::Kit;
