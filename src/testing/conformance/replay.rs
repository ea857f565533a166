use std::collections::HashSet;
use std::num::NonZeroU32;

use futures_util::future::join_all;

use super::archive::found;
use super::fixtures::*;
use crate::store::{
    Archive, Attempt, Filter, Job, Next, Outcome, Queue, Replay, ReplayId, Rerun, Settlement,
    Status, Tally,
};

super::cases!(Queue + Archive:
    ended_events_run_again_with_a_fresh_tally,
    live_events_go_before_replayed_ones,
    a_replayed_range_does_not_make_its_own_events_stale,
    a_paced_replay_keeps_the_providers_order,
    a_live_event_is_stale_even_while_the_newer_one_is_replayed,
    a_paced_replay_is_spread_over_time,
    a_large_replay_advanced_by_many_runs_each_event_once,
    replays_are_listed_with_their_failures,
);

pub(super) async fn advance(archive: &impl Archive) {
    while archive.advance_replays().await.unwrap() {}
}

pub(super) async fn start(archive: &impl Archive, replay: Replay) -> ReplayId {
    let id = archive.create_replay(&replay).await.unwrap();
    advance(archive).await;
    id
}

pub(super) async fn succeed_all(queue: &impl Queue, jobs: &[Job]) {
    let succeed = |job: &Job| Settlement { lease: job.lease, tally: job.tally, next: success() };
    assert!(!queue.settle(jobs.iter().map(succeed).collect()).await.unwrap().contains(&false));
}

async fn ended_events_run_again_with_a_fresh_tally(store: &(impl Queue + Archive)) {
    let serial = put(store, event("dead")).await;
    let mut job = claim_only(store, "dead").await;
    job.tally.failures = 9;
    settle(store, &job, death("no")).await;
    run(store, of_source("bank", event("elsewhere")), death("no")).await;
    put(store, event("running")).await;
    claim_only(store, "running").await;

    let replay = Replay::new(Filter::all().source("shop")).redo("ledger").by("me").reason("bug");
    let id = start(store, replay.clone()).await;
    let progress = store.replay_progress(id).await.unwrap().unwrap();
    assert_eq!((progress.selecting, progress.selected, progress.remaining), (false, 1, 1));
    assert_eq!(progress.replay, replay);
    assert_eq!(found(store, Filter::all().status(Status::Dead)).await, ["elsewhere"]);
    let second = start(store, replay).await;
    assert!(second > id && id.0 > 0);
    assert_eq!(store.replay_progress(second).await.unwrap().unwrap().selected, 0);

    let again = claim_only(store, "dead").await;
    assert_eq!((&again.event, again.received_at), (&job.event, job.received_at));
    assert_eq!(again.tally, Tally::default());
    assert_eq!(again.rerun, Some(Rerun { id, redo: ["ledger".into()].into() }));
    settle(store, &again, success()).await;
    let history = store.history(serial).await.unwrap().unwrap();
    assert_eq!((history.record.status, history.attempts.len()), (Status::Succeeded, 2));
    assert_eq!(store.replay_progress(id).await.unwrap().unwrap().remaining, 0);
    assert_eq!(store.replay_progress(ReplayId(second.0 + 1)).await.unwrap(), None);
}

async fn live_events_go_before_replayed_ones(store: &(impl Queue + Archive)) {
    run(store, event("old"), success()).await;
    start(store, Replay::new(Filter::all())).await;
    put(store, event("live")).await;
    assert_eq!(ids(&store.claim(&demand(&["shop"], 1)).await.unwrap()), ["live"]);
}

async fn a_replayed_range_does_not_make_its_own_events_stale(store: &(impl Queue + Archive)) {
    for (id, version) in [("v2", 2), ("v1", 1), ("v3", 3)] {
        run(store, ordered(id, "k", version), success()).await;
    }
    for (range, stale) in [(&["v1", "v2", "v3"][..], false), (&["v1", "v2"], true)] {
        start(store, Replay::new(Filter::all().ids(range.iter().copied()))).await;
        for id in range {
            let job = claim_only(store, id).await;
            assert_eq!(job.stale, stale, "{id} of {range:?}");
            settle(store, &job, success()).await;
        }
    }
}

