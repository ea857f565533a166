//! Real workers in real time. No test here asserts on how long anything takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use oncebox::store::{Archive, Clocked, Demand, Queue, Quota, Tally};
use oncebox::{Context, Event, Inbox, Memory, Order, State, Status};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::fixtures::*;

/// Handlers note their event, then wait for a permit.
#[derive(Clone)]
struct Gate {
    entered: Seen,
    permits: Arc<Semaphore>,
}

impl Gate {
    fn shut() -> Self {
        Self { entered: Seen::default(), permits: Semaphore::new(0).into() }
    }

    async fn has_seen(&self, handlers: usize) {
        eventually("handlers start", async || self.entered.all().len() >= handlers).await;
    }
}

async fn wait_at(State(gate): State<Gate>, event: Event) {
    gate.entered.push(event.id.unwrap());
    gate.permits.acquire().await.unwrap().forget();
}

fn events(source: &str, count: usize) -> Vec<Event> {
    (0..count).map(|n| event(source, format!("{source} {n}"), "paid")).collect()
}

async fn succeeded(store: &Memory, events: usize) {
    eventually("events succeed", async || count(store, Status::Succeeded).await == events).await;
}

/// Claims as a worker that then dies would.
async fn steal(store: &Memory) -> Vec<Tally> {
    let sources = vec![Quota { source: "shop".into(), events: 100, after_tenant: None }];
    let demand = Demand { sources, events: 100, bytes: usize::MAX, lease: HOUR };
    store.claim(&demand).await.unwrap().iter().map(|job| job.tally).collect()
}

#[tokio::test]
async fn concurrency_is_bounded_in_all_and_by_source() {
    let (store, gate) = (Memory::new(), Gate::shut());
    for source in ["shop", "bank", "unrouted"] {
        put(&store, events(source, 20)).await;
    }
    let builder = Inbox::builder(store.clone()).state(gate.clone()).concurrency(8);
    let builder = builder.on("shop", "*", wait_at).on("bank", "*", wait_at);
    let workers = Workers::start(builder.source_concurrency("bank", 2));
    gate.has_seen(8).await;
    sleep(Duration::from_millis(400)).await;
    let entered = gate.entered.all();
    assert_eq!((entered.len(), entered.iter().filter(|id| id.starts_with("bank")).count()), (8, 2));
    gate.permits.add_permits(40);
    succeeded(&store, 40).await;
    workers.stop().await;
    assert_eq!(count(&store, Status::Waiting).await, 20);
}

#[tokio::test]
async fn a_source_whose_handlers_all_hang_leaves_room_for_another() {
    let (store, gate) = (Memory::new(), Gate::shut());
    put(&store, events("shop", 1000)).await;
    let builder = Inbox::builder(store.clone()).state(gate.clone()).drain_timeout(Duration::ZERO);
    let workers = Workers::start(builder.on("shop", "*", wait_at).on("bank", "*", async || ()));
    gate.has_seen(56).await;
    put(&store, events("bank", 1)).await;
    succeeded(&store, 1).await;
    workers.stop().await;
}

#[tokio::test]
async fn the_next_free_slot_goes_to_the_tenant_whose_turn_it_is() {
    let (store, gate) = (Memory::new(), Gate::shut());
    put(&store, events("shop", 1000)).await;
    let builder = Inbox::builder(store.clone()).state(gate.clone()).drain_timeout(Duration::ZERO);
    let workers = Workers::start(builder.on("shop", "*", wait_at).concurrency(4));
    gate.has_seen(4).await;
    let mut lone = event("shop", "lone", "paid");
    lone.tenant = Some("small".into());
    put(&store, [lone]).await;
    gate.permits.add_permits(1);
    gate.has_seen(5).await;
    assert_eq!(gate.entered.all()[4], "lone");
    workers.stop().await;
}

#[tokio::test]
async fn a_live_handler_keeps_its_lease_and_its_steps() {
    async fn slow(State(seen): State<Seen>, ctx: Context) -> Result<(), oncebox::Error> {
        seen.push("handler");
        let step = ctx.once("slow", async |_| {
            sleep(Duration::from_secs(5)).await;
            anyhow::Ok(())
        });
        step.await
    }
    let (store, seen) = (Memory::new(), Seen::default());
    put(&store, events("shop", 1)).await;
    let start = || {
        let builder = Inbox::builder(store.clone()).state(seen.clone()).on("shop", "*", slow);
        Workers::start(builder.lease(Duration::from_secs(2)))
    };
    let workers = [start(), start()];
    succeeded(&store, 1).await;
    assert_eq!(seen.all(), ["handler"]);
    for worker in workers {
        worker.stop().await;
    }
}

