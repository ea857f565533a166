//! What the ledger server and its driver say to each other.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub const SECRET: &str = "whsec_ledger";
pub const LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Payment {
    /// Counts from 0. It is also the event's id and its version.
    pub number: i64,
    /// The ordering key, if it has one.
    pub account: Option<i64>,
    /// Whether its handler has a step with an effect outside the database.
    pub receipt: bool,
    pub mischief: Option<Mischief>,
}

/// What a payment does to its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mischief {
    Panic,
    Hang,
    /// Kills the process, every time.
    Abort,
}

/// What a handler has seen or done.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Booked { number: i64, stamp: i64 },
    ReceiptSent { number: i64, key: String, asked_at: SystemTime },
    ReceiptRecorded { number: i64, at: SystemTime },
    Handled { number: i64, process: u32 },
}
