use std::time::Duration;

use oncebox::store::{Archive, Claim, DedupStore, Queue};
use oncebox::{Context, Inbox, Postgres, State};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::fixtures::{event, eventually, kit, put};
use crate::node::LEDGER;
use crate::postgres::{Scratch, Server, execute, number};
use crate::transactions::book;

#[tokio::test]
async fn acks_and_transactions_outlive_a_crash_of_a_server_that_flushes_lazily() {
    let mut server = Server::start(&["synchronous_commit=off", "wal_writer_delay=10s"]).await;
    let url = server.verified_url();
    execute(&url, LEDGER).await;
    let store = Postgres::open(&url).await.unwrap();
    let in_clear = "SELECT COUNT(*) FROM pg_stat_ssl WHERE NOT ssl";
    assert_eq!(number(&url, in_clear).await, 0);
    let untrusted = format!("{}?sslmode=verify-full", server.url());
    assert!(Postgres::open(&untrusted).await.unwrap_err().to_string().contains("certificate"));

    // No call comes between, so the last of these finds its connection dead.
    for id in 0..2 {
        put(&store, [event("shop", id, "paid")]).await;
        server.restart().await;
    }
    assert_eq!(number(&url, "SELECT COUNT(*) FROM oncebox_events").await, 2);

    let (booked, mut all_booked) = watch::channel(0);
    let handler = move |State(store): State<Postgres>, ctx: Context| {
        let booked = booked.clone();
        async move {
            book(&store, &ctx).await.unwrap();
            booked.send_modify(|count| *count += 1);
            // A settlement would flush the transaction along with itself.
            std::future::pending::<()>().await
        }
    };
    let (kit, _) = kit(Inbox::builder(store.clone()).state(store.clone()).on("shop", "*", handler));
    eventually("it has reconnected", async || store.counts().await.is_ok()).await;
    tokio::select! {
        _ = kit.drain() => panic!("the handlers never return"),
        _ = all_booked.wait_for(|&count| count > 0) => server.stop(),
    }
    assert!(store.enqueue(vec![event("shop", 2, "paid")]).await.is_err());
    server.restart().await;
    assert!(number(&url, "SELECT COUNT(*) FROM ledger").await > 0);
    put(&store, [event("shop", 2, "paid")]).await;
}

/// Puts a relay in front of the server, which passes nothing on while `stalled` is true.
async fn relay(url: &str, stalled: watch::Receiver<bool>) -> String {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = url.replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut server, mut stalled) =
                (TcpStream::connect(&server).await.unwrap(), stalled.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = async { stalled.wait_for(|&stalled| stalled).await.is_ok() } => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
                }
                std::future::pending().await
            });
        }
    });
    relayed
}

#[tokio::test]
async fn calls_fail_on_a_stalled_link_and_work_once_it_is_back() {
    let (stall, stalled) = watch::channel(false);
    let store = Postgres::open(&relay(&Scratch::new().await.url, stalled).await).await.unwrap();
    let calls = async || {
        let claim = Claim::new("key");
        let calls = async {
            tokio::join!(store.enqueue(vec![event("shop", 1, "paid")]), store.acquire(&claim))
        };
        let (ack, step) = tokio::time::timeout(Duration::from_secs(30), calls).await.unwrap();
        (ack.is_ok(), step.is_ok())
    };
    assert_eq!(calls().await, (true, true));
    stall.send_replace(true);
    assert_eq!(calls().await, (false, false));
    stall.send_replace(false);
    assert_eq!(calls().await, (true, true));
}
