//! What a rate limit decision costs in memory. `benches/peers/limit` covers Redis and the peers.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use futures_util::FutureExt;
use oncebox::limit::{Limiter, Tier};

fn tiers(per_second: u32) -> [Tier; 3] {
    let (per_minute, per_hour) = (per_second * 20, per_second * 400);
    [Tier::per_second(per_second), Tier::per_minute(per_minute), Tier::per_hour(per_hour)]
}

fn check(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("check");
    for (name, per_second, keys) in [
        ("one key, allowed", 10_000_000, 1),
        ("10,000 keys, allowed", 10_000_000, 10_000),
        ("10,000 keys, refused", 5, 10_000),
        ("a flood of keys", 5, 1_000_000),
    ] {
        let limiter = Limiter::new(tiers(per_second)).unwrap();
        let keys: Vec<_> = (0..keys).map(|n| format!("sk_live_{n:024}")).collect();
        let mut keys = keys.iter().cycle();
        group.bench_function(name, |bencher| {
            bencher.iter(|| limiter.check(black_box(keys.next().unwrap())).now_or_never());
        });
    }
}

criterion_group!(benches, check);
criterion_main!(benches);
