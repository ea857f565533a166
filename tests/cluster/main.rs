//! Many machines on one PostgreSQL.

mod contracts;
#[path = "../inbox/fixtures.rs"]
#[allow(dead_code, reason = "each test binary uses its own part")]
mod fixtures;
mod machines;
mod node;
mod opening;
mod outages;
#[path = "../support/postgres.rs"]
mod postgres;
mod queue;
mod transactions;
