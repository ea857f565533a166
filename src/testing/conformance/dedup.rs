use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::fixtures::{HOUR, LEASE, OVER_AN_HOUR};
use crate::store::{Claim, DedupStore, Key, Release, Run, Standing};

super::cases!(DedupStore:
    a_done_effect_gives_its_outcome,
    racing_claims_have_one_winner,
    another_fingerprint_conflicts,
    a_renewed_claim_stays_held,
    a_clean_failure_keeps_the_key_and_raises_no_doubt,
    a_lapsed_claim_is_in_doubt_for_good,
    a_claim_that_was_taken_over_can_only_record_success,
    forgetting_frees_a_key_unless_it_is_in_doubt,
    records_expire_unless_held_or_in_doubt,
    a_higher_generation_runs_once_more,
);

fn claim(key: &str) -> Claim {
    Claim { lease: LEASE, ..Claim::new(Key::new("conformance {x}").and(key)) }
}

async fn standing(store: &impl DedupStore, claim: Claim) -> Standing {
    store.acquire(&claim).await.unwrap()
}

async fn win(store: &impl DedupStore, claim: Claim) -> (Claim, Run) {
    match store.acquire(&claim).await.unwrap() {
        Standing::Acquired(run) => (claim, run),
        other => panic!("expected to acquire {}, got {other:?}", claim.key),
    }
}

async fn finish(
    store: &impl DedupStore,
    (claim, run): &(Claim, Run),
    outcome: &'static str,
) -> bool {
    store.complete(claim, run, outcome.into()).await.unwrap()
}

async fn fail(store: &impl DedupStore, claim: Claim, release: Release) -> Run {
    let (claim, run) = win(store, claim).await;
    store.release(&claim, release).await.unwrap();
    run
}

fn hours(doubt: Option<Duration>) -> Option<u64> {
    doubt.map(|age| age.as_secs() / 3600)
}

async fn a_done_effect_gives_its_outcome(store: &impl DedupStore) {
    for (key, outcome) in [("empty", Bytes::new()), ("binary", (0..=255).collect())] {
        let (first, run) = win(store, claim(key)).await;
        assert_eq!(
            run,
            Run { key: first.idempotency_key.clone(), in_doubt_for: None, previous: None }
        );
        assert_eq!(standing(store, claim(key)).await, Standing::Running);
        assert!(store.complete(&first, &run, outcome.clone()).await.unwrap());
        assert!(!store.complete(&first, &run, "second".into()).await.unwrap());
        assert!(!store.renew(&first).await.unwrap());
        store.release(&first, Release::Forget).await.unwrap();
        store.clock().advance(HOUR * 24 * 3650);
        assert_eq!(standing(store, claim(key)).await, Standing::Done(outcome));
    }
}

async fn racing_claims_have_one_winner(store: &impl DedupStore) {
    for _fresh_then_lapsed in 0..2 {
        let standings = join_all((0..50).map(|_| standing(store, claim("k")))).await;
        assert_eq!(standings.iter().filter(|&one| *one == Standing::Running).count(), 49);
        store.clock().advance(OVER_AN_HOUR);
    }
}

async fn another_fingerprint_conflicts(store: &impl DedupStore) {
    let asking = |what: &'static [u8]| Claim { fingerprint: what.into(), ..claim("k") };
    fail(store, asking(b"\0one"), Release::NotDone).await;
    assert_eq!(standing(store, asking(b"\0two")).await, Standing::Conflict);
    let held = win(store, asking(b"\0one")).await;
    assert_eq!(standing(store, asking(b"")).await, Standing::Conflict);
    assert!(finish(store, &held, "done").await);
    assert_eq!(standing(store, asking(b"\0two")).await, Standing::Conflict);
}

async fn a_renewed_claim_stays_held(store: &impl DedupStore) {
    let (held, _) = win(store, claim("k")).await;
    for _ in 0..3 {
        store.clock().advance(HOUR / 2);
        assert!(store.renew(&held).await.unwrap());
        assert_eq!(standing(store, claim("k")).await, Standing::Running);
    }
    assert!(!store.renew(&claim("k")).await.unwrap());
}

