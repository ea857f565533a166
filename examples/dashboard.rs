//! The operator's page over a day of sample traffic, in which the ledger was down for six hours.
//!
//! ```sh
//! cargo run --example dashboard -F admin,axum,sqlite -- [ADDRESS [FILE]]
//! ```
//!
//! It prints where to look. Give a new FILE to try the `oncebox` command on the same events.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use oncebox::admin::Admin;
use oncebox::store::Clocked;
use oncebox::verify::{Draft, Provider, Verifier};
use oncebox::{Context, Failure, Inbox, Json, Sqlite, State, providers};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const HOUR: Duration = Duration::from_hours(1);

async fn book(
    State(store): State<Sqlite>,
    ctx: Context,
    Json(event): Json<Value>,
) -> Result<(), Failure> {
    let invoice = &event["data"]["object"];
    let behind = SystemTime::now().duration_since(store.clock().now()).unwrap_or_default();
    if (HOUR * 3..HOUR * 9).contains(&behind) {
        return Err(Failure::never(format!(
            "the ledger refused {}: period is closed",
            invoice["id"]
        )));
    }
    if invoice["currency"] != "eur" {
        return Err(Failure::never(format!("no exchange rate for {}", invoice["currency"])));
    }
    ctx.once("ledger", async |_| anyhow::Ok(())).await?;
    Ok(())
}

struct Traffic {
    inbox: Inbox,
    store: Sqlite,
    stripe: Provider,
    github: Provider,
    random: StdRng,
}

impl Traffic {
    /// Delivers some events at the store's time, a few of them twice and a few forged.
    async fn burst(&mut self, events: u32) -> anyhow::Result<()> {
        let (now, mut requests) = (self.store.clock().now(), Vec::new());
        for _ in 0..events {
            let (number, luck) = (self.random.random::<u64>(), self.random.random_range(0..200));
            let kind = match luck {
                0..3 => "charge.dispute.created",
                3..70 => "invoice.paid",
                70..85 => "charge.refunded",
                _ => "customer.updated",
            };
            let event = json!({
                "id": format!("evt_{number:016x}"),
                "type": kind,
                "created": now.duration_since(UNIX_EPOCH)?.as_secs(),
                "data": { "object": {
                    "id": format!("in_{}", number % 100_000),
                    "amount": 500 + number % 20_000,
                    "currency": if luck == 3 { "chf" } else { "eur" },
                    "description": "<b>Pro plan</b> <script>document.title = 'ran'</script>",
                } },
            });
            let (source, mut request) = if luck < 160 {
                ("stripe", self.stripe.sign(&Draft::new(event.to_string(), now))?)
            } else {
                let push = Draft::new(json!({ "after": format!("{number:x}") }).to_string(), now);
                ("github", self.github.sign(&push.id(format!("{number:016x}")).kind("push"))?)
            };
            match number % 50 {
                0 | 1 => requests.push((source, request.clone())),
                2 => *request.body_mut() = "forged".into(),
                _ => {}
            }
            requests.push((source, request));
        }
        join_all(requests.into_iter().map(|(source, it)| self.inbox.receive(source, it))).await;
        Ok(())
    }

    /// Plays the last 24 hours by moving the store's clock.
    async fn play_yesterday(&mut self) -> anyhow::Result<()> {
        let operator = self.inbox.operator()?;
        for step in 0..72 {
            self.store.clock().set(SystemTime::now() - HOUR / 3 * (71 - step));
            let daylight = (f64::from(step) / 72.0 * std::f64::consts::PI).sin();
            let events = 12 + (daylight * 36.0) as u32 + self.random.random_range(0..12);
            self.burst(events).await?;
            while operator.counts().await?.iter().any(|source| source.waiting + source.running > 0)
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        // The clock has outrun the worker's last sign of life.
        while !operator.health().await.is_ok() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (mut args, scratch) = (std::env::args().skip(1), tempfile::tempdir()?);
    let listener =
        tokio::net::TcpListener::bind(args.next().unwrap_or("127.0.0.1:3000".into())).await?;
    let store = Sqlite::open(args.next().map_or(scratch.path().join("inbox.db"), Into::into))?;
    let (stripe, github) = (providers::stripe("whsec_example")?, providers::github("example")?);
    let inbox = Inbox::builder(store.clone())
        .state(store.clone())
        .source("stripe", stripe.clone())
        .source("github", github.clone())
        .on("stripe", ["invoice.paid", "charge.refunded"], book)
        .on("stripe", "customer.*", async |_: Context| anyhow::Ok(()))
        .on("github", "push", async |_: Context| anyhow::Ok(()))
        .deploy_grace(Duration::ZERO)
        .build()?;
    tokio::spawn(inbox.run_workers(std::future::pending::<()>()));

    let password = format!("{:032x}", rand::random::<u128>());
    let admin = Admin::with_password(inbox.operator()?, &password)?;
    let router = axum::Router::new()
        .nest_service("/webhooks", inbox.service())
        .nest_service("/admin", admin);

    let mut traffic = Traffic { inbox, store, stripe, github, random: StdRng::seed_from_u64(7) };
    traffic.play_yesterday().await?;
    println!("Open http://demo:{password}@{}/admin", listener.local_addr()?);
    tokio::spawn(async move {
        while traffic.burst(1).await.is_ok() {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    });
    tokio::select! {
        served = axum::serve(listener, router) => served?,
        stopped = tokio::signal::ctrl_c() => stopped?,
    }
    Ok(())
}
