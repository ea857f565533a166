//! Tests for your handlers, and for your own stores.

pub mod conformance;
