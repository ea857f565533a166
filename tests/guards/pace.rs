//! Waiting for a turn. Tokio's clock is paused, so these times are exact and cost nothing.

use std::time::Duration;

use futures_util::future::join_all;
use oncebox::limit::{Limiter, Reason, Request, Tier};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn exact(tiers: impl IntoIterator<Item = Tier>) -> Limiter {
    Limiter::builder(tiers).margin(Duration::ZERO).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_go_in_order_at_nearly_the_full_rate_and_jitter_causes_no_429() {
    let limiter = Limiter::new([Tier::per_second(5)]).unwrap();
    let start = Instant::now();
    let call = async |_| {
        limiter.acquire("api").await;
        start.elapsed()
    };
    let sent = join_all((0..200).map(call)).await;
    assert!(sent.is_sorted());
    assert!(sent[199] <= (SECOND * 39).mul_f64(1.1), "{:?}", sent[199]);

    let mut rng = StdRng::seed_from_u64(1);
    let mut arrived: Vec<_> =
        sent.iter().map(|&at| at + Duration::from_millis(rng.random_range(10..60))).collect();
    arrived.sort();
    assert!(arrived.windows(6).all(|six| six[5] - six[0] > SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_takes_nothing() {
    let (limiter, start) = (exact([Tier::per_minute(1)]), Instant::now());
    limiter.acquire("api").await;
    let impatient = |seconds| timeout(SECOND * seconds, limiter.acquire("api"));
    let (first, second, ()) =
        tokio::join!(biased; impatient(20), impatient(10), limiter.acquire("api"));
    assert!(first.is_err() && second.is_err());
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_turn_beyond_patience_is_known_at_once() {
    let (limiter, start) = (exact([Tier::per_second(2), Tier::per_hour(7)]), Instant::now());
    let call = async |patience| {
        let outcome = limiter.acquire_within("api", patience).await;
        (start.elapsed().as_secs(), outcome.err().map(|refusal| refusal.retry_after.as_secs()))
    };
    let patience = [0, 0, 9, 9, 1, 9, 9, 9, 9].map(|seconds| SECOND * seconds + SECOND / 2);
    let outcomes = join_all(patience.map(call)).await;
    let served = |at| (at, None);
    assert_eq!(outcomes[..4], [served(0), served(0), served(1), served(1)]);
    assert_eq!(outcomes[4], (0, Some(2)), "the third second is too late");
    assert_eq!(outcomes[5..8], [served(2), served(2), served(3)]);
    assert_eq!(outcomes[8], (0, Some(3600)), "the hour is spoken for");
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_back_those_already_waiting() {
    let (limiter, start) = (exact([Tier::per_second(1)]), Instant::now());
    limiter.acquire("api").await;
    let call = async |patience| {
        let served = limiter.acquire_within("api", SECOND * patience).await.is_ok();
        (start.elapsed().as_secs(), served)
    };
    let pause = async {
        sleep(SECOND / 2).await;
        limiter.pause("api", SECOND * 30).await;
    };
    let (outcomes, ()) = tokio::join!(join_all([60, 10, 60].map(call)), pause);
    assert_eq!(outcomes, [(30, true), (1, false), (31, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_costly_caller_is_not_overtaken_and_an_impossible_one_is_told() {
    let (limiter, start) = (exact([Tier::per_second(3)]), Instant::now());
    let call = async |cost| {
        let outcome = limiter.acquire_within(Request::new("api").cost(cost), Duration::MAX).await;
        outcome.map(|()| start.elapsed().as_secs()).map_err(|refusal| refusal.reason)
    };
    let outcomes = join_all([1, 3, 4, 1].map(call)).await;
    assert_eq!(outcomes, [Ok(0), Ok(1), Err(Reason::TooCostly), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn a_raised_limit_frees_a_waiting_caller_and_other_keys_never_wait() {
    let (limiter, start) = (exact([Tier::per_hour(1)]), Instant::now());
    limiter.acquire("api").await;
    tokio::join!(biased; limiter.acquire("api"), async {
        limiter.acquire("other").await;
        assert!(start.elapsed().is_zero());
        limiter.set_limits("api", [Tier::per_hour(2)]).unwrap();
    });
    assert_eq!(start.elapsed().as_secs(), 1);
}
