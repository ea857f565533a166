//! What a webhook's sender controls: signature headers, times, queries and bodies.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use oncebox::verify::{
    Draft, Field, Fields, Outcome, Scheme, Signature, TimeFormat, Timestamp, Verifier,
};
use oncebox::{Inbox, Memory, Source, providers};
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::Value;

use super::mutate::{Fuzzer, Input};
use super::vectors::{Request, draft, vectors, verify};
use crate::scaled;

#[test]
fn no_change_to_a_request_passes_for_what_its_signature_vouches_for() {
    let (fuzzer, mut accepted) = (&mut Fuzzer::new(), 0);
    for vector in vectors().filter(|vector| vector.expect != "reject") {
        let (verifier, genuine) = (vector.verifier(), vector.request());
        let sent = match vector.verify() {
            Ok(Outcome::Verified(verified)) => verified.into_parts().0,
            _ => Vec::new(),
        };
        for _ in 0..scaled(40) {
            let (request, _input) = tamper(&genuine, fuzzer);
            let events = match verifier.verify((&request).into(), vector.time()) {
                Ok(Outcome::Verified(verified)) => verified.into_parts().0,
                Ok(_handshake) => continue,
                Err(rejection) => {
                    assert!(!rejection.to_string().contains(char::is_control), "{rejection:?}");
                    continue;
                }
            };
            accepted += 1;
            for event in events.iter().filter(|_| !sent.is_empty()) {
                let (vouched, title) = (event.delivery.authenticated, vector.title());
                assert!(!vouched.body || request.body() == genuine.body(), "{title}: body");
                assert!(!vouched.id || sent.iter().any(|it| it.id == event.id), "{title}: id");
                assert!(
                    !vouched.kind || sent.iter().any(|it| it.kind == event.kind),
                    "{title}: type"
                );
            }
        }
    }
    assert!(accepted > 100, "changes to what is not signed must get through");
}

fn tamper(genuine: &Request, fuzzer: &mut Fuzzer) -> (Request, Input) {
    let mut request = genuine.clone();
    let headers: Vec<_> = genuine.headers().iter().collect();
    let input = match (fuzzer.rng.random_range(0..6), headers.choose(&mut fuzzer.rng)) {
        (0, _) => {
            let query = fuzzer.mutate(genuine.uri().query().unwrap_or_default().as_bytes());
            let uri = format!("{}?{}", genuine.uri().path(), query.text());
            *request.uri_mut() = uri.parse().unwrap_or_default();
            query
        }
        (1 | 2, _) | (_, None) => {
            let body = fuzzer.mutate(genuine.body());
            *request.body_mut() = body.0.clone().into();
            body
        }
        (choice, Some(&(name, value))) => {
            let value = fuzzer.mutate(value.as_bytes());
            request.headers_mut().insert(name, value.header());
            if choice == 3 {
                request.headers_mut().append(name, genuine.headers()[name].clone());
            }
            value
        }
    };
    (request, input)
}

#[test]
fn no_provider_refuses_a_body_that_it_has_signed() {
    let (fuzzer, mut signed) = (&mut Fuzzer::new(), 0);
    for vector in vectors().filter(|vector| vector.expect == "accept") {
        let verifier = vector.verifier();
        for _ in 0..scaled(20) {
            let body = fuzzer.mutate(&vector.body());
            // Some hold only a public key, and some need a place in the body for the signature.
            let Ok(request) = verifier.sign(&draft(&body.0)) else { continue };
            signed += 1;
            match verify(&verifier, &request) {
                Ok(Outcome::Verified(verified)) => {
                    assert!(!verified.events().is_empty(), "{}", vector.title());
                    for event in verified.events() {
                        assert_eq!(event.delivery.body, request.body());
                        assert!(
                            event.span.clone().is_none_or(|it| request.body().get(it).is_some())
                        );
                    }
                }
                Ok(_handshake) => {}
                Err(rejection) => panic!("{}: {rejection}", vector.title()),
            }
        }
    }
    assert!(signed > 1000);
}

