//! Two charges whose responses are lost, and neither is made twice.
//!
//! The first goes to an endpoint that takes an idempotency key, so it is retried. The second goes
//! to one that takes none: it stays unknown until the bank's webhook settles it.
//!
//! `cargo run --example charge_once -F reqwest,sqlite,axum`

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use axum::routing::post;
use oncebox::outbound::{self, Api, Client, OperationId, Outcome, Policy, Request, Settlement};
use oncebox::verify::{Draft, Verifier};
use oncebox::{Inbox, Json, Sqlite, State, providers};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;

const WEBHOOK_SECRET: &str = "whsec_ZXhhbXBsZSBvbmx5LCBub3QgYSBzZWNyZXQ=";

#[derive(Clone)]
struct App {
    store: Sqlite,
    settled: Arc<Notify>,
}

async fn payment_confirmed(State(app): State<App>, Json(event): Json<Value>) -> anyhow::Result<()> {
    let payment = &event["data"];
    let id = OperationId::new("bank", payment["reference"].as_str().context("no reference")?);
    let happened = Settlement::Happened(payment.clone());
    outbound::settle(&app.store, &id, happened, "payment.confirmed").await?;
    app.settled.notify_one();
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let dir = tempfile::tempdir()?;
    let app = App { store: Sqlite::open(dir.path().join("shop.db"))?, settled: Arc::default() };
    let inbox = Inbox::builder(app.store.clone())
        .state(app.clone())
        .source("bank", providers::standard_webhooks(WEBHOOK_SECRET)?)
        .on("bank", "payment.confirmed", payment_confirmed)
        .build()?;
    let shop_url = serve(axum::Router::new().nest_service("/webhooks", inbox.service())).await?;
    let bank = Bank::default();
    let bank_url = serve(bank.router()).await?;

    let api = Api::new("bank")
        .key_header("Idempotency-Key", Duration::from_hours(24))
        .policy(Policy::default().timeout(Duration::from_secs(2)));
    let client = Client::new(app.store.clone(), api)?;
    let write = |name: &str, path: &str| {
        let body = json!({ "reference": name, "cents": 4200 });
        client.write(
            name,
            Request::post(format!("{bank_url}{path}")).bearer("sk_example").json(&body),
        )
    };
    let show = async |name: &str| {
        let history = outbound::history(&app.store, &OperationId::new("bank", name)).await?;
        println!("{}\n", history.context("no journal")?);
        anyhow::Ok(())
    };

    let payment: Value = write("order-1042-charge", "/cards").await.into_result()?.json()?;
    println!("Retried under its key: {payment}");
    show("order-1042-charge").await?;

    let transfer = || write("order-1043-charge", "/transfers").without_key();
    match transfer().await {
        Outcome::Unknown(error) => println!("Not retried, since it has no key: {error}"),
        other => bail!("the response should have been lost: {other:?}"),
    }
    bank.confirm("order-1043-charge", &format!("{shop_url}/webhooks/bank")).await?;
    inbox.run_workers(app.settled.notified()).await;
    let payment: Value = transfer().await.into_result()?.json()?;
    println!("Settled by the webhook: {payment}");
    show("order-1043-charge").await?;

    let books = bank.0.lock().unwrap();
    println!("The bank got {} requests and made {} charges.", books.requests, books.charges.len());
    Ok(())
}

/// A bank that makes each charge at once, and never manages to say so.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    requests: u32,
    charges: Vec<Value>,
    by_key: HashMap<http::HeaderValue, Value>,
}

impl Bank {
    fn router(&self) -> axum::Router {
        let (cards, transfers) = (self.clone(), self.clone());
        let card = move |headers: http::HeaderMap, body| {
            cards.charge(headers.get("idempotency-key").cloned(), body)
        };
        axum::Router::new()
            .route("/cards", post(card))
            .route("/transfers", post(move |body| transfers.charge(None, body)))
    }

    async fn charge(
        self,
        key: Option<http::HeaderValue>,
        mut payment: axum::Json<Value>,
    ) -> axum::Json<Value> {
        {
            let mut books = self.0.lock().unwrap();
            books.requests += 1;
            if let Some(earlier) = key.as_ref().and_then(|key| books.by_key.get(key)) {
                return earlier.clone().into();
            }
            payment["id"] = json!(books.charges.len() + 1);
            books.charges.push(payment.0.clone());
            books.by_key.extend(key.map(|key| (key, payment.0)));
        }
        std::future::pending().await
    }

    async fn confirm(&self, reference: &str, url: &str) -> anyhow::Result<()> {
        let charges = self.0.lock().unwrap().charges.clone();
        let payment = charges.iter().find(|charge| charge["reference"] == reference);
        let event = json!({ "type": "payment.confirmed", "data": payment }).to_string();
        let draft = Draft::new(event, SystemTime::now()).uri(url.parse()?);
        let signed = providers::standard_webhooks(WEBHOOK_SECRET)?.sign(&draft)?;
        reqwest::Client::new().execute(signed.try_into()?).await?.error_for_status()?;
        Ok(())
    }
}

async fn serve(router: axum::Router) -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}