async fn a_clean_failure_keeps_the_key_and_raises_no_doubt(store: &impl DedupStore) {
    let first = fail(store, claim("k"), Release::NotDone).await;
    store.clock().advance(HOUR * 9);
    assert_eq!(fail(store, claim("k"), Release::InDoubt).await, first);
    store.clock().advance(HOUR * 2);
    let (_, third) = win(store, claim("k")).await;
    assert_eq!((third.key, hours(third.in_doubt_for)), (first.key, Some(2)));
}

async fn a_lapsed_claim_is_in_doubt_for_good(store: &impl DedupStore) {
    let (_, first) = win(store, claim("k")).await;
    for (round, release) in
        (1..).zip([Release::NotDone, Release::Forget, Release::InDoubt, Release::NotDone])
    {
        store.clock().advance(OVER_AN_HOUR);
        let run = fail(store, claim("k"), release).await;
        assert_eq!((&run.key, hours(run.in_doubt_for)), (&first.key, Some(round)));
    }
}

async fn a_claim_that_was_taken_over_can_only_record_success(store: &impl DedupStore) {
    let frozen = win(store, claim("k")).await;
    store.clock().advance(OVER_AN_HOUR);
    let successor = win(store, claim("k")).await;
    assert!(!store.renew(&frozen.0).await.unwrap());
    store.release(&frozen.0, Release::Forget).await.unwrap();
    assert_eq!(standing(store, claim("k")).await, Standing::Running);
    assert!(finish(store, &frozen, "first").await);
    assert!(!finish(store, &successor, "second").await);
    store.release(&successor.0, Release::InDoubt).await.unwrap();
    assert_eq!(standing(store, claim("k")).await, Standing::Done("first".into()));
}

async fn forgetting_frees_a_key_unless_it_is_in_doubt(store: &impl DedupStore) {
    let other_request = || Claim { fingerprint: "other".into(), ..claim("k") };
    let first = fail(store, other_request(), Release::Forget).await;
    assert_ne!(fail(store, claim("k"), Release::InDoubt).await.key, first.key);
    fail(store, claim("k"), Release::Forget).await;
    assert_eq!(standing(store, other_request()).await, Standing::Conflict);
}

async fn records_expire_unless_held_or_in_doubt(store: &impl DedupStore) {
    let brief = |key| Claim { keep_for: Some(HOUR), ..claim(key) };
    assert!(finish(store, &win(store, brief("done")).await, "done").await);
    fail(store, brief("failed"), Release::NotDone).await;
    fail(store, brief("crashed"), Release::NotDone).await;
    win(store, brief("crashed")).await;
    fail(store, brief("doubtful"), Release::InDoubt).await;
    fail(store, brief("doubtful"), Release::NotDone).await;
    store.clock().advance(HOUR / 2);
    assert_eq!(standing(store, brief("done")).await, Standing::Done("done".into()));
    store.clock().advance(HOUR * 9);
    for key in ["done", "failed"] {
        let (new, run) = win(store, Claim { fingerprint: "other".into(), ..brief(key) }).await;
        assert_eq!(run, Run { key: new.idempotency_key, in_doubt_for: None, previous: None });
    }
    for key in ["crashed", "doubtful"] {
        assert_eq!(hours(win(store, brief(key)).await.1.in_doubt_for), Some(9));
    }
}

async fn a_higher_generation_runs_once_more(store: &impl DedupStore) {
    let redo = |generation| Claim { generation, ..claim("k") };
    let first = win(store, claim("k")).await;
    assert_eq!(standing(store, redo(1)).await, Standing::Running);
    assert!(finish(store, &first, "first").await);

    let second = fail(store, redo(1), Release::InDoubt).await;
    assert_ne!(second.key, first.1.key);
    assert_eq!(second.previous, Some("first".into()));
    assert!(!finish(store, &first, "stale").await);
    let plain_retry = fail(store, claim("k"), Release::NotDone).await;
    assert_eq!((&plain_retry.key, &plain_retry.previous), (&second.key, &second.previous));
    assert!(plain_retry.in_doubt_for.is_some());

    let third = win(store, redo(2)).await;
    assert_ne!(third.1.key, second.key);
    assert_eq!((third.1.in_doubt_for, &third.1.previous), (None, &second.previous));
    assert!(finish(store, &third, "third").await);
    for generation in 0..=2 {
        assert_eq!(standing(store, redo(generation)).await, Standing::Done("third".into()));
    }
}