#[test]
fn fields_are_read_as_a_json_parser_reads_them() {
    let seeds = [
        r#"{"id":"evt_1","data":{"id":12,"list":[{"id":"é\n"},-1.5e3]},"x":"\"id\":\\"}"#,
        r#" { "data" : { "list" : [ [ "]" ] , "\ud83d\ude00" ] } , "id" : 1 , "\u0069d" : 2 } "#,
        r#"{"data":{"id":"old"},"data":{"list":{"0":{"id":"a"},"1":true}},"id":null}"#,
    ];
    let paths = ["/id", "/data/id", "/data/list/0/id", "/data/list/1"];
    let fields = Fields::new(&paths.map(Field::json)).unwrap();
    let (request, mut valid) = (Request::default(), 0);
    for input in Fuzzer::inputs(&seeds, 20_000) {
        let reading = fields.read((&request).into(), &input.0);
        let found = paths.map(|path| reading.bytes(&Field::json(path)));
        let Ok(parsed) = serde_json::from_slice::<Value>(&input.0) else { continue };
        valid += 1;
        for (path, found) in paths.iter().zip(found) {
            match parsed.pointer(path) {
                Some(number @ Value::Number(_)) => {
                    assert_eq!(&serde_json::from_slice::<Value>(&found.unwrap()).unwrap(), number);
                }
                other => {
                    let text = other.and_then(Value::as_str).filter(|text| !text.is_empty());
                    assert_eq!(found.as_deref(), text.map(str::as_bytes), "{path}");
                }
            }
        }
    }
    assert!(valid > 1000);
}

#[test]
fn only_the_time_that_was_signed_is_accepted() {
    use TimeFormat::*;
    for format in [Seconds, Millis, SecondsOrMillis, Rfc3339] {
        let scheme = Scheme::new("acme")
            .signature(Signature::header("signature"))
            .timestamp(Timestamp::header("time").format(format))
            .signs("{timestamp}.{body}");
        let verifier = scheme.with_secrets("secret").unwrap();
        let mut request = verifier.sign(&draft("{}")).unwrap();
        let signed = request.headers()["time"].to_str().unwrap().to_owned();
        for input in Fuzzer::inputs(&[&signed], 2000) {
            let unchanged = input.header().as_bytes().trim_ascii() == signed.as_bytes();
            request.headers_mut().insert("time", input.header());
            assert_eq!(verify(&verifier, &request).is_ok(), unchanged);
        }
    }
}

#[tokio::test]
async fn any_version_and_any_path_get_an_answer() {
    let stripe = Arc::new(providers::stripe("whsec_test").unwrap());
    let (key, version) = (|| Field::json("key"), || Field::json("version"));
    let secret_of = async |_| anyhow::Ok(Some("whsec_test"));
    let inbox = Inbox::builder(Memory::new())
        .source("whole", Source::new(stripe.clone()).order_by(key(), version()))
        .source("seconds", Source::new(stripe.clone()).order_by_seconds(key(), version()))
        .source("shops", Source::per_tenant(providers::scheme("stripe").unwrap(), secret_of))
        .build()
        .unwrap();
    let signed = |body: Bytes| stripe.sign(&Draft::new(body, SystemTime::now())).unwrap();
    for input in Fuzzer::inputs(&["1780000000.25", "2026-05-28T20:26:40.5+02:00"], 1000) {
        let body = Bytes::from([br#"{"key":1,"version":""#, &input.0[..], br#""}"#].concat());
        for source in ["whole", "seconds"] {
            assert_eq!(inbox.receive(source, signed(body.clone())).await.status(), 200);
        }
    }
    for input in Fuzzer::inputs(&["/shops/caf%C3%A9", "whole/"], 1000) {
        let status = inbox.receive(&input.text(), signed("{}".into())).await.status();
        assert!(status == 200 || status == 404, "{status}");
    }
}
