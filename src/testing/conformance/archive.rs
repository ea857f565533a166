use std::collections::BTreeSet;
use std::time::Duration;

use super::fixtures::*;
use crate::event::Event;
use crate::store::{
    Activity, Archive, Census, Counts, Filter, Next, Outcome, Presence, Queue, Replay, Serial,
    Status,
};

super::cases!(Queue + Archive:
    every_attempt_is_kept,
    filters_select_and_page,
    counts_follow_every_event_and_duplicate,
    activity_is_told_by_the_minute,
    a_census_counts_the_newest_by_type_and_status,
    dead_letters_group_by_source_type_and_cause,
    workers_are_listed_while_they_announce_themselves,
);

pub(super) async fn found(archive: &impl Archive, filter: Filter) -> Vec<String> {
    let records = archive.find(&filter, 1000).await.unwrap();
    records.iter().map(|record| record.id.as_ref().unwrap().to_string()).collect()
}

fn of_kind(kind: &str, event: Event) -> Event {
    Event { kind: Some(kind.into()), ..event }
}

async fn every_attempt_is_kept(store: &(impl Queue + Archive)) {
    let sent = of_kind("paid", of_tenant("t", event("a")));
    let serial = put(store, sent.clone()).await;
    let status = async || store.history(serial).await.unwrap().unwrap().record.status;
    assert_eq!(status().await, Status::Waiting);
    let job = claim_only(store, "a").await;
    assert_eq!(status().await, Status::Running);
    settle(store, &job, retry_in_an_hour()).await;
    assert_eq!(status().await, Status::Waiting);
    store.clock().advance(OVER_AN_HOUR);
    settle(store, &claim_only(store, "a").await, Next::HAND_BACK).await;
    settle(store, &claim_only(store, "a").await, success()).await;

    let history = store.history(serial).await.unwrap().unwrap();
    let record = &history.record;
    assert_eq!((record.status, record.received_at), (Status::Succeeded, job.received_at));
    assert_eq!((&record.tenant, &record.id, &record.kind), (&sent.tenant, &sent.id, &sent.kind));
    assert_eq!(history.event, Some(sent));
    let expected = [attempt(Outcome::Failed, Some("down")), attempt(Outcome::Succeeded, None)];
    assert_eq!(history.attempts, expected);
    assert!(store.history(Serial(serial.0 + 1000)).await.unwrap().is_none());
}

/// One event in each status; those that have not ended come two hours after the rest.
async fn one_of_each(store: &(impl Queue + Archive)) -> Serial {
    run(store, of_kind("paid", event("succeeded")), success()).await;
    run(store, of_tenant("t", event("dead")), death("no")).await;
    run(store, event("ignored"), Next::End(attempt(Outcome::Ignored, None))).await;
    let unhandled = of_source("bank", event("unhandled"));
    let unhandled = run(store, unhandled, Next::End(attempt(Outcome::Unhandled, None))).await;
    store.clock().advance(HOUR * 2);
    put(store, of_kind("paid", event("running"))).await;
    claim_only(store, "running").await;
    put(store, event("waiting")).await;
    unhandled
}

async fn filters_select_and_page(store: &(impl Queue + Archive)) {
    let unhandled = one_of_each(store).await;
    let all = Filter::all;
    for status in found(store, all()).await {
        assert_eq!(found(store, all().status(status.parse().unwrap())).await, [status]);
    }
    let between = store.clock().now() - HOUR;
    assert_eq!(found(store, all().since(between)).await, ["waiting", "running"]);
    assert_eq!(found(store, all().until(between).kind("paid")).await, ["succeeded"]);
    assert_eq!(found(store, all().source("bank")).await, ["unhandled"]);
    assert_eq!(found(store, all().tenant("t")).await, ["dead"]);
    assert_eq!(found(store, all().ids(["dead", "waiting", "x'"])).await, ["waiting", "dead"]);
    assert_eq!(found(store, all().ids([""; 0])).await, [""; 0]);
    assert_eq!(found(store, all().serials([unhandled])).await, ["unhandled"]);
    assert_eq!(found(store, all().before(unhandled)).await, ["ignored", "dead", "succeeded"]);
    assert_eq!(store.find(&all(), 2).await.unwrap().len(), 2);
}

