use bytes::Bytes;
use http::HeaderValue;
use oncebox::providers;
use oncebox::verify::{Field, Fields, Outcome, Verifier};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

/// Changes, adds or drops one byte.
fn mutate(bytes: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let at = rng.random_range(0..=bytes.len());
    match rng.random_range(0..3) {
        0 if at < bytes.len() => bytes[at] ^= rng.random_range(1..=255u8),
        1 if at < bytes.len() => drop(bytes.remove(at)),
        _ => bytes.insert(at, rng.random()),
    }
    bytes
}

fn noise(rng: &mut StdRng) -> Vec<u8> {
    let pieces = r#"{ } [ ] " \ : , ; = & % 0 - 1e999 null \ud800 é "id" "type" "events" "signature" v1 t= v0= sha256= 99999999999999999999"#;
    let pieces: Vec<_> =
        pieces.split(' ').map(str::as_bytes).chain([&b" "[..], b"\xff", b"\0"]).collect();
    (0..rng.random_range(0..24)).flat_map(|_| pieces.choose(rng).unwrap().iter().copied()).collect()
}

#[test]
fn any_change_to_a_signed_body_is_rejected() {
    let mut rng = StdRng::seed_from_u64(1);
    for vector in vectors().filter(|vector| vector.expect == "accept") {
        let is_signed = vector.verified().events()[0].delivery.authenticated.body
            || vector.provider == "paypal";
        if !is_signed {
            continue;
        }
        let (verifier, mut request, body) = (vector.verifier(), vector.request(), vector.body());
        let fields =
            |form| form_urlencoded::parse(form).flat_map(|(a, b)| [a, b]).collect::<String>();
        let signed_fields = fields(&body);
        for _ in 0..20 {
            let changed = mutate(&body, &mut rng);
            // Twilio signs the decoded fields run together, and not how they are spelled.
            let is_same = vector.provider == "twilio"
                && form_urlencoded::parse(&changed).flat_map(|(a, b)| [a, b]).collect::<String>()
                    == signed_fields;
            *request.body_mut() = changed.into();
            assert!(
                is_same || verifier.verify((&request).into(), vector.time()).is_err(),
                "{}",
                vector.title()
            );
        }
    }
}

#[test]
fn any_change_to_a_signed_header_is_rejected() {
    let signed = [
        "signature",
        "-sig",
        "hmac",
        "timestamp",
        "-time",
        "-token",
        "message-id",
        "transmission-id",
        "x-request-id",
    ];
    let unsigned = ["linear-timestamp", "sentry-hook-timestamp", "i-twilio-idempotency-token"];
    let ignored = |provider: &str, name: &str| {
        name == "x-square-signature"
            || name == "x-hubspot-signature"
            || (name == "x-hub-signature" && provider != "intercom")
    };
    for vector in vectors().filter(|vector| vector.name == "valid") {
        let verifier = vector.verifier();
        for (name, value) in vector.request().headers() {
            let is_signed =
                signed.iter().any(|it| name.as_str().contains(it)) || name == "webhook-id";
            if !is_signed
                || unsigned.contains(&name.as_str())
                || ignored(&vector.provider, name.as_str())
            {
                continue;
            }
            for at in 0..value.len() {
                let mut changed = value.as_bytes().to_vec();
                changed[at] = if changed[at] == b'1' { b'2' } else { b'1' };
                let mut request = vector.request();
                request.headers_mut().insert(name, HeaderValue::from_bytes(&changed).unwrap());
                let result = verifier.verify((&request).into(), vector.time());
                assert!(result.is_err(), "{} {name} at {at}", vector.title());
            }
        }
    }
}

#[test]
fn any_change_to_a_signed_field_is_rejected() {
    let item = "/notificationItems/1/NotificationRequestItem";
    let adyen = "pspReference merchantAccountCode merchantReference amount/value amount/currency eventCode success";
    let adyen =
        adyen.split(' ').map(|path| (vector("adyen", "two_items"), format!("{item}/{path}")));
    let mailgun = ["timestamp", "token"]
        .map(|name| (vector("mailgun", "valid"), format!("/signature/{name}")));
    for (vector, pointer) in adyen.chain(mailgun) {
        let mut body: Value = serde_json::from_slice(&vector.body()).unwrap();
        *body.pointer_mut(&pointer).unwrap() = json!("1780000001");
        assert_eq!(
            vector.with_body(body.to_string()).verify().unwrap_err().code(),
            "mismatch",
            "{pointer}"
        );
    }
}

