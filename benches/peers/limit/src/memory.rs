//! One thread asks for each key in turn. governor gets a fast hasher, and both of its stores.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use governor::{Quota, RateLimiter};
use oncebox::limit::{Limiter, Tier};

use crate::{Contestant, Keys, TIERS};

pub fn contestants(keys: Keys) -> Vec<Contestant<'static>> {
    let ours = Limiter::new(TIERS).unwrap();
    let dashmap =
        TIERS.map(|tier| RateLimiter::dashmap_with_hasher(quota(tier), RandomState::default()));
    let hashmap =
        TIERS.map(|tier| RateLimiter::hashmap_with_hasher(quota(tier), RandomState::default()));
    vec![
        contestant("oncebox", keys, move |key| {
            let decision = pin!(ours.check(key)).poll(&mut Context::from_waker(Waker::noop()));
            matches!(black_box(decision), Poll::Ready(decision) if decision.is_allowed())
        }),
        contestant("governor (dashmap)", keys, move |key| {
            dashmap.iter().all(|tier| tier.check_key(key).is_ok())
        }),
        contestant("governor (hashmap)", keys, move |key| {
            hashmap.iter().all(|tier| tier.check_key(key).is_ok())
        }),
    ]
}

fn quota(Tier { limit, window }: Tier) -> Quota {
    Quota::with_period(window / limit).unwrap().allow_burst(NonZeroU32::new(limit).unwrap())
}

fn contestant(
    name: &'static str,
    keys: Keys,
    allows: impl Fn(&String) -> bool + 'static,
) -> Contestant<'static> {
    assert!(keys.first_seen.iter().all(&allows));
    let run = move |turn: Duration| {
        let (start, mut decisions) = (Instant::now(), 0);
        while start.elapsed() < turn {
            assert!(keys.asked.iter().all(&allows));
            decisions += keys.asked.len();
        }
        decisions as f64 / start.elapsed().as_secs_f64()
    };
    (name, Box::new(run))
}
