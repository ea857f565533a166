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

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                super::$test(crate::rig::Backend::Postgres).await;
            }
        }
    )*};
}

mod bad_input;
mod bystanders;
mod cancellation;
mod fence;
mod fixtures;
mod flushes;
mod fuzz;
mod ledger;
mod model;
mod rig;

/// `ONCEBOX_TEST_SCALE=100` makes the fuzzers and the model go on a hundred times as long.
fn scaled(count: usize) -> usize {
    count * std::env::var("ONCEBOX_TEST_SCALE").map_or(1, |factor| factor.trim().parse().unwrap())
}
