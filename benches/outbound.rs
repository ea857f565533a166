//! Journalled writes over loopback, on SQLite: how fast they go, and how well they keep to a limit.
//!
//! `cargo bench --bench outbound -F reqwest,sqlite` takes about 45 s.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::routing::post;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use oncebox::Sqlite;
use oncebox::limit::{Limiter, Tier};
use oncebox::outbound::{Api, Client, Request};
use tokio::net::TcpListener;

const PER_SECOND: usize = 5;

/// When the last second's calls came, and how many calls have been refused.
type Window = Arc<Mutex<(VecDeque<Instant>, u32)>>;

async fn limited(window: Window) -> StatusCode {
    let (recent, refused) = &mut *window.lock().unwrap();
    recent.retain(|at| at.elapsed() < Duration::from_secs(1));
    if recent.len() >= PER_SECOND {
        *refused += 1;
        return StatusCode::TOO_MANY_REQUESTS;
    }
    recent.push_back(Instant::now());
    StatusCode::OK
}

async fn write_all(api: Api, url: &str, calls: usize, callers: usize) -> anyhow::Result<f64> {
    let dir = tempfile::tempdir()?;
    let client = Client::new(Sqlite::open(dir.path().join("store"))?, api)?;
    let write = |n: usize| client.write(n.to_string(), Request::post(url).json(&n)).into_future();
    let started = Instant::now();
    let mut outcomes = stream::iter(0..calls).map(write).buffer_unordered(callers);
    while let Some(outcome) = outcomes.next().await {
        outcome.into_result()?;
    }
    Ok(started.elapsed().as_secs_f64())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let window = Window::default();
    let shared = Arc::clone(&window);
    let router = axum::Router::new()
        .route("/free", post(async || "{}"))
        .route("/limited", post(move || limited(shared)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());

    for (calls, callers) in [(300, 1), (3000, 64)] {
        let seconds = write_all(Api::stripe(), &format!("{url}/free"), calls, callers).await?;
        println!("{callers:>2} at a time: {:.0} writes/s", calls as f64 / seconds);
    }

    let api = Api::stripe().throttle(Limiter::new([Tier::per_second(PER_SECOND as u32)])?, "bench");
    let seconds = write_all(api, &format!("{url}/limited"), 200, 200).await?;
    let (least, refused) = (200 / PER_SECOND - 1, window.lock().unwrap().1);
    println!("200 at {PER_SECOND} a second: {seconds:.1} s (at least {least}), {refused} refused");
    Ok(())
}
