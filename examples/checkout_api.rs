//! An API that charges each request once, and holds each caller to its rate limits.
//!
//! ```sh
//! cargo run --example checkout_api -F sqlite,axum
//! curl -i localhost:3000/charges -H 'X-Api-Key: alice' -H 'Idempotency-Key: 7f3a' \
//!     --json '{"order": "1042", "amount": 500}'
//! curl localhost:3000/usage -H 'X-Api-Key: alice'
//! ```
//!
//! It reads `ADDR` and `DATABASE_URL`, which is a file path, or with `-F postgres` a Postgres URL.
//! Any `X-Api-Key` names a caller here. A real API authenticates first, outside both guards.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::env;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Context;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use oncebox::Database;
use oncebox::idempotency::{Idempotency, NothingHappened};
use oncebox::limit::{Decision, Limiter, Request, Tier};
use oncebox::web::{IdempotencyGuard, RateLimit};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let database = env::var("DATABASE_URL").unwrap_or_else(|_| "checkout.db".into());

    let idempotency = Idempotency::new(Database::open(&database).await?);
    let usage = Arc::new(Usage::new());
    let meter = usage.clone();
    let tiers = [Tier::per_second(5), Tier::per_minute(100), Tier::per_hour(2_000)];
    let limiter = Limiter::builder(tiers)
        .on_decision(move |request, decision| meter.record(request, decision))
        .build()?;

    // The last layer is the outermost, so a request that is over its limit never takes a key.
    let app = Router::new()
        .route(
            "/charges",
            post(charge).route_layer(IdempotencyGuard::by_header(idempotency.clone(), "X-Api-Key")),
        )
        .route("/usage", get(report).with_state(usage))
        .route_layer(RateLimit::by_header(limiter, "X-Api-Key"));

    let mut terminate = signal(SignalKind::terminate())?;
    let listener = tokio::net::TcpListener::bind(address.trim())
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
        })
        .await?;
    idempotency.drained().await;
    Ok(())
}

#[derive(Deserialize)]
struct Charge {
    order: String,
    amount: std::num::NonZeroU64,
}

async fn charge(request: Result<Json<Charge>, JsonRejection>) -> Response {
    let Charge { order, amount } = match request {
        Ok(Json(charge)) => charge,
        // The caller can correct the request and keep its key.
        Err(mistake) => return (NothingHappened, mistake).into_response(),
    };
    println!("charged {}", order.escape_debug());
    let id = format!("ch_{:016x}", rand::random::<u64>());
    (StatusCode::CREATED, Json(json!({ "id": id, "order": order, "amount": amount })))
        .into_response()
}

/// What it takes to judge a request for higher limits. Refused requests count, as demand.
struct Usage {
    started: Instant,
    callers: Mutex<HashMap<String, Demand>>,
}

#[derive(Default)]
struct Demand {
    endpoints: BTreeMap<String, u64>,
    refused: u64,
    /// The requests in each busy second of the last hour.
    seconds: VecDeque<(u64, u64)>,
    /// The most requests in a second, a minute and an hour.
    peaks: [u64; 3],
}

impl Usage {
    /// Strangers choose the keys and the methods, so only so many of each are counted.
    const MOST_NAMES: usize = 1_000;

    fn new() -> Self {
        Self { started: Instant::now(), callers: Mutex::default() }
    }

    fn record(&self, request: &Request, decision: &Decision) {
        let mut callers = self.callers.lock().unwrap();
        if callers.len() >= Self::MOST_NAMES && !callers.contains_key(request.key) {
            return;
        }
        let demand = callers.entry(request.key.into()).or_default();
        demand.refused += u64::from(!decision.is_allowed());
        if demand.endpoints.len() < Self::MOST_NAMES
            || demand.endpoints.contains_key(request.endpoint)
        {
            *demand.endpoints.entry(request.endpoint.into()).or_default() += 1;
        }

        let now = self.started.elapsed().as_secs();
        demand.seconds.retain(|&(second, _)| now - second < 3600);
        match demand.seconds.back_mut() {
            Some((second, count)) if *second == now => *count += 1,
            _ => demand.seconds.push_back((now, 1)),
        }
        for (peak, window) in demand.peaks.iter_mut().zip([1, 60, 3600]) {
            let within =
                demand.seconds.iter().rev().take_while(|&&(second, _)| now - second < window);
            *peak = within.map(|(_, count)| count).sum::<u64>().max(*peak);
        }
    }
}

async fn report(
    State(usage): State<Arc<Usage>>,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    let key = headers.get("X-Api-Key").ok_or(StatusCode::UNAUTHORIZED)?;
    let callers = usage.callers.lock().unwrap();
    let demand =
        callers.get(&*String::from_utf8_lossy(key.as_bytes())).ok_or(StatusCode::NOT_FOUND)?;
    let mut busiest: Vec<_> = demand.endpoints.iter().collect();
    busiest.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let [second, minute, hour] = demand.peaks;
    Ok(Json(json!({
        "busiest_endpoints": busiest,
        "peak": { "second": second, "minute": minute, "hour": hour },
        "refused": demand.refused,
    })))
}
