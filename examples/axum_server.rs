//! The smallest real server on axum: Stripe deliveries at `POST /webhooks/stripe`.
//!
//! `WEBHOOK_SECRET=whsec_… cargo run --example axum_server -F sqlite,axum`
//!
//! `DATABASE_URL` is a file path, or with `-F postgres` a `postgres://` URL.

use std::env;

use anyhow::Context;
use oncebox::{Database, Event, Inbox, providers};
use tokio::signal::unix::{SignalKind, signal};

async fn handle(event: Event) {
    println!("handled {}", event.id.as_deref().unwrap_or_default());
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = env::var("ADDR").unwrap_or("127.0.0.1:3000".into());
    let database = env::var("DATABASE_URL").unwrap_or("oncebox.db".into());
    let secret = env::var("WEBHOOK_SECRET").context("set WEBHOOK_SECRET to the signing secret")?;

    let stripe = providers::stripe(secret)?;
    let inbox = Inbox::builder(Database::open(&database).await?)
        .source("stripe", stripe)
        .on("stripe", "*", handle)
        .build()?;
    let app = axum::Router::new().nest_service("/webhooks", inbox.service());

    let mut terminate = signal(SignalKind::terminate())?;
    let listener = tokio::net::TcpListener::bind(address.trim()).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    let server = axum::serve(listener, app).with_graceful_shutdown(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    });

    // The workers go on until the server has stopped, and then finish what they have started.
    Ok(inbox.run_workers(server).await?)
}
