use std::sync::Arc;
use std::time::Duration;

use super::archive::found;
use super::fixtures::*;
use super::replay::start;
use crate::event::{Delivery, Event};
use crate::store::{
    Admission, ERASED, Filter, Next, Outcome, Rejections, Replay, Retention, Serial, Status, Store,
};

super::cases!(Store:
    a_paused_source_receives_and_is_not_claimed,
    rejections_are_counted_in_full_and_logged_in_part,
    discarded_events_are_replayed_only_by_name,
    erasure_takes_body_and_errors_and_leaves_the_id,
    a_batch_is_erased_once_no_other_event_needs_it,
    folding_counters_changes_no_total,
    the_retention_is_remembered,
);

/// Stores events that share one body.
pub(super) async fn batch(store: &impl Store, ids: &[&str]) -> Vec<Serial> {
    let delivery = Arc::new(Delivery::new("one body"));
    let events = ids.iter().map(|id| Event { delivery: delivery.clone(), ..event(id) });
    let admissions = store.enqueue(events.collect()).await.unwrap().into_iter();
    let stored =
        |admission| if let Admission::Stored(serial) = admission { Some(serial) } else { None };
    admissions.filter_map(stored).collect()
}

pub(super) async fn has_body(store: &impl Store, serial: Serial) -> bool {
    store.history(serial).await.unwrap().unwrap().event.is_some()
}

async fn a_paused_source_receives_and_is_not_claimed(store: &impl Store) {
    let paused =
        async || store.counts().await.unwrap().iter().map(|it| it.paused).collect::<Vec<_>>();
    for _twice in 0..2 {
        store.set_paused(&"shop".into(), true).await.unwrap();
    }
    assert_eq!(paused().await, [true]);
    put(store, event("held up")).await;
    put(store, of_source("bank", event("elsewhere"))).await;
    claim_only(store, "elsewhere").await;
    assert_eq!(paused().await, [false, true]);
    store.set_paused(&"shop".into(), false).await.unwrap();
    claim_only(store, "held up").await;
    assert_eq!(paused().await, [false, false]);
}

async fn rejections_are_counted_in_full_and_logged_in_part(store: &impl Store) {
    let now = crate::clock::start_of_minute(store.clock().now());
    let forged = |minutes_ago| Rejections {
        source: Some("shop".into()),
        code: "mismatch".into(),
        cause: "no signature matches".into(),
        requests: 3,
        last_at: now - Duration::from_mins(minutes_ago),
    };
    let astray = Rejections { source: None, last_at: now + Duration::from_secs(1), ..forged(0) };
    let flood: Vec<_> = (0..1100).map(forged).collect();
    store.note_rejections(&flood).await.unwrap();
    store.note_rejections(&[forged(0), astray.clone()]).await.unwrap();

    let log = store.rejections(5000).await.unwrap();
    assert_eq!(log[..3], [astray, Rejections { requests: 6, ..forged(0) }, forged(1)]);
    assert_eq!(log.len(), Rejections::KEPT);
    let counts = store.counts().await.unwrap();
    assert_eq!((counts.len(), counts[0].rejected, counts[0].last_delivery), (1, 3303, None));
    assert_eq!(store.activity(now).await.unwrap()[0].1.rejected, 9);
}

async fn discarded_events_are_replayed_only_by_name(store: &impl Store) {
    let serials = [
        run(store, event("dead"), death("no")).await,
        run(store, event("unhandled"), Next::End(attempt(Outcome::Unhandled, None))).await,
        run(store, event("succeeded"), success()).await,
        put(store, of_source("idle", event("waiting"))).await,
    ];
    assert_eq!(store.discard(&serials, "test data").await.unwrap(), 2);
    assert_eq!(store.discard(&serials, "again").await.unwrap(), 0);
    let discarded = || Filter::all().status(Status::Discarded);
    assert_eq!(store.dead_groups(&Filter::all(), 10).await.unwrap(), []);
    let attempts = store.history(serials[0]).await.unwrap().unwrap().attempts;
    assert_eq!((attempts.len(), attempts[1].error.as_deref()), (2, Some("test data")));

    start(store, Replay::new(Filter::all())).await;
    claim_only(store, "succeeded").await;
    store.cancel_replay(start(store, Replay::new(discarded())).await).await.unwrap();
    start(store, Replay::new(discarded().ids(["none"]))).await;
    assert_eq!(found(store, discarded()).await, ["unhandled", "dead"]);
    start(store, Replay::new(discarded().ids(["dead"]))).await;
    settle(store, &claim_only(store, "dead").await, success()).await;
}

async fn erasure_takes_body_and_errors_and_leaves_the_id(store: &impl Store) {
    let dead = run(store, event("dead"), death("Ada's card")).await;
    let other = run(store, event("other"), death("Bob's card")).await;
    let replayed = run(store, event("replayed"), success()).await;
    start(store, Replay::new(Filter::all().serials([replayed]))).await;
    let waiting = put(store, event("waiting")).await;
    store.erase(&[dead, replayed, waiting]).await.unwrap();

    let history = store.history(dead).await.unwrap().unwrap();
    assert_eq!((history.record.status, history.event), (Status::Dead, None));
    let texts = (history.attempts[0].error.as_deref(), history.attempts[0].cause.as_deref());
    assert_eq!(texts, (Some(ERASED), Some(ERASED)));
    assert_eq!(offer(store, event("dead")).await, Admission::Duplicate);
    assert!(has_body(store, other).await);
    let census = store.census(&Filter::all().status(Status::Dead), 10).await.unwrap();
    assert_eq!((census[0].events, census[0].without_body), (2, 1));

    start(store, Replay::new(Filter::all().serials([dead]))).await;
    let jobs = claim_all(store).await;
    assert_eq!(ids(&jobs), ["waiting", "replayed"]);
    assert_eq!(jobs[1].event.payload(), "body of replayed");
}

async fn a_batch_is_erased_once_no_other_event_needs_it(store: &impl Store) {
    let serials = batch(store, &["fine", "dead", "dead too"]).await;
    for job in claim_all(store).await {
        let end = if job.lease.serial == serials[0] { success() } else { death("no") };
        settle(store, &job, end).await;
    }
    store.erase(&serials[..2]).await.unwrap();
    assert!(has_body(store, serials[2]).await);
    store.erase(&serials[2..]).await.unwrap();
    for serial in serials {
        assert!(!has_body(store, serial).await);
    }
}

async fn folding_counters_changes_no_total(store: &impl Store) {
    for (id, wait) in [("a", HOUR / 30), ("b", HOUR * 24 * 40), ("c", HOUR / 30), ("d", HOUR * 72)]
    {
        run(store, event(id), success()).await;
        store.clock().advance(wait);
    }
    let before = store.counts().await.unwrap();
    for _twice in 0..2 {
        store.fold_counters().await.unwrap();
        assert_eq!(store.counts().await.unwrap(), before);
    }
    let week = store.activity(store.clock().now() - HOUR * 24 * 7).await.unwrap();
    assert_eq!(week.iter().map(|(_, minute)| minute.succeeded).sum::<u64>(), 2);
}

async fn the_retention_is_remembered(store: &impl Store) {
    assert_eq!(store.horizon().await.unwrap().retention, None);
    for retention in [Retention::FOREVER, Retention::days(1, 7)] {
        store.set_retention(retention).await.unwrap();
        assert_eq!(store.horizon().await.unwrap().retention, Some(retention));
    }
}