async fn a_paced_replay_keeps_the_providers_order(store: &(impl Queue + Archive)) {
    for (id, version) in [("v3", 3), ("v1", 1), ("v2", 2)] {
        run(store, ordered(id, "k", version), success()).await;
    }
    start(store, Replay::new(Filter::all()).per_second(NonZeroU32::MIN)).await;
    for id in ["v1", "v2", "v3"] {
        let job = claim_only(store, id).await;
        assert!(!job.stale, "{id}");
        settle(store, &job, success()).await;
    }
}

async fn a_live_event_is_stale_even_while_the_newer_one_is_replayed(
    store: &(impl Queue + Archive),
) {
    run(store, ordered("active", "k", 2), success()).await;
    start(store, Replay::new(Filter::all())).await;
    put(store, ordered("created", "k", 1)).await;
    assert!(claim_only(store, "created").await.stale);
}

async fn a_paced_replay_is_spread_over_time(store: &(impl Queue + Archive)) {
    join_all((0..100).map(|id| put(store, event(&id.to_string())))).await;
    succeed_all(store, &claim_all(store).await).await;
    let started = store.clock().now();
    start(store, Replay::new(Filter::all()).per_second(NonZeroU32::new(2).unwrap())).await;
    let mut run = 0;
    for _half_seconds in 0..120 {
        run += claim_all(store).await.len();
        let elapsed = store.clock().now().duration_since(started).unwrap();
        assert!(run as f64 <= 2.0 * elapsed.as_secs_f64() + 1.0, "{run} after {elapsed:?}");
        store.clock().advance(HOUR / 7200);
        advance(store).await;
    }
    assert_eq!(run, 100);
}

async fn a_large_replay_advanced_by_many_runs_each_event_once(store: &(impl Queue + Archive)) {
    const EVENTS: usize = 1100;
    join_all((0..EVENTS).map(|id| put(store, event(&id.to_string())))).await;
    succeed_all(store, &claim_all(store).await).await;
    let id = store.create_replay(&Replay::new(Filter::all())).await.unwrap();
    run(store, event("after the replay was made"), success()).await;
    let mut seen = HashSet::new();
    loop {
        join_all((0..3).map(|_| advance(store))).await;
        let jobs = claim_all(store).await;
        if jobs.is_empty() {
            break;
        }
        assert!(jobs.iter().all(|job| seen.insert(job.lease.serial)), "an event ran twice");
        succeed_all(store, &jobs).await;
    }
    let progress = store.replay_progress(id).await.unwrap().unwrap();
    assert_eq!((seen.len(), progress.selected, progress.remaining), (EVENTS, EVENTS as u64, 0));
}

async fn replays_are_listed_with_their_failures(store: &(impl Queue + Archive)) {
    run(store, event("a"), success()).await;
    let first = start(store, Replay::new(Filter::all())).await;
    let failure = Attempt { replay: Some(first), ..attempt(Outcome::Refused, Some("no")) };
    settle(store, &claim_only(store, "a").await, Next::End(failure)).await;
    let second = start(store, Replay::new(Filter::all().source("bank"))).await;
    let listed = async |newest, limit| {
        let replays = store.replays(newest, limit).await.unwrap();
        replays.iter().map(|it| (it.id, it.ended(), it.failed)).collect::<Vec<_>>()
    };
    assert_eq!(listed(None, 10).await, [(second, 0, 0), (first, 1, 1)]);
    assert_eq!(listed(None, 1).await, [(second, 0, 0)]);
    assert_eq!(listed(Some(first), 10).await, [(first, 1, 1)]);
}
