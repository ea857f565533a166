//! The promises, under crashes, outages, cancellation and bad input.

// The rig preloads a library into its servers and reads /proc.
#![cfg(target_os = "linux")]

/// Makes a test for each database out of each `async fn(Backend)`.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$test(crate::rig::Backend::Sqlite).await;
            }
        }
    )*};
}

mod bad_input;
mod bystanders;
mod cancellation;
mod fence;
mod fixtures;
mod ledger;
mod model;
mod rig;
