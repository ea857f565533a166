use std::time::Duration;

use oncebox::postgres::sqlx::postgres::PgPoolOptions;
use oncebox::postgres::sqlx::{self, Executor};
use oncebox::store::{Archive, Clocked};
use oncebox::{Context, Error, ErrorKind, Filter, Inbox, Postgres, Replay, State, Status};

use crate::fixtures::*;
use crate::node::LEDGER;
use crate::postgres::{Scratch, execute, number};

const ENTRIES: &str = "SELECT COUNT(*) FROM ledger";
const INSERT: &str = "INSERT INTO ledger DEFAULT VALUES";

/// Adds an entry, and says how many times it has done so for this event.
pub async fn book(store: &Postgres, ctx: &Context) -> Result<u32, Error> {
    let booking = store.transaction(ctx, "book", async |tx| {
        sqlx::query(INSERT).execute(&mut **tx).await?;
        anyhow::Ok(tx.previous()?.unwrap_or(0) + 1)
    });
    booking.await
}

async fn with_ledger() -> Scratch {
    let db = Scratch::new().await;
    execute(&db.url, LEDGER).await;
    db
}

#[tokio::test]
async fn a_transaction_commits_once_and_is_redone_only_by_name() {
    async fn handler(
        State((store, seen)): State<(Postgres, Seen)>,
        ctx: Context,
    ) -> anyhow::Result<()> {
        let spoilt = store.transaction(&ctx, "spoilt", async |tx| {
            tx.execute(INSERT).await?;
            tx.as_sqlx().execute("SELECT 1 / 0").await.map(drop)
        });
        assert_eq!(spoilt.await.unwrap_err().kind(), ErrorKind::Failed);
        anyhow::ensure!(seen.push(book(&store, &ctx).await?) > 1, "the first attempt fails");
        Ok(())
    }
    let db = with_ledger().await;
    let (store, seen) = (Postgres::open(&db.pooled_url).await.unwrap(), Seen::default());
    let inbox = Inbox::builder(store.clone()).state((store.clone(), seen.clone()));
    let (kit, _) = kit(inbox.on("shop", "*", handler));
    put(&store, [event("shop", 1, "paid")]).await;
    kit.run_to_end().await;
    for replay in [Replay::new(Filter::all()), Replay::new(Filter::all()).redo("book")] {
        store.create_replay(&replay).await.unwrap();
        while store.advance_replays().await.unwrap() {}
        kit.run_to_end().await;
    }
    assert_eq!(seen.all(), ["1", "1", "1", "2"]);
    assert_eq!(number(&db.url, ENTRIES).await, 2);
}

#[tokio::test]
async fn a_lease_that_runs_out_during_a_transaction_stops_its_commit() {
    async fn handler(State((store, seen)): State<(Postgres, Seen)>, ctx: Context) {
        let booking = store.transaction(&ctx, "book", async |tx| {
            if seen.all().is_empty() {
                store.clock().advance(HOUR);
            }
            tx.execute(INSERT).await.map(drop)
        });
        seen.push(format!("{:?}", booking.await.map_err(|error| error.kind())));
    }
    let db = with_ledger().await;
    let (store, seen) = (Postgres::open(&db.url).await.unwrap(), Seen::default());
    let inbox = Inbox::builder(store.clone()).state((store.clone(), seen.clone()));
    let (kit, _) = kit(inbox.on("shop", "*", handler));
    put(&store, [event("shop", 1, "paid")]).await;
    kit.run_to_end().await;
    assert_eq!(seen.all(), ["Err(LeaseLost)", "Ok(())"]);
    assert_eq!(number(&db.url, ENTRIES).await, 1);
}

#[tokio::test]
async fn handlers_that_hold_the_whole_pool_past_a_lease_starve_nothing() {
    const LEASE: Duration = Duration::from_secs(3);
    async fn handler(
        State((store, seen)): State<(Postgres, Seen)>,
        ctx: Context,
    ) -> Result<(), Error> {
        let booking = store.transaction(&ctx, "book", async |tx| {
            seen.push("inside");
            // An ack, from a process whose only pooled connection is this one.
            put(&store, [event("other", 1, "paid")]).await;
            tokio::time::sleep(LEASE * 2).await;
            tx.execute(INSERT).await.map(drop)
        });
        booking.await
    }
    let db = with_ledger().await;
    let pool = PgPoolOptions::new().max_connections(1).connect(&db.url).await.unwrap();
    let (store, seen) = (Postgres::from_pool(pool).await.unwrap(), Seen::default());
    let inbox = Inbox::builder(store.clone()).state((store.clone(), seen.clone())).lease(LEASE);
    let workers = Workers::start(inbox.on("shop", "*", handler));
    put(&store, [event("shop", 1, "paid")]).await;
    eventually("it commits", async || count(&store, Status::Succeeded).await == 1).await;
    workers.stop().await;
    assert_eq!(seen.all().len(), 1, "the handler was stopped and run again");
    assert_eq!(number(&db.url, ENTRIES).await, 1);
}
