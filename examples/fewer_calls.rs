//! Checks a batch of invoices without meeting the API's rate limit, and asks again only about the
//! one that a webhook says has changed.
//!
//! `cargo run --example fewer_calls -F reqwest`

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use axum::extract::Path;
use futures_util::future::try_join_all;
use moka::future::Cache;
use oncebox::limit::{Limiter, Tier};
use oncebox::outbound::{Api, Client, Request};
use oncebox::verify::{Draft, Verifier};
use oncebox::{Inbox, Json, Memory, State, providers};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Notify;

const INVOICES: u32 = 12;

#[derive(Clone, Deserialize)]
struct Invoice {
    paid: bool,
}

#[derive(Clone)]
struct Billing {
    client: Client,
    url: String,
    /// One cache for each account, since the same URL gives another account other invoices.
    cache: Cache<u32, Invoice>,
    invalidated: Arc<Notify>,
}

impl Billing {
    /// Callers that miss together share one call, and errors are not cached.
    async fn invoice(&self, number: u32) -> Result<Invoice, Arc<oncebox::Error>> {
        let request = Request::get(format!("{}/invoices/{number}", self.url)).bearer("sk_example");
        self.cache.try_get_with(number, async { self.client.read(request).await?.json() }).await
    }
}

#[derive(Deserialize)]
struct InvoicePaid {
    invoice: u32,
}

async fn invoice_paid(
    State(billing): State<Billing>,
    Json(event): Json<InvoicePaid>,
) -> anyhow::Result<()> {
    billing.cache.invalidate(&event.invoice).await;
    billing.invalidated.notify_one();
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (provider, store) = (Arc::new(Provider::default()), Memory::new());
    let api = Api::new("billing").throttle(Limiter::new([Tier::per_second(5)])?, "our-account");
    let billing = Billing {
        client: Client::new(store.clone(), api)?,
        url: Arc::clone(&provider).serve().await?,
        // The lifetime bounds the harm of a webhook that is lost, or that overtakes a read.
        cache: Cache::builder().max_capacity(10_000).time_to_live(Duration::from_mins(10)).build(),
        invalidated: Arc::default(),
    };
    let verifier = || providers::stripe("whsec_example");
    let inbox = Inbox::builder(store)
        .state(billing.clone())
        .source("billing", verifier()?)
        .on("billing", "invoice.paid", invoice_paid)
        .build()?;

    let check_all = async |pass: &str| {
        let started = Instant::now();
        let invoices = try_join_all((1..=INVOICES).map(|number| billing.invoice(number))).await?;
        let paid = invoices.iter().filter(|invoice| invoice.paid).count();
        let calls = provider.calls.swap(0, SeqCst);
        println!("{pass}: {paid} of {INVOICES} paid, {calls} calls, {:.1?}", started.elapsed());
        anyhow::Ok(())
    };
    check_all("First pass").await?;
    check_all("Second pass").await?;

    provider.paid_invoice.store(7, SeqCst);
    let event = json!({ "id": "evt_1", "type": "invoice.paid", "invoice": 7 }).to_string();
    inbox.receive("billing", verifier()?.sign(&Draft::new(event, SystemTime::now()))?).await;
    inbox.run_workers(billing.invalidated.notified()).await;
    check_all("After the webhook").await
}

/// Stands in for the billing provider.
#[derive(Default)]
struct Provider {
    calls: AtomicU32,
    paid_invoice: AtomicU32,
}

impl Provider {
    async fn serve(self: Arc<Self>) -> std::io::Result<String> {
        let invoice = move |Path(number): Path<u32>| async move {
            self.calls.fetch_add(1, SeqCst);
            axum::Json(json!({ "paid": number == self.paid_invoice.load(SeqCst) }))
        };
        let router = axum::Router::new().route("/invoices/{number}", axum::routing::get(invoice));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(url)
    }
}
