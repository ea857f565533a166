use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::{join, join_all};

use super::fixtures::*;
use crate::event::{Event, Order};
use crate::store::{Next, Queue};

super::cases!(Queue:
    waiting_events_run_one_at_a_time_in_order,
    a_late_event_waits_for_the_lease_and_is_stale,
    keys_of_other_tenants_and_sources_are_apart,
    a_failing_event_holds_up_only_its_key,
    an_event_that_steps_aside_lets_others_pass,
    an_expired_lease_keeps_its_place,
    racing_workers_never_hold_one_key_twice,
);

async fn waiting_events_run_one_at_a_time_in_order(queue: &impl Queue) {
    for (id, version) in [("d", 30), ("b", 20), ("c", 20), ("a", -10)] {
        put(queue, ordered(id, "k", version)).await;
    }
    let order = Some(Order { key: "k".into(), version: None });
    put(queue, Event { order, ..event("unversioned") }).await;
    for id in ["unversioned", "a", "b", "c", "d"] {
        let job = claim_only(queue, id).await;
        assert!(!job.stale);
        settle(queue, &job, success()).await;
    }
}

async fn a_late_event_waits_for_the_lease_and_is_stale(queue: &impl Queue) {
    run(queue, ordered("dead", "k", 9), death("no")).await;
    put(queue, ordered("active", "k", 2)).await;
    let active = claim_only(queue, "active").await;
    assert!(!active.stale, "only an event that succeeded makes others stale");
    put(queue, ordered("created", "k", 1)).await;
    assert_none_due(queue).await;
    settle(queue, &active, success()).await;
    let created = claim_only(queue, "created").await;
    assert!(created.stale);
    settle(queue, &created, success()).await;
    put(queue, ordered("created again", "k", 1)).await;
    assert!(claim_only(queue, "created again").await.stale);
}

async fn keys_of_other_tenants_and_sources_are_apart(queue: &impl Queue) {
    run(queue, ordered("newer", "k", 9), success()).await;
    put(queue, of_tenant("t", ordered("a", "k", 1))).await;
    put(queue, of_source("bank", ordered("b", "k", 1))).await;
    put(queue, ordered("c", "other", 1)).await;
    let stale: Vec<_> = claim_all(queue).await.iter().map(|job| job.stale).collect();
    assert_eq!(stale, [false; 3]);
}

async fn a_failing_event_holds_up_only_its_key(queue: &impl Queue) {
    put(queue, ordered("failing", "k", 2)).await;
    put(queue, ordered("behind", "k", 3)).await;
    settle(queue, &claim_only(queue, "failing").await, retry_in_an_hour()).await;
    run(queue, ordered("elsewhere", "other", 1), success()).await;
    run(queue, ordered("ahead", "k", 1), success()).await;
    assert_none_due(queue).await;
    queue.clock().advance(OVER_AN_HOUR);
    settle(queue, &claim_only(queue, "failing").await, death("no")).await;
    claim_only(queue, "behind").await;
}

async fn an_event_that_steps_aside_lets_others_pass(queue: &impl Queue) {
    put(queue, ordered("unknown", "k", 1)).await;
    put(queue, ordered("known", "k", 2)).await;
    let aside = Next::Wait { delay: HOUR / 2, step_aside: true, attempt: None };
    settle(queue, &claim_only(queue, "unknown").await, aside).await;
    let known = claim_only(queue, "known").await;
    queue.clock().advance(OVER_AN_HOUR / 2);
    assert_none_due(queue).await;
    settle(queue, &known, success()).await;
    assert!(claim_only(queue, "unknown").await.stale);
}

async fn an_expired_lease_keeps_its_place(queue: &impl Queue) {
    put(queue, ordered("second", "k", 2)).await;
    claim_only(queue, "second").await;
    put(queue, ordered("third", "k", 3)).await;
    put(queue, ordered("first", "k", 1)).await;
    queue.clock().advance(OVER_AN_HOUR);
    for (id, expiries) in [("first", 0), ("second", 1), ("third", 0)] {
        let job = claim_only(queue, id).await;
        assert_eq!(job.tally.expiries, expiries);
        settle(queue, &job, success()).await;
    }
}

async fn racing_workers_never_hold_one_key_twice(queue: &impl Queue) {
    const EVENTS: usize = 200;
    let (held, sent, done) = (Mutex::new(HashSet::new()), AtomicUsize::new(0), AtomicUsize::new(0));
    let send = async |sender: usize| {
        for n in (sender..EVENTS).step_by(4) {
            put(queue, ordered(&n.to_string(), &(n % 5).to_string(), (n * 37 % 50) as i64)).await;
            sent.fetch_add(1, SeqCst);
            tokio::task::yield_now().await;
        }
    };
    let work = async || loop {
        let all_sent = sent.load(SeqCst) == EVENTS;
        let jobs = queue.claim(&demand(&["shop"], 3)).await.unwrap();
        if jobs.is_empty() && all_sent {
            return;
        }
        let key = |event: &Event| event.order.clone().unwrap().key;
        for job in &jobs {
            assert!(held.lock().unwrap().insert(key(&job.event)), "one key was leased twice");
        }
        tokio::task::yield_now().await;
        for job in &jobs {
            held.lock().unwrap().remove(&key(&job.event));
            settle(queue, job, success()).await;
            done.fetch_add(1, SeqCst);
        }
    };
    join(join_all((0..4).map(&send)), join_all((0..4).map(|_| work()))).await;
    work().await;
    assert_eq!(done.load(SeqCst), EVENTS, "an event was left behind a key that nobody holds");
}