async fn counts_follow_every_event_and_duplicate(store: &(impl Queue + Archive)) {
    assert_eq!(store.counts().await.unwrap(), []);
    one_of_each(store).await;
    for id in ["succeeded", "waiting", "waiting"] {
        offer(store, event(id)).await;
    }
    let counts = store.counts().await.unwrap();
    let figures = |c: &Counts| {
        let figures =
            [c.received, c.duplicates, c.succeeded, c.waiting, c.running, c.dead, c.unhandled];
        (c.source.to_string(), figures)
    };
    let expected = [("bank".into(), [1, 0, 0, 0, 0, 0, 1]), ("shop".into(), [5, 3, 1, 1, 1, 1, 0])];
    assert_eq!(counts.iter().map(figures).collect::<Vec<_>>(), expected);

    let running = store.find(&Filter::all().ids(["running"]), 1).await.unwrap()[0].received_at;
    assert_eq!((counts[0].oldest_waiting, counts[1].oldest_waiting), (None, Some(running)));
    assert!(counts[0].last_delivery < Some(running - HOUR));
    assert!(counts[1].last_delivery >= Some(running));
    // What is replayed is old, but has not been kept waiting.
    super::replay::start(store, Replay::new(Filter::all())).await;
    let counts = store.counts().await.unwrap();
    assert_eq!((counts[1].waiting, counts[1].oldest_waiting), (4, Some(running)));
}

async fn activity_is_told_by_the_minute(store: &(impl Queue + Archive)) {
    one_of_each(store).await;
    let since = async |ago| {
        let minutes = store.activity(store.clock().now() - ago).await.unwrap();
        assert!(minutes.is_sorted_by_key(|(start, _)| start));
        let sum = |of: fn(&Activity) -> u64| minutes.iter().map(|(_, it)| of(it)).sum::<u64>();
        [sum(|it| it.received), sum(|it| it.succeeded), sum(|it| it.dead), sum(|it| it.unhandled)]
    };
    assert_eq!(since(HOUR * 3).await, [6, 1, 1, 1]);
    assert_eq!(since(HOUR).await, [2, 0, 0, 0]);
}

async fn a_census_counts_the_newest_by_type_and_status(store: &(impl Queue + Archive)) {
    run(store, of_kind("paid", event("a")), success()).await;
    run(store, of_kind("paid", event("b")), success()).await;
    run(store, event("c"), death("no")).await;
    put(store, of_kind("paid", event("d"))).await;
    let census = async |filter, limit| {
        let groups = store.census(&filter, limit).await.unwrap();
        let line = |it: &Census| format!("{:?} {} {}", it.kind.as_deref(), it.status, it.events);
        groups.iter().map(line).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    let (paid, waiting) = (r#"Some("paid") succeeded 2"#, r#"Some("paid") waiting 1"#);
    assert_eq!(census(Filter::all().kind("paid"), usize::MAX).await, [paid, waiting]);
    assert_eq!(census(Filter::all(), 2).await, ["None dead 1", waiting]);
}

async fn dead_letters_group_by_source_type_and_cause(store: &(impl Queue + Archive)) {
    run(store, event("fine"), success()).await;
    run(store, of_kind("paid", event("a")), death("no #")).await;
    let newest = run(store, of_kind("paid", event("b")), death("no #")).await;
    run(store, of_kind("paid", event("other cause")), death("never")).await;
    run(store, event("no type"), death("no #")).await;
    run(store, of_source("bank", event("other source")), death("no #")).await;

    let groups = store.dead_groups(&Filter::all(), 10).await.unwrap();
    assert_eq!((groups[0].count, groups[0].newest, &*groups[0].cause), (2, newest, "no #"));
    let mut members = Vec::new();
    for group in &groups {
        members.push(found(store, group.filter()).await.join(", "));
    }
    assert_eq!(members, ["b, a", "other source", "no type", "other cause"]);
    assert_eq!(store.dead_groups(&Filter::all().source("shop"), 1).await.unwrap(), groups[..1]);
}

async fn workers_are_listed_while_they_announce_themselves(store: &(impl Queue + Archive)) {
    let old = Presence {
        id: 9,
        sources: vec!["shop".into()],
        routes: vec![("shop".into(), "paid".into())],
    };
    let new = Presence { id: -1, sources: Vec::new(), routes: vec![("shop".into(), "*".into())] };
    for worker in [&old, &new, &old] {
        store.announce(worker, HOUR).await.unwrap();
        store.clock().advance(HOUR / 10);
    }
    assert_eq!(store.workers().await.unwrap(), [old.clone(), new.clone()]);
    store.announce(&old, Duration::ZERO).await.unwrap();
    assert_eq!(store.workers().await.unwrap(), [new]);
    store.clock().advance(HOUR);
    assert_eq!(store.workers().await.unwrap(), []);
}
