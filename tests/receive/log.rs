//! What the operator is told.

use std::cell::RefCell;
use std::time::Duration;

use oncebox::store::Clocked;
use oncebox::{Inbox, Memory};

use crate::storing::Broken;
use crate::support::{event, stripe};

thread_local!(static LOG: RefCell<Vec<u8>> = RefCell::default());

struct ThreadLog;

impl std::io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// What this thread has logged since the last call. The subscriber is global because `tracing`
/// caches, for all threads, whether anyone listens.
fn lines() -> Vec<String> {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let _ = subscriber.with_writer(|| ThreadLog).try_init();
    String::from_utf8(LOG.take()).unwrap().lines().map(String::from).collect()
}

#[track_caller]
fn assert_logged(parts: &[&str]) {
    let lines = lines();
    assert!(lines.len() == 1 && parts.iter().all(|part| lines[0].contains(part)), "{lines:#?}");
}

#[tokio::test]
async fn a_delivery_is_traced_from_its_receipt() {
    let store = Memory::new();
    let inbox = Inbox::builder(store.clone()).source("hook", stripe()).build().unwrap();
    lines();
    inbox.receive("hook", event("evt_1")).await;
    assert_logged(&["DEBUG", r#"receive{source=hook id="evt_1" kind="invoice.paid" serial=1}"#]);
    inbox.receive("hook", event("evt_1")).await;
    assert_logged(&["DEBUG", "duplicate", "evt_1"]);

    store.clock().advance(Duration::from_hours(1));
    inbox.receive("hook", event("evt_2")).await;
    assert_logged(&["WARN", "stale_timestamp", "s behind this clock"]);
    inbox.receive("a%0A%1Bb", event("evt_2")).await;
    assert_logged(&["WARN", "no source is named \"a~"]);
}

#[tokio::test(start_paused = true)]
async fn forgeries_neither_flood_the_log_nor_hide_other_trouble() {
    let inbox = Inbox::on_queue(Broken::default()).source("hook", stripe()).build().unwrap();
    let forgery = event("e").map(|_| "{}".into());
    lines();
    for _ in 0..1000 {
        let reply = inbox.receive("hook", forgery.clone()).await;
        assert!(reply.status() == 401 && reply.body().is_empty() && reply.headers().is_empty());
    }
    assert_logged(&["matches none of the secrets", "held_back=0"]);
    for n in 0..1000 {
        inbox.receive(&format!("guess{n}"), forgery.clone()).await;
    }
    assert_logged(&["unknown_source"]);
    inbox.receive("hook", event("e")).await;
    assert_logged(&["disk full"]);

    tokio::time::sleep(Duration::from_secs(10)).await;
    inbox.receive("hook", forgery).await;
    assert_logged(&["held_back=999"]);
}
