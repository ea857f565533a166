use futures_util::future::join_all;

use super::archive::found;
use super::fixtures::*;
use super::replay::{advance, start, succeed_all};
use crate::store::{Archive, Filter, Next, Outcome, Queue, Replay, ReplayId, ReplayProgress};

super::cases!(Queue + Archive:
    unstarted_events_get_their_earlier_status_back,
    started_events_run_to_their_end,
    a_cancelled_replay_strands_no_ordering_key,
    a_large_replay_is_cancelled_at_any_stage,
);

async fn cancel(archive: &impl Archive, id: ReplayId) -> ReplayProgress {
    archive.cancel_replay(id).await.unwrap();
    join_all((0..2).map(|_| advance(archive))).await;
    archive.replay_progress(id).await.unwrap().unwrap()
}

async fn unstarted_events_get_their_earlier_status_back(store: &(impl Queue + Archive)) {
    run(store, event("succeeded"), success()).await;
    run(store, event("dead"), death("no")).await;
    run(store, event("ignored"), Next::End(attempt(Outcome::Ignored, None))).await;
    run(store, event("unhandled"), Next::End(attempt(Outcome::Unhandled, None))).await;
    let groups = store.dead_groups(&Filter::all(), 10).await.unwrap();
    let id = start(store, Replay::new(Filter::all())).await;

    let progress = cancel(store, id).await;
    assert_eq!((progress.stage(), progress.restored, progress.ended()), ("cancelled", 4, 0));
    assert_none_due(store).await;
    for status in found(store, Filter::all()).await {
        assert_eq!(found(store, Filter::all().status(status.parse().unwrap())).await, [status]);
    }
    assert_eq!(store.dead_groups(&Filter::all(), 10).await.unwrap(), groups);
    assert_eq!(cancel(store, id).await, progress);

    let id = start(store, Replay::new(Filter::all())).await;
    succeed_all(store, &claim_all(store).await).await;
    let progress = cancel(store, id).await;
    assert_eq!((progress.stage(), progress.ended()), ("finished", 4));
}

async fn started_events_run_to_their_end(store: &(impl Queue + Archive)) {
    for id in ["retrying", "running", "handed back"] {
        run(store, event(id), death("no")).await;
    }
    let id = start(store, Replay::new(Filter::all())).await;
    let mut jobs = claim_all(store).await;
    jobs.sort_by_key(|job| job.lease.serial);
    jobs[0].tally.failures = 1;
    settle(store, &jobs[0], retry_in_an_hour()).await;
    settle(store, &jobs[2], Next::HAND_BACK).await;

    let progress = cancel(store, id).await;
    assert_eq!((progress.stage(), progress.restored, progress.remaining), ("cancelling", 1, 2));
    settle(store, &jobs[1], success()).await;
    store.clock().advance(OVER_AN_HOUR);
    settle(store, &claim_only(store, "retrying").await, success()).await;
    assert_eq!(store.replay_progress(id).await.unwrap().unwrap().stage(), "cancelled");
}

async fn a_cancelled_replay_strands_no_ordering_key(store: &(impl Queue + Archive)) {
    run(store, ordered("v1", "k", 1), success()).await;
    run(store, ordered("v3", "k", 3), success()).await;
    let id = start(store, Replay::new(Filter::all())).await;
    // The replayed v1 has the key's turn, and the live event is behind it.
    settle(store, &claim_only(store, "v1").await, Next::HAND_BACK).await;
    put(store, ordered("v2", "k", 2)).await;

    assert_eq!(cancel(store, id).await.restored, 2);
    assert!(claim_only(store, "v2").await.stale, "v3 stands succeeded again");
}

async fn a_large_replay_is_cancelled_at_any_stage(store: &(impl Queue + Archive)) {
    const EVENTS: usize = 600;
    join_all((0..EVENTS).map(|id| put(store, event(&id.to_string())))).await;
    succeed_all(store, &claim_all(store).await).await;
    for steps in [0, 1, 4] {
        let id = store.create_replay(&Replay::new(Filter::all())).await.unwrap();
        for _ in 0..steps {
            store.advance_replays().await.unwrap();
        }
        let progress = cancel(store, id).await;
        assert_eq!((progress.stage(), progress.restored), ("cancelled", progress.selected));
        assert_none_due(store).await;
        assert_eq!(
            found(store, Filter::all().status(crate::Status::Succeeded)).await.len(),
            EVENTS
        );
    }
}
