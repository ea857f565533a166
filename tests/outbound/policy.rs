//! Waits, deadlines and the budget, in virtual time.

use std::future::{pending, ready};
use std::time::Duration;

use oncebox::outbound::Policy;
use oncebox::{Class, Failure};
use tokio::time::Instant;

use crate::support::{HOUR, MS, quick};

const SECOND: Duration = Duration::from_secs(1);

/// The waits between tries that all fail this way, and the class at the end.
async fn waits(policy: &Policy, class: Class) -> (Vec<Duration>, Option<Class>) {
    let mut times = Vec::new();
    let result = policy.retry(|| {
        times.push(Instant::now());
        ready(Err::<(), _>(Failure::new(class, "no")))
    });
    let class = result.await.unwrap_err().class();
    (times.windows(2).map(|pair| pair[1] - pair[0]).collect(), class)
}

#[tokio::test(start_paused = true)]
async fn by_default_there_are_five_retries_after_doubling_waits() {
    let (waits, class) = waits(&Policy::default(), Class::Retry).await;
    assert_eq!(waits.iter().map(Duration::as_secs).collect::<Vec<_>>(), [1, 2, 4, 8, 16]);
    assert!(waits.iter().all(|wait| wait.subsec_millis() <= 501));
    assert!(waits.iter().any(|wait| wait.subsec_millis() > 1));
    assert_eq!(class, Some(Class::Retry));
}

#[tokio::test(start_paused = true)]
async fn a_short_retry_after_is_a_minimum_and_anything_final_comes_back_at_once() {
    let (short, _) = waits(&quick(), Class::Later(7 * SECOND)).await;
    assert_eq!(short.iter().map(Duration::as_secs).collect::<Vec<_>>(), [7; 5]);
    for class in [Class::Later(HOUR), Class::Later(Duration::MAX), Class::Never, Class::Unknown] {
        assert_eq!(waits(&quick(), class).await, (vec![], Some(class)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_bounds_tries_and_waits() {
    for deadline in [SECOND, 45 * SECOND, 120 * SECOND] {
        let (policy, started) = (Policy::default().deadline(deadline), Instant::now());
        let error = policy.retry(pending::<Result<(), Failure>>).await.unwrap_err();
        assert!(error.to_string().starts_with("no answer within"), "{error}");
        assert!(started.elapsed() <= deadline + MS);
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_stops_a_storm_and_successes_restore_it() {
    let policy = quick().budget(12);
    let retries = async || waits(&policy.clone(), Class::Retry).await.0.len();
    assert_eq!([retries().await, retries().await, retries().await, retries().await], [5, 5, 2, 0]);
    for _ in 0..10 {
        policy.retry(|| ready(Ok::<_, Failure>(()))).await.unwrap();
    }
    assert_eq!(retries().await, 2);
    assert_eq!(waits(&policy.clone().without_budget(), Class::Retry).await.0.len(), 5);
}
