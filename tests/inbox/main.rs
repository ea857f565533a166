//! The stores, and what workers make of the events in them.

mod stores;
