//! Real servers under load, made to fail. `Rig::audit` holds the assertions that they all share.

use std::time::Duration;

use crate::rig::{Backend, Fault, PATIENCE, Rig, sender};

on_each_database!(a_hundred_copies_at_once_in_two_processes_make_one_event, torture);

#[tokio::test]
async fn sigkill_loses_no_acked_event_and_repeats_no_transaction() {
    let mut rig = Rig::start(Backend::Sqlite, 1).await;
    rig.load(16).await;
    for _ in 0..3 {
        rig.inflict(Fault::Kill).await;
        rig.expect_work().await;
    }
    assert!(rig.audit().await.failed_deliveries > 0, "no kill met a delivery");
}

async fn a_hundred_copies_at_once_in_two_processes_make_one_event(backend: Backend) {
    let rig = Rig::start(backend, 2).await;
    let payment = rig.sender.issue(None, None);
    futures_util::future::join_all((0..100).map(|_| rig.sender.deliver(payment))).await;
    assert_eq!(rig.audit().await.acked_deliveries, 100);
}

#[tokio::test]
async fn a_power_cut_loses_no_ack_transaction_or_step() {
    let mut rig = Rig::start(Backend::Sqlite, 1).await;
    rig.site.disk.make_volatile();
    rig.load(16).await;
    for _ in 0..4 {
        // What a killed process left unflushed can still be lost under its successor.
        for fault in [Fault::Kill, Fault::PowerCut, Fault::PowerCut] {
            rig.inflict(fault).await;
        }
        rig.expect_work().await;
    }
    assert!(rig.audit().await.writes_lost > 0, "no cut met an unflushed write");
}

#[tokio::test]
async fn a_full_disk_gives_503_until_there_is_room_again() {
    let rig = Rig::start(Backend::Sqlite, 1).await;
    let [stored, refused] = [(); 2].map(|()| rig.sender.issue(None, None));
    rig.sender.deliver(stored).await;

    rig.site.disk.set_full(true);
    let request = rig.sender.sign(sender::body(refused));
    let response = rig.sender.post(0, request, PATIENCE).await.unwrap();
    assert_eq!(response.status(), 503);
    assert!(response.headers().contains_key("retry-after"));
    assert!(rig.servers[0].log().contains("disk is full"));

    rig.site.disk.set_full(false);
    rig.sender.deliver(refused).await;
    assert_eq!(rig.audit().await.events, 2);
}

async fn torture(backend: Backend) {
    let mut rig = Rig::start(backend, 2).await;
    rig.load(16).await;
    rig.torture(Duration::ZERO).await;
    let figures = rig.audit().await;
    println!("{figures:?}");
    assert!(figures.aborts > 0 && figures.failed_deliveries > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_resumes_after_the_connections_to_postgres_go_silent() {
    let mut rig = Rig::start(Backend::Postgres, 1).await;
    rig.load(16).await;
    rig.inflict(Fault::ForgetConnections).await;
    rig.expect_work().await;
    assert!(rig.audit().await.failed_deliveries > 0);
}
