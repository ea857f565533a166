//! The server that the fault tests mistreat: it books each payment that it is sent in a ledger.
//!
//! It takes its listening socket as standard input, so that its port outlives it, and reports on
//! standard output what its handlers do. The ledger has no unique constraint: only oncebox keeps
//! an entry from being made twice.

#[path = "../rig/book.rs"]
mod book;
#[path = "../rig/payment.rs"]
mod payment;

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::time::{Duration, SystemTime};

use axum::Router;
use book::book;
use oncebox::verify::Field;
use oncebox::{Backoff, Context, Database, Inbox, Json, Source, State, providers};
use payment::{LEASE, Mischief, Payment, Report, SECRET};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    exit_with_parent();
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;

    let store = Database::open(&std::env::var("DATABASE_URL")?).await?;
    let bank = Source::new(providers::stripe(SECRET)?)
        .order_by(Field::json("account"), Field::json("number"));
    let inbox = Inbox::builder(store.clone())
        .state(store)
        .source("bank", bank)
        .on("bank", "payment", pay)
        .ignore("bank", "*")
        .read_timeout(LEASE * 5)
        .concurrency(256)
        .lease(LEASE)
        .handler_timeout(LEASE * 2)
        .drain_timeout(LEASE / 4)
        .backoff(Backoff::new(LEASE / 20, u32::MAX).cap(LEASE / 2))
        .build()?;
    let router = Router::new().nest_service("/webhooks", inbox.service());
    tokio::select! {
        result = axum::serve(listener, router) => result?,
        _ = inbox.run_workers(terminate.recv()) => {}
    }
    Ok(())
}

async fn pay(
    State(store): State<Database>,
    ctx: Context,
    Json(payment): Json<Payment>,
) -> anyhow::Result<()> {
    let Payment { number, account, receipt, mischief } = payment;
    if mischief == Some(Mischief::Abort) {
        std::process::abort();
    }
    let mine = rand::random();
    let stamp = book(&store, &ctx, "debit", number, mine).await?;
    report(&Report::Booked { number, stamp });
    // Only the run that made the entry misbehaves, so the next one gets through.
    match mischief.filter(|_| stamp == mine) {
        Some(Mischief::Panic) => panic!("payment {number} asked for a panic"),
        Some(Mischief::Hang) => std::future::pending().await,
        _ => {}
    }
    if receipt {
        let asked_at = SystemTime::now();
        let send = async |run: oncebox::Run| {
            report(&Report::ReceiptSent { number, key: run.key, asked_at });
            anyhow::Ok(())
        };
        ctx.once("receipt", send).await?;
        report(&Report::ReceiptRecorded { number, at: SystemTime::now() });
    }
    // A second entry, so that any overlap within an account shows in the order of the ledger.
    if account.is_some() {
        book(&store, &ctx, "credit", number, stamp).await?;
    }
    report(&Report::Handled { number, process: std::process::id() });
    Ok(())
}

/// One write, so that the reports of all servers reach their shared pipe whole and in order.
fn report(report: &Report) {
    let line = serde_json::to_string(report).unwrap() + "\n";
    std::io::stdout().write_all(line.as_bytes()).unwrap();
}

/// A test that is interrupted must not leave servers behind.
fn exit_with_parent() {
    let parent = parent_id();
    std::thread::spawn(move || {
        while parent_id() == parent {
            std::thread::sleep(Duration::from_millis(200));
        }
        std::process::exit(0);
    });
}