#[test]
fn no_request_panics_a_verifier() {
    let mut rng = StdRng::seed_from_u64(2);
    for vector in vectors() {
        let verifier = vector.verifier();
        for _ in 0..15 {
            let mut request = vector.request();
            let mut garble = |bytes: &[u8]| match rng.random_range(0..4) {
                0 => noise(&mut rng),
                1 => mutate(bytes, &mut rng),
                _ => bytes.to_vec(),
            };
            for value in request.headers_mut().values_mut() {
                *value = HeaderValue::from_bytes(&garble(value.as_bytes()))
                    .unwrap_or(HeaderValue::from_static(""));
            }
            *request.body_mut() = garble(request.body()).into();
            if let Ok(uri) = http::Uri::try_from(garble(request.uri().to_string().as_bytes())) {
                *request.uri_mut() = uri;
            }
            if let Err(rejection) = verifier.verify((&request).into(), vector.time()) {
                assert_eq!(
                    (rejection.reply().status().as_u16(), rejection.reply().body().len()),
                    (401, 0)
                );
                assert!(!rejection.to_string().contains(char::is_control));
            }
        }
    }
}

#[test]
fn no_signed_body_is_refused() {
    let mut rng = StdRng::seed_from_u64(3);
    // Linear and Mailgun keep what the check needs inside the body.
    let signs_anything =
        |name: &&str| !ASYMMETRIC.contains(name) && !["linear", "mailgun"].contains(name);
    for vector in providers::names().filter(signs_anything).map(|name| vector(name, "valid")) {
        let verifier = vector.verifier();
        let valid = if vector.provider == "adyen" { b"{}".to_vec() } else { vector.body() };
        for _ in 0..100 {
            let body = if rng.random() { noise(&mut rng) } else { mutate(&valid, &mut rng) };
            let mut draft = draft(&body);
            draft.uri = "/?data.id=1".parse().unwrap();
            let result = verify(&verifier, &verifier.sign(&draft).unwrap());
            let Ok(Outcome::Verified(verified)) = result else {
                panic!("{}: {result:?}", vector.title())
            };
            assert_eq!(verified.events()[0].delivery.body, body);
        }
    }
}

fn random_json(rng: &mut StdRng, depth: u32) -> Value {
    let texts = ["a", "b", "0", "\"", "\\", "}]", "é\n", "\u{1f4a5}"];
    let text = |rng: &mut StdRng| texts.choose(rng).unwrap().to_string();
    match rng.random_range(0..if depth == 0 { 3 } else { 8 }) {
        0 => text(rng).into(),
        1 => rng.random::<i64>().into(),
        2 => [json!(null), json!(true), json!(-1.5)].choose(rng).unwrap().clone(),
        3 => (0..rng.random_range(0..3)).map(|_| random_json(rng, depth - 1)).collect(),
        _ => Value::Object(
            (0..rng.random_range(0..8)).map(|_| (text(rng), random_json(rng, depth - 1))).collect(),
        ),
    }
}

#[test]
fn fields_agree_with_a_full_parser() {
    let mut rng = StdRng::seed_from_u64(4);
    let pointers = ["/a", "/0", "/a/b", "/a/0", "/b/\"/a", "/é\n", "/\\/}]"];
    let fields = pointers.map(Field::json);
    let prepared = Fields::new(&fields).unwrap();
    let request = http::Request::new(Bytes::new());
    for _ in 0..2000 {
        let value = random_json(&mut rng, 3);
        let text = if rng.random() { format!("{value:#}") } else { value.to_string() };
        let reading = prepared.read((&request).into(), text.as_bytes());
        for (pointer, field) in pointers.iter().zip(&fields) {
            let expected = match value.pointer(pointer) {
                Some(Value::String(text)) => Some(text.clone()),
                Some(Value::Number(number)) => Some(number.to_string()),
                _ => None,
            };
            assert_eq!(
                reading.bytes(field).as_deref(),
                expected.as_deref().map(str::as_bytes),
                "{text}"
            );
        }
    }
}
