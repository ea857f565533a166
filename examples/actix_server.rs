//! The smallest real server on actix-web: Stripe deliveries at `POST /webhooks/stripe`.
//!
//! `WEBHOOK_SECRET=whsec_… cargo run --example actix_server -F sqlite,actix`
//!
//! `DATABASE_URL` is a file path, or with `-F postgres` a `postgres://` URL.

use std::env;

use actix_web::{App, HttpServer};
use anyhow::Context;
use oncebox::{Database, Event, Inbox, providers};

async fn handle(event: Event) {
    println!("handled {}", event.id.as_deref().unwrap_or_default());
}

#[actix_web::main]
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
    let webhooks = inbox.service().at("/webhooks");

    // actix stops by itself on SIGTERM and Ctrl-C.
    let server = HttpServer::new(move || App::new().service(webhooks.clone()))
        .shutdown_timeout(5)
        .bind(address.trim())?;
    eprintln!("listening on {}", server.addrs()[0]);

    // The workers go on until the server has stopped, and then finish what they have started.
    Ok(inbox.run_workers(server.run()).await?)
}
