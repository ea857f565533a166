//! An event that has merely been near trouble must not be taken for one that kills the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use oncebox::store::{
    Admission, Archive, Clocked, Demand, Job, Lease, Next, Queue, Settlement, StoreError,
    StoreResult,
};
use oncebox::{Clock, Event, Inbox, Memory};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::fixtures::{HOUR, demand, event};

#[tokio::test]
async fn a_suspect_starts_only_once_the_result_before_it_is_stored() {
    let queue = Ailing::with_suspects(&["a", "b", "c"]).await;
    let (starts, mut started) = mpsc::unbounded_channel();
    let store = queue.store.clone();
    let handler = move || {
        let (store, starts) = (store.clone(), starts.clone());
        async move { starts.send(store.counts().await.unwrap()[0].succeeded).unwrap() }
    };
    let inbox = Inbox::on_queue(queue).on("bank", "*", handler).build().unwrap();
    let mut stored_at_start = Vec::new();
    let all_have_started = async {
        while stored_at_start.len() < 3 {
            started.recv_many(&mut stored_at_start, 3).await;
        }
    };
    inbox.run_workers(all_have_started).await;
    // Had `b` killed the process any earlier, the death would have been counted against `a` too.
    assert_eq!(stored_at_start, [0, 1, 2]);
}

#[tokio::test]
async fn outages_that_the_process_survives_are_not_counted_as_its_deaths() {
    let queue = Ailing::with_suspects(&["a"]).await;
    let (starts, mut started) = mpsc::unbounded_channel();
    let down = queue.down.clone();
    let handler = move || {
        down.store(true, Relaxed);
        // Dropped when the worker gives up the lease and stops this handler.
        let (running, stopped) = tokio::sync::oneshot::channel::<()>();
        starts.send(stopped).unwrap();
        async move {
            std::future::pending::<()>().await;
            drop(running);
        }
    };
    let inbox = Inbox::on_queue(queue.clone())
        .on("bank", "*", handler)
        .lease(Duration::from_millis(300))
        .build()
        .unwrap();
    let outages = async {
        for _ in 0..5 {
            let start = timeout(Duration::from_secs(20), started.recv()).await;
            let _ = start.expect("the event was given up for dead").unwrap().await;
            queue.down.store(false, Relaxed);
        }
    };
    tokio::select! {
        () = inbox.run_workers(std::future::pending::<()>()) => {}
        () = outages => {}
    }
    assert_eq!(queue.store.counts().await.unwrap()[0].dead, 0);
}

/// A queue that is slow to store results, and can be down.
#[derive(Clone)]
struct Ailing {
    store: Memory,
    down: Arc<AtomicBool>,
}

impl Ailing {
    /// Its events have been held by two workers that died.
    async fn with_suspects(ids: &[&str]) -> Self {
        let store = Memory::new();
        for id in ids {
            store.enqueue(vec![event(id)]).await.unwrap();
        }
        for _ in 0..2 {
            assert_eq!(store.claim(&demand("bank", 10)).await.unwrap().len(), ids.len());
            store.clock().advance(HOUR * 2);
        }
        Self { store, down: Arc::default() }
    }

    fn reach(&self) -> StoreResult<&Memory> {
        if self.down.load(Relaxed) { Err(StoreError::new("down")) } else { Ok(&self.store) }
    }
}

#[async_trait]
impl Queue for Ailing {
    async fn enqueue(&self, events: Vec<Event>) -> StoreResult<Vec<Admission>> {
        self.reach()?.enqueue(events).await
    }

    async fn claim(&self, demand: &Demand) -> StoreResult<Vec<Job>> {
        self.reach()?.claim(demand).await
    }

    async fn extend(&self, leases: Vec<Lease>, duration: Duration) -> StoreResult<Vec<bool>> {
        self.reach()?.extend(leases, duration).await
    }

    async fn settle(&self, settlements: Vec<Settlement>) -> StoreResult<Vec<bool>> {
        if settlements.iter().any(|settlement| matches!(settlement.next, Next::End(_))) {
            sleep(Duration::from_millis(100)).await;
        }
        self.reach()?.settle(settlements).await
    }
}

impl Clocked for Ailing {
    fn clock(&self) -> &Clock {
        self.store.clock()
    }
}
