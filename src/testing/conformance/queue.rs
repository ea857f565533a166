use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{HeaderName, HeaderValue};

use super::fixtures::*;
use crate::event::{Authenticated, Delivery, Event, Label};
use crate::store::{Admission, Demand, Next, Queue, Settlement, Tally};

super::cases!(Queue:
    an_event_comes_back_as_it_went_in,
    an_id_is_stored_once_for_each_source_and_tenant,
    an_id_stops_deduplicating_when_told,
    a_batch_is_deduplicated_item_by_item,
    racing_copies_make_one_event,
    racing_overlapping_batches_store_each_event_once,
    racing_claims_lease_each_event_once,
    a_claim_keeps_to_its_sources_and_quotas,
    a_lease_runs_out_and_is_fenced,
    an_extended_lease_lives_on,
    a_wait_is_kept_and_the_tally_with_it,
    a_held_lease_stores_its_tally,
    a_dropped_enqueue_happens_whole_or_not_at_all,
);

async fn an_event_comes_back_as_it_went_in(queue: &impl Queue) {
    let header = (HeaderName::from_static("x-odd"), HeaderValue::from_bytes(b"a:\xff").unwrap());
    let delivery = Delivery {
        headers: [(&header.0, &header.1)].into_iter().collect(),
        query: Some("data.id=7".into()),
        body: (0..=255).collect(),
        authenticated: Authenticated { body: true, id: false, kind: true, tenant: false },
    };
    let odd = Event {
        id: Some(Label::new(b"\0\xff")),
        kind: Some("it's \"é\"; --".into()),
        dedup_for: Some(HOUR),
        delivery: Arc::new(delivery),
        span: Some(3..9),
        ..of_tenant("?1 $1 %", ordered("", "k", i64::MIN))
    };
    let bare = Event::new("shop", Delivery::new(""));
    for sent in [odd, bare] {
        let serial = put(queue, sent.clone()).await;
        let jobs = claim_all(queue).await;
        let [job] = &jobs[..] else { panic!("expected one job, got {jobs:?}") };
        assert_eq!((&job.event, job.lease.serial), (&sent, serial));
        assert_eq!((job.tally, job.stale, &job.rerun), (Tally::default(), false, &None));
        let now = queue.clock().now();
        assert!(now - HOUR < job.received_at && job.received_at < now + HOUR);
    }
}

async fn an_id_is_stored_once_for_each_source_and_tenant(queue: &impl Queue) {
    let first = run(queue, event("a"), success()).await;
    queue.clock().advance(HOUR * 24 * 60);
    assert_eq!(offer(queue, event("a")).await, Admission::Duplicate);
    for other in [event("A"), of_source("bank", event("a")), of_tenant("t", event("a"))] {
        assert!(put(queue, other.clone()).await > first);
        assert_eq!(offer(queue, other).await, Admission::Duplicate);
    }
    for _ in 0..2 {
        put(queue, Event { id: None, ..event("no id") }).await;
    }
    assert_eq!(claim_all(queue).await.len(), 5);
}

async fn an_id_stops_deduplicating_when_told(queue: &impl Queue) {
    let brief = Event { dedup_for: Some(HOUR), ..event("a") };
    for _ in 0..3 {
        let copies = join_all((0..8).map(|_| offer(queue, brief.clone()))).await;
        assert_eq!(copies.iter().filter(|&&copy| copy != Admission::Duplicate).count(), 1);
        queue.clock().advance(OVER_AN_HOUR);
    }
    assert_eq!(claim_all(queue).await.len(), 3);
}

fn batch(ids: impl IntoIterator<Item = usize>) -> Vec<Event> {
    let delivery = Arc::new(Delivery::new("0123456789".repeat(10)));
    let item = |id: usize| Event {
        delivery: delivery.clone(),
        span: Some(id..id + 1),
        ..event(&id.to_string())
    };
    ids.into_iter().map(item).collect()
}

async fn a_batch_is_deduplicated_item_by_item(queue: &impl Queue) {
    assert_eq!(queue.enqueue(Vec::new()).await.unwrap(), []);
    queue.enqueue(batch([1])).await.unwrap();
    let admissions = queue.enqueue(batch([1, 3, 2, 3])).await.unwrap();
    let new: Vec<_> = admissions.iter().map(|&one| one != Admission::Duplicate).collect();
    assert_eq!(new, [false, true, true, false]);
    let payloads: Vec<_> = claim_all(queue).await.iter().map(|job| job.event.payload()).collect();
    assert_eq!(payloads, ["1", "3", "2"], "a batch keeps its order");
}

async fn racing_copies_make_one_event(queue: &impl Queue) {
    let copies = join_all((0..100).map(|_| offer(queue, event("a")))).await;
    assert_eq!(copies.iter().filter(|&&copy| copy == Admission::Duplicate).count(), 99);
    claim_only(queue, "a").await;
}

async fn racing_overlapping_batches_store_each_event_once(queue: &impl Queue) {
    let rotated =
        |start: usize| queue.enqueue(batch((0..50).map(move |i| (start * 7 + i * 49) % 100)));
    let admissions = join_all((0..40).map(rotated)).await.into_iter().flat_map(Result::unwrap);
    assert_eq!(admissions.filter(|&one| one != Admission::Duplicate).count(), 100);
    assert_eq!(claim_all(queue).await.len(), 100);
}

