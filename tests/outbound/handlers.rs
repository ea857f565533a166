//! `?` in a handler carries the class.

use oncebox::outbound::{Api, Client};
use oncebox::store::{Archive, Clocked, Outcome, Serial};
use oncebox::verify::{Draft, Verifier};
use oncebox::{Inbox, Memory, State, providers};
use tokio::time::{sleep, timeout};

use crate::support::*;

async fn charge(State((client, url)): State<(Client, String)>) -> anyhow::Result<()> {
    client.write("charge", charge_at(&url)).await.into_result()?;
    Ok(())
}

/// Runs one event until it has had an attempt for each of `expected`, an hour apart.
async fn attempts(api: Api, acts: Vec<Act>, expected: &[Outcome]) {
    let (server, store) = (Server::scripted(acts).await, Memory::new());
    let stripe = providers::stripe("whsec_example").unwrap();
    let draft = Draft::new(r#"{"id":"evt_1","type":"order.placed"}"#, store.clock().now());
    let request = stripe.sign(&draft).unwrap();
    let inbox = Inbox::builder(store.clone()).state((client(&store, api), server.url.clone()));
    let inbox = inbox.source("shop", stripe).on("shop", "order.placed", charge).build().unwrap();
    assert_eq!(inbox.receive("shop", request).await.status(), 200);

    let outcomes = async || {
        let attempts = store.history(Serial(1)).await.unwrap().unwrap().attempts;
        attempts.iter().map(|attempt| attempt.outcome).collect::<Vec<_>>()
    };
    let watch = async {
        for made in 1..=expected.len() {
            while outcomes().await.len() < made {
                sleep(5 * MS).await;
            }
            sleep(50 * MS).await;
            assert_eq!((&outcomes().await[..], server.requests()), (&expected[..made], made));
            store.clock().advance(HOUR);
        }
    };
    timeout(HOUR / 60, inbox.run_workers(watch)).await.unwrap();
}

#[tokio::test]
async fn a_long_retry_after_becomes_the_events_due_time() {
    let acts = vec![answer(503, &["retry-after: 600"], ""), status(200)];
    attempts(keyed(), acts, &[Outcome::Postponed, Outcome::Succeeded]).await;
    attempts(keyless(), vec![answer(429, &["retry-after: 600"], "")], &[Outcome::Postponed]).await;
}

#[tokio::test]
async fn a_refusal_and_an_unknown_outcome_are_different_dead_letters() {
    attempts(keyless(), vec![status(422)], &[Outcome::Refused]).await;
    attempts(keyless(), vec![CLOSE], &[Outcome::Unknown]).await;
}