#[tokio::test]
async fn a_handler_that_has_lost_its_lease_is_stopped() {
    let (store, gate) = (Memory::new(), Gate::shut());
    put(&store, events("shop", 1)).await;
    let builder = Inbox::builder(store.clone()).state(gate.clone()).on("shop", "*", wait_at);
    let workers = Workers::start(builder.lease(Duration::from_secs(2)).concurrency(1));
    gate.has_seen(1).await;
    store.clock().advance(HOUR);
    // With one slot, the second run can start only once the first is gone.
    gate.has_seen(2).await;
    gate.permits.add_permits(1);
    succeeded(&store, 1).await;
    workers.stop().await;
}

#[tokio::test]
async fn shutdown_drains_to_its_deadline_and_hands_back_the_rest_unspent() {
    let (store, gate) = (Memory::new(), Gate::shut());
    put(&store, events("shop", 10)).await;
    let builder = Inbox::builder(store.clone()).state(gate.clone()).on("shop", "*", wait_at);
    let workers = Workers::start(builder.concurrency(3).drain_timeout(Duration::from_secs(2)));
    gate.has_seen(3).await;
    let finish_one = async {
        sleep(Duration::from_millis(500)).await;
        gate.permits.add_permits(1);
    };
    tokio::join!(workers.stop(), finish_one);
    assert_eq!((gate.entered.all().len(), count(&store, Status::Succeeded).await), (3, 1));
    assert_eq!(steal(&store).await, [Tally::default(); 9]);
    assert_eq!(store.workers().await.unwrap(), []);
}

#[tokio::test]
async fn an_event_whose_leases_keep_running_out_runs_with_nothing_beside_it() {
    #[derive(Clone, Default)]
    struct Crowd(Arc<AtomicUsize>, Seen);

    async fn count_company(State(Crowd(running, seen)): State<Crowd>, event: Event) {
        let before = running.fetch_add(1, SeqCst);
        sleep(Duration::from_millis(20)).await;
        let after = running.fetch_sub(1, SeqCst) - 1;
        if event.source == "shop" {
            seen.push(before + after);
        }
    }
    let (store, crowd) = (Memory::new(), Crowd::default());
    put(&store, events("shop", 3)).await;
    for _ in 0..2 {
        steal(&store).await;
        store.clock().advance(HOUR * 2);
    }
    put(&store, events("bank", 200)).await;
    let builder = Inbox::builder(store.clone()).state(crowd.clone());
    let workers =
        Workers::start(builder.on("shop", "*", count_company).on("bank", "*", count_company));
    succeeded(&store, 203).await;
    workers.stop().await;
    assert_eq!(crowd.1.all(), ["0"; 3]);
}

#[tokio::test]
async fn events_with_one_key_run_in_order_and_a_late_one_is_stale() {
    let (store, seen) = (Memory::new(), Seen::default());
    let versioned = |version: i64| {
        let mut event = event("shop", version, "updated");
        event.order = Some(Order { key: "sub_1".into(), version: Some(version) });
        event
    };
    put(&store, (2..50).rev().map(versioned)).await;
    let note = async |State(seen): State<Seen>, ctx: Context| {
        seen.push(format!("{} {}", ctx.event().id.as_deref().unwrap(), ctx.is_stale()));
    };
    let workers =
        Workers::start(Inbox::builder(store.clone()).state(seen.clone()).on("shop", "*", note));
    succeeded(&store, 48).await;
    put(&store, [versioned(1)]).await;
    succeeded(&store, 49).await;
    workers.stop().await;
    let expected = (2..50).map(|version| format!("{version} false")).chain(["1 true".into()]);
    assert_eq!(seen.all(), expected.collect::<Vec<_>>());
}

#[actix_web::test]
async fn under_actix_handlers_have_a_runtime_of_their_own() {
    let (store, (done, wait)) = (Memory::new(), std::sync::mpsc::channel());
    let handler = move || std::future::ready(done.send(()));
    let workers = Workers::start(Inbox::builder(store.clone()).on("shop", "*", handler));
    tokio::task::yield_now().await;
    put(&store, events("shop", 1)).await;
    // Blocks actix's only thread, so a handler that shared it could never run.
    wait.recv_timeout(Duration::from_secs(60)).unwrap();
    workers.stop().await;
}