async fn racing_claims_lease_each_event_once(queue: &impl Queue) {
    join_all((0..500).map(|id| put(queue, event(&id.to_string())))).await;
    for _round_after_expiry in 0..2 {
        let mut jobs = join_all((0..8).map(|_| claim_all(queue))).await.concat();
        jobs.extend(claim_all(queue).await);
        assert_eq!(jobs.len(), 500);
        assert_eq!(ids(&jobs).into_iter().collect::<HashSet<_>>().len(), 500);
        queue.clock().advance(OVER_AN_HOUR);
    }
}

async fn a_claim_keeps_to_its_sources_and_quotas(queue: &impl Queue) {
    put(queue, of_source("bank", event("other"))).await;
    for id in ["a", "b", "c", "d", "e", "f", "g"] {
        put(queue, event(id)).await;
    }
    let claim = async |demand| queue.claim(&demand).await.unwrap();
    let roomy = demand(&["shop"], 100);
    assert_eq!(ids(&claim(Demand { events: 2, ..roomy.clone() }).await), ["a", "b"]);
    assert_eq!(ids(&claim(Demand { events: 100, ..demand(&["shop"], 1) }).await), ["c"]);
    assert_eq!(ids(&claim(Demand { bytes: 1, ..roomy.clone() }).await), ["d"]);
    let over_one_body = "body of e".len() + 1;
    assert_eq!(ids(&claim(Demand { bytes: over_one_body, ..roomy.clone() }).await), ["e", "f"]);
    assert_eq!(ids(&claim(roomy).await), ["g"]);
    assert!(claim(demand(&[], 100)).await.is_empty());
    claim_only(queue, "other").await;
}

async fn a_lease_runs_out_and_is_fenced(queue: &impl Queue) {
    put(queue, event("a")).await;
    let first = claim_only(queue, "a").await;
    assert_none_due(queue).await;
    queue.clock().advance(OVER_AN_HOUR);
    assert!(!try_settle(queue, &first, success()).await, "a lease that ran out settled");
    assert_eq!(queue.extend(vec![first.lease], LEASE).await.unwrap(), [false]);

    let second = claim_only(queue, "a").await;
    assert_eq!(second.tally, Tally { expiries: 1, ..Tally::default() });
    assert_eq!(queue.extend(vec![first.lease, second.lease], LEASE).await.unwrap(), [false, true]);
    let both = [first.lease, second.lease];
    let both = both.map(|lease| Settlement { lease, tally: Tally::default(), next: success() });
    assert_eq!(queue.settle(both.into()).await.unwrap(), [false, true]);
    assert!(!try_settle(queue, &second, Next::HAND_BACK).await, "a lease settled twice");
    queue.clock().advance(OVER_AN_HOUR);
    assert_none_due(queue).await;
}

async fn an_extended_lease_lives_on(queue: &impl Queue) {
    put(queue, event("a")).await;
    let job = claim_only(queue, "a").await;
    for _ in 0..3 {
        queue.clock().advance(HOUR / 2);
        assert_eq!(queue.extend(vec![job.lease], LEASE).await.unwrap(), [true]);
        assert_none_due(queue).await;
    }
    settle(queue, &job, success()).await;
}

const TALLY: Tally = Tally {
    failures: 3,
    expiries: 2,
    lone_runs: 1,
    deferred: Duration::from_secs(7),
    passed_on: Duration::from_secs(5),
};

async fn a_wait_is_kept_and_the_tally_with_it(queue: &impl Queue) {
    put(queue, event("a")).await;
    let mut job = claim_only(queue, "a").await;
    job.tally = TALLY;
    settle(queue, &job, retry_in_an_hour()).await;
    assert_eq!(queue.extend(vec![job.lease], LEASE).await.unwrap(), [false]);
    queue.clock().advance(HOUR / 2);
    assert_none_due(queue).await;
    queue.clock().advance(OVER_AN_HOUR / 2);
    let job = claim_only(queue, "a").await;
    assert_eq!(job.tally, TALLY);
    settle(queue, &job, Next::HAND_BACK).await;
    assert_eq!(claim_only(queue, "a").await.tally, TALLY);
}

async fn a_held_lease_stores_its_tally(queue: &impl Queue) {
    put(queue, event("a")).await;
    let mut job = claim_only(queue, "a").await;
    job.tally = TALLY;
    settle(queue, &job, Next::Hold).await;
    assert_none_due(queue).await;
    assert_eq!(queue.extend(vec![job.lease], LEASE).await.unwrap(), [true]);
    queue.clock().advance(OVER_AN_HOUR);
    assert_eq!(claim_only(queue, "a").await.tally, Tally { expiries: 3, ..TALLY });
}

async fn a_dropped_enqueue_happens_whole_or_not_at_all(queue: &impl Queue) {
    for first in (0..40).step_by(2) {
        let _ = queue.enqueue(batch([first, first + 1])).now_or_never();
        let again = queue.enqueue(batch([first, first + 1])).await.unwrap();
        assert_eq!(again[0] == Admission::Duplicate, again[1] == Admission::Duplicate);
    }
    assert_eq!(claim_all(queue).await.len(), 40);
}
