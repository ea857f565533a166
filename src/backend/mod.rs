//! The stores that come with the crate.

pub mod memory;
mod share;
