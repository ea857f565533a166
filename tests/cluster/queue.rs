use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use oncebox::postgres::sqlx::Executor;
use oncebox::store::{Archive, Clocked, Demand, Job, Queue, Quota};
use oncebox::{Delivery, Postgres};
use tokio::time::timeout;

use crate::fixtures::{HOUR, event, eventually, put};
use crate::postgres::{Scratch, fresh, number};

pub async fn claim(store: &Postgres) -> Vec<Job> {
    let sources = vec![Quota { source: "shop".into(), events: 100, after_tenant: None }];
    store.claim(&Demand { sources, events: 100, bytes: usize::MAX, lease: HOUR }).await.unwrap()
}

#[tokio::test]
async fn a_delivery_that_the_server_refuses_fails_alone() {
    let store = fresh().await;
    let offer = |id: usize| {
        let (mut event, mut delivery) = (event("shop", id, "paid"), Delivery::new("{}"));
        delivery.query = (id == 50).then(|| "\0".into());
        event.delivery = Arc::new(delivery);
        store.enqueue(vec![event])
    };
    let answers = join_all((0..100).map(offer)).await;
    assert_eq!((0..100).filter(|&id| answers[id].is_err()).collect::<Vec<_>>(), [50]);
    assert_eq!(claim(&store).await.len(), 99);
}

#[tokio::test]
async fn a_duplicate_is_not_acked_before_its_original_commits() {
    let store = fresh().await;
    let mut original = store.pool().begin().await.unwrap();
    let insert = "INSERT INTO oncebox_events (serial, delivery, received_at, source, tenant, id)
                  VALUES (0, 0, 0, 'shop', '', '1')";
    original.execute(insert).await.unwrap();
    let mut copy = store.enqueue(vec![event("shop", 1, "paid")]);
    assert!(timeout(Duration::from_millis(500), &mut copy).await.is_err());
    original.rollback().await.unwrap();
    copy.await.unwrap();
    assert_eq!(claim(&store).await.len(), 1);
}

#[tokio::test]
async fn an_event_wakes_the_workers_of_another_process() {
    let db = Scratch::new().await;
    let worker = Postgres::open(&db.url).await.unwrap();
    let mut changes = worker.subscribe().unwrap();
    let mut woken = async || timeout(Duration::from_secs(60), changes.changed()).await.is_ok();
    assert!(woken().await, "it says when it has begun to listen");
    let receiver = Postgres::open(&db.pooled_url).await.unwrap();
    put(&receiver, [event("shop", 1, "paid")]).await;
    assert!(woken().await);
}

#[tokio::test]
async fn counters_are_folded_without_changing_the_totals() {
    let db = Scratch::new().await;
    let store = Postgres::open(&db.url).await.unwrap();
    let start = store.clock().now() - HOUR;
    for id in 0..1000 {
        put(&store, [event("shop", id / 2, "paid")]).await;
    }
    let rows = async || number(&db.url, "SELECT COUNT(*) FROM oncebox_counters").await;
    eventually("the counters are folded", async || rows().await < 10).await;
    let counts = store.counts().await.unwrap().remove(0);
    assert_eq!((counts.received, counts.duplicates), (500, 500));
    assert!(counts.last_delivery > Some(start));
}
