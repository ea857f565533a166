//! The promises, under crashes, outages, cancellation and bad input.

// The rig preloads a library into its servers and reads /proc.
#![cfg(target_os = "linux")]

mod ledger;
mod rig;
