//! Many machines on one PostgreSQL.

mod contracts;
#[path = "../support/postgres.rs"]
mod postgres;
