//! What the cases are built from. Times are in hours, so that a slow machine cannot matter.

use std::time::{Duration, UNIX_EPOCH};

use crate::event::{Delivery, Event, Order};
use crate::store::{
    Admission, Attempt, Demand, Job, Next, Outcome, Queue, Quota, Serial, Settlement,
};

pub const HOUR: Duration = Duration::from_hours(1);
pub const LEASE: Duration = HOUR;
/// Takes the clock just past a lease or a wait of an hour.
pub const OVER_AN_HOUR: Duration = Duration::from_mins(61);

pub fn event(id: &str) -> Event {
    Event { id: Some(id.into()), ..Event::new("shop", Delivery::new(format!("body of {id}"))) }
}

pub fn ordered(id: &str, key: &str, version: i64) -> Event {
    Event { order: Some(Order { key: key.into(), version: Some(version) }), ..event(id) }
}

pub fn of_tenant(tenant: &str, event: Event) -> Event {
    Event { tenant: Some(tenant.into()), ..event }
}

pub fn of_source(source: &str, event: Event) -> Event {
    Event { source: source.into(), ..event }
}

pub async fn offer(queue: &impl Queue, event: Event) -> Admission {
    let admissions = queue.enqueue(vec![event]).await.unwrap();
    assert_eq!(admissions.len(), 1);
    admissions[0]
}

pub async fn put(queue: &impl Queue, event: Event) -> Serial {
    match offer(queue, event).await {
        Admission::Stored(serial) => serial,
        Admission::Duplicate => panic!("a new event was taken for a duplicate"),
    }
}

pub fn demand(sources: &[&str], events: usize) -> Demand {
    let quota = |source: &&str| Quota { source: (*source).into(), events, after_tenant: None };
    Demand { sources: sources.iter().map(quota).collect(), events, bytes: usize::MAX, lease: LEASE }
}

/// Everything that is due from `shop` and `bank`.
pub async fn claim_all(queue: &impl Queue) -> Vec<Job> {
    let mut jobs = Vec::new();
    loop {
        let more = queue.claim(&demand(&["shop", "bank"], 100)).await.unwrap();
        if more.is_empty() {
            return jobs;
        }
        jobs.extend(more);
    }
}

/// Claims everything that is due, which must be just this event.
pub async fn claim_only(queue: &impl Queue, id: &str) -> Job {
    let mut jobs = claim_all(queue).await;
    assert_eq!(ids(&jobs), [id]);
    jobs.remove(0)
}

pub async fn assert_none_due(queue: &impl Queue) {
    assert_eq!(ids(&claim_all(queue).await), [""; 0]);
}

pub fn ids(jobs: &[Job]) -> Vec<&str> {
    jobs.iter().map(|job| job.event.id.as_deref().unwrap_or_default()).collect()
}

pub fn attempt(outcome: Outcome, cause: Option<&str>) -> Attempt {
    Attempt {
        started_at: UNIX_EPOCH + Duration::from_micros(1_800_000_000_123_456),
        took: Duration::from_micros(1234),
        outcome,
        error: cause.map(|cause| format!("{cause}: détail")),
        cause: cause.map(Into::into),
        replay: None,
    }
}

pub fn success() -> Next {
    Next::End(attempt(Outcome::Succeeded, None))
}

pub fn death(cause: &str) -> Next {
    Next::End(attempt(Outcome::Refused, Some(cause)))
}

pub fn retry_in_an_hour() -> Next {
    let attempt = Some(attempt(Outcome::Failed, Some("down")));
    Next::Wait { delay: HOUR, step_aside: false, attempt }
}

pub async fn try_settle(queue: &impl Queue, job: &Job, next: Next) -> bool {
    let settlement = Settlement { lease: job.lease, tally: job.tally, next };
    queue.settle(vec![settlement]).await.unwrap() == [true]
}

pub async fn settle(queue: &impl Queue, job: &Job, next: Next) {
    assert!(try_settle(queue, job, next).await, "a live lease was refused");
}

/// Stores an event and takes it to its end.
pub async fn run(queue: &impl Queue, event: Event, end: Next) -> Serial {
    let id = event.id.clone().unwrap();
    let serial = put(queue, event).await;
    settle(queue, &claim_only(queue, &id).await, end).await;
    serial
}
