//! The shop: the part that you would write.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use oncebox::sqlite::rusqlite::Connection;
use oncebox::store::{Archive, Clocked, Counts};
use oncebox::verify::{Field, Scheme, Signature, Timestamp};
use oncebox::{Backoff, Context, Failure, Inbox, Json, Sqlite, State};
use serde::Deserialize;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

use crate::provider::SECRET;

#[derive(Clone)]
struct App {
    store: Sqlite,
    mailer: Mailer,
    release: Release,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Good,
    Bad,
}

#[derive(Deserialize)]
struct Payment {
    transaction: String,
    cents: i64,
    currency: String,
}

/// The unique constraint is the last defence: a second booking would fail, loudly.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS submitted (txn TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS ledger (id INTEGER PRIMARY KEY, txn TEXT UNIQUE, cents INTEGER);";

async fn submitted(
    State(app): State<App>,
    ctx: Context,
    Json(payment): Json<Payment>,
) -> Result<(), Failure> {
    let insert = "INSERT INTO submitted (txn) VALUES (?1)";
    app.store
        .transaction(&ctx, "note", move |tx| tx.execute(insert, [&payment.transaction]))
        .await?;
    Ok(())
}

async fn confirmed(
    State(app): State<App>,
    ctx: Context,
    Json(payment): Json<Payment>,
) -> Result<(), Failure> {
    if payment.currency != "EUR" {
        return Err(Failure::never(format!("cannot book {}", payment.currency)));
    }
    let cents = if app.release == Release::Bad { payment.cents * 100 } else { payment.cents };
    let txn = payment.transaction.clone();
    let book = app.store.transaction(&ctx, "book", move |tx| {
        // When a replay redoes this, it first undoes what it did before.
        if let Some(wrong_entry) = tx.previous::<i64>()? {
            tx.execute("DELETE FROM ledger WHERE id = ?1", [wrong_entry])?;
        }
        tx.execute("INSERT INTO ledger (txn, cents) VALUES (?1, ?2)", (&txn, cents))?;
        anyhow::Ok(tx.last_insert_rowid())
    });
    book.await?;
    ctx.once("receipt", async |_| app.mailer.send(&payment.transaction)).await?;
    Ok(())
}

fn inbox(app: App) -> anyhow::Result<Inbox> {
    let paywell = Scheme::new("paywell")
        .signature(Signature::header("Paywell-Signature"))
        .timestamp(Timestamp::header("Paywell-Time"))
        .signs("{timestamp}:{body}")
        .id(Field::all([Field::json("transaction"), Field::json("type")]))
        .kind(Field::json("type"))
        .with_secrets(SECRET)?;
    let inbox = Inbox::builder(app.store.clone())
        .state(app)
        .source("paywell", paywell)
        .on("paywell", "payment.submitted", submitted)
        .on("paywell", "payment.confirmed", confirmed)
        .on_dead(async |dead| println!("   alert: {}", dead.attempt.error.unwrap_or_default()))
        .backoff(Backoff::new(Duration::from_millis(100), 10));
    Ok(inbox.build()?)
}

/// One run of the shop's server.
pub struct Shop {
    pub url: String,
    pub inbox: Inbox,
    pub store: Sqlite,
    file: PathBuf,
    mailer: Mailer,
    stop: oneshot::Sender<()>,
    running: JoinHandle<std::io::Result<()>>,
}

impl Shop {
    pub async fn start(
        file: &Path,
        release: Release,
        mailer: &Mailer,
        now: SystemTime,
    ) -> anyhow::Result<Self> {
        let store = Sqlite::open(file)?;
        store.clock().set(now);
        Connection::open(file)?.execute_batch(TABLES)?;
        let inbox = inbox(App { store: store.clone(), mailer: mailer.clone(), release })?;

        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/webhooks/paywell", listener.local_addr()?);
        let router = axum::Router::new().nest_service("/webhooks", inbox.service());
        let (stop, stopped) = oneshot::channel();
        let server =
            axum::serve(listener, router).with_graceful_shutdown(async { _ = stopped.await });
        let running = tokio::spawn(inbox.run_workers(server));
        Ok(Self { url, inbox, store, file: file.into(), mailer: mailer.clone(), stop, running })
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        drop(self.stop);
        Ok(self.running.await??)
    }

    pub fn set_time(&self, now: SystemTime) {
        self.store.clock().set(now);
    }

    pub async fn finish_work(&self) -> anyhow::Result<Counts> {
        for _ in 0..3000 {
            match self.store.counts().await?.pop() {
                Some(counts) if counts.waiting + counts.running == 0 => return Ok(counts),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
        anyhow::bail!("the workers did not finish")
    }

    pub async fn report(&self) -> anyhow::Result<()> {
        let Counts { received, duplicates, dead, .. } = self.finish_work().await?;
        let (ledger, receipts) = (self.ledger()?, self.mailer.receipts().len());
        let (entries, cents) = (ledger.len(), ledger.values().sum::<i64>());
        println!(
            "   {received} events, {duplicates} duplicates dropped, {dead} dead; \
             {entries} entries worth EUR {}.{:02}; {receipts} receipts",
            cents / 100,
            cents % 100,
        );
        Ok(())
    }

    pub fn ledger(&self) -> anyhow::Result<BTreeMap<String, i64>> {
        let db = Connection::open(&self.file)?;
        let mut entries = db.prepare("SELECT txn, cents FROM ledger")?;
        Ok(entries.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }
}

/// Stands in for a mail service, which outlives the shop's restarts.
#[derive(Clone, Default)]
pub struct Mailer(Arc<MailService>);

#[derive(Default)]
struct MailService {
    down: AtomicBool,
    refused: Notify,
    sent: Mutex<Vec<String>>,
}

impl Mailer {
    fn send(&self, transaction: &str) -> Result<(), Failure> {
        if self.0.down.load(SeqCst) {
            self.0.refused.notify_one();
            return Err(Failure::retry("the mail service is down"));
        }
        self.0.sent.lock().unwrap().push(transaction.into());
        Ok(())
    }

    pub fn set_down(&self, down: bool) {
        self.0.down.store(down, SeqCst);
    }

    pub async fn first_refusal(&self) {
        self.0.refused.notified().await;
    }

    pub fn receipts(&self) -> Vec<String> {
        let mut sent = self.0.sent.lock().unwrap().clone();
        sent.sort();
        sent
    }
}
