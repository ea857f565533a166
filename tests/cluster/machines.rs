//! Real processes on one database, killed, frozen and replaced.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use oncebox::store::{Archive, Outcome};
use oncebox::{Filter, Postgres, Status};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::fixtures::{count, event, eventually, put};
use crate::node::{LEDGER, Node};
use crate::postgres::{Scratch, execute, number};

async fn with_ledger() -> (Scratch, Postgres) {
    let db = Scratch::new().await;
    execute(&db.url, LEDGER).await;
    let store = Postgres::open(&db.url).await.unwrap();
    (db, store)
}

async fn drained(store: &Postgres) {
    eventually("the queue is empty", async || {
        store.counts().await.unwrap().iter().all(|counts| counts.waiting + counts.running == 0)
    })
    .await;
}

#[tokio::test]
async fn three_servers_that_keep_being_killed_book_each_acked_event_once() {
    let (db, store) = with_ledger().await;
    let (mut rng, mut acked) = (StdRng::seed_from_u64(3), BTreeSet::new());
    let urls = [&db.url, &db.url, &db.pooled_url];
    let mut nodes = join_all(urls.map(|url| Node::start(url, "any", "paid"))).await;
    for round in 0..12 {
        // Every node gets the same events, each in other orders, and half of the last round's.
        let mut ids: Vec<u32> = (round * 20..round * 20 + 40).collect();
        for node in &mut nodes {
            for _ in 0..3 {
                ids.shuffle(&mut rng);
                node.send("paid", ids.iter().copied()).await;
            }
        }
        // Few enough deaths that no event is taken for their cause.
        let victim = (round % 3 == 1).then_some(round as usize / 3 % 3);
        if let Some(victim) = victim {
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..20))).await;
            nodes[victim].signal(Signal::KILL);
            nodes[victim] = Node::start(urls[victim], "any", "paid").await;
        }
        for (_, node) in nodes.iter_mut().enumerate().filter(|&(n, _)| Some(n) != victim) {
            for _ in 0..3 {
                if node.says().await == "acked" {
                    acked.extend(ids.iter().copied());
                }
            }
        }
    }
    drained(&store).await;
    drop(nodes);
    assert_eq!(acked.len(), 260);
    assert_eq!(count(&store, Status::Succeeded).await, 260);
    assert_eq!(number(&db.url, "SELECT COUNT(*) FROM ledger").await, 260);
    assert_eq!(number(&db.url, "SELECT COUNT(DISTINCT id) FROM ledger").await, 260);
    let deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()";
    assert_eq!(number(&db.url, deadlocks).await, 0);
}

async fn a_frozen_worker_is_replaced(db: &Scratch, store: &Postgres, url: &str) {
    let mut frozen = Node::start(url, "slow", "paid").await;
    put(store, [event("shop", 1, "paid")]).await;
    assert_eq!(frozen.says().await, "inside");
    frozen.signal(Signal::STOP);

    // The frozen transaction holds the guard's row, for far longer than this waits.
    let _successor = Node::start(url, "successor", "paid").await;
    drained(store).await;
    frozen.signal(Signal::CONT);
    tokio::time::sleep(Duration::from_secs(4)).await;

    assert_eq!(number(&db.url, "SELECT COUNT(*) FROM ledger WHERE node = 'successor'").await, 1);
    assert_eq!(number(&db.url, "SELECT COUNT(*) FROM ledger").await, 1);
    let serial = store.find(&Filter::all(), 1).await.unwrap()[0].serial;
    let attempts = store.history(serial).await.unwrap().unwrap().attempts;
    assert_eq!(attempts.iter().map(|one| one.outcome).collect::<Vec<_>>(), [Outcome::Succeeded]);
}

#[tokio::test]
async fn a_frozen_worker_neither_blocks_its_successor_nor_commits_when_woken() {
    let ((direct, one), (pooled, other)) = (with_ledger().await, with_ledger().await);
    tokio::join!(
        a_frozen_worker_is_replaced(&direct, &one, &direct.url),
        a_frozen_worker_is_replaced(&pooled, &other, &pooled.pooled_url),
    );
}

#[tokio::test]
async fn a_rolling_deploy_leaves_no_new_type_unhandled() {
    let (db, store) = with_ledger().await;
    let mut old = Node::start(&db.url, "old", "paid").await;
    // The provider starts on the new type just before the first new process is up.
    old.send("refunded", 0..20).await;
    assert_eq!(old.says().await, "acked");
    let _new = Node::start(&db.url, "new", "paid refunded").await;
    for (kind, ids) in [("refunded", 20..40), ("paid", 40..60)] {
        old.send(kind, ids).await;
        assert_eq!(old.says().await, "acked");
    }
    let by_new = "SELECT COUNT(*) FROM ledger WHERE id::INT < 40 AND node = 'new'";
    eventually("new code has the new type", async || number(&db.url, by_new).await == 40).await;
    drained(&store).await;
    assert_eq!(count(&store, Status::Succeeded).await, 60);
}
