//! Prints case, our figure, best peer, its figure and ratio. Figures are decisions a second.
//!
//!     cargo run --release --manifest-path benches/peers/limit/Cargo.toml -- limit-memory
//!
//! The limits are high enough to allow every request, as they do in a healthy service, so every
//! contestant checks and counts all three tiers. `limit-redis` needs `redis-server` on PATH.

mod memory;
mod redis;

use std::process::ExitCode;
use std::time::Duration;

use oncebox::limit::Tier;
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

const TIERS: [Tier; 3] =
    [Tier::per_second(50_000), Tier::per_minute(1_000_000), Tier::per_hour(20_000_000)];
const KEYS: usize = 10_000;
const ROUNDS: usize = 7;

/// A name, and something that runs for about the given time and returns its rate.
type Contestant<'a> = (&'static str, Box<dyn FnMut(Duration) -> f64 + 'a>);

fn main() -> ExitCode {
    let case = std::env::args().nth(1).unwrap_or_default();
    let mut rng = StdRng::seed_from_u64(1);
    let mut keys: Vec<_> = (0..KEYS).map(|_| Alphanumeric.sample_string(&mut rng, 32)).collect();
    let first_seen = keys.clone();
    // Otherwise every store would be walked in the order in which it was allocated.
    keys.shuffle(&mut rng);
    let keys = Keys { first_seen: first_seen.leak(), asked: keys.clone().leak() };

    match case.as_str() {
        "limit-memory" => race(&case, Duration::from_millis(300), memory::contestants(keys)),
        "limit-redis" => race(&case, Duration::from_secs(1), redis::contestants(keys)),
        _ => {
            eprintln!("name a case: limit-memory or limit-redis");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// The same API keys in two orders.
#[derive(Clone, Copy)]
struct Keys {
    first_seen: &'static [String],
    asked: &'static [String],
}

/// Gives each contestant a turn in every round, and compares the medians. Ours comes first.
fn race(case: &str, turn: Duration, mut contestants: Vec<Contestant>) {
    let mut rates = vec![Vec::new(); contestants.len()];
    for _ in 0..ROUNDS {
        for ((_, run), rates) in contestants.iter_mut().zip(&mut rates) {
            rates.push(run(turn));
        }
    }
    let mut medians = contestants.iter().zip(rates).map(|((name, _), mut rates)| {
        rates.sort_by(f64::total_cmp);
        eprintln!("{name}: {rates:.0?}");
        (name, rates[ROUNDS / 2])
    });
    let (_, ours) = medians.next().unwrap();
    let (peer, theirs) = medians.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    println!("{case}\t{ours:.0}/s\t{peer}\t{theirs:.0}/s\t{:.2}", ours / theirs);
}
