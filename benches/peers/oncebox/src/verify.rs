//! Checks a second of one Stripe signature on 256 bytes: `verify-bench oncebox|webhook-verify`.
//!
//! Both check the signature and its time, read the clock for that, and do nothing else.

use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use axum::body::Bytes;
use axum::http;
use harness::{Messages, Report, SECRET, stripe_signature};
use webhook_verify::{Provider, Secret, VerifyOptions};

fn main() -> Result<()> {
    let body = Messages::new(256).make().body;
    let request = http::Request::post(harness::PATH)
        .header("content-type", "application/json; charset=utf-8")
        .header("stripe-signature", stripe_signature(&body))
        .header("user-agent", "Stripe/1.0")
        .body(Bytes::from(body))?;
    let report = match std::env::args().nth(1).as_deref() {
        Some("oncebox") => {
            let stripe = oncebox::providers::stripe(SECRET)?;
            time(|| Ok(stripe.check(black_box(&request).into(), SystemTime::now())?))?
        }
        Some("webhook-verify") => {
            let secret = Secret::new(SECRET);
            time(|| {
                let (headers, body) = black_box((request.headers(), request.body()));
                let options = VerifyOptions::default();
                Ok(webhook_verify::verify(Provider::Stripe, headers, body, &secret, options)?)
            })?
        }
        _ => bail!("name a contestant: oncebox or webhook-verify"),
    };
    println!("{report}");
    Ok(())
}

fn time(check: impl Fn() -> Result<()>) -> Result<Report> {
    let (started, mut checks) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(1) {
        (0..1000).try_for_each(|_| check())?;
        checks += 1000;
    }
    Ok(Report::rate(checks, started.elapsed()))
}
