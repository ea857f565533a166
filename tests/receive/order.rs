use oncebox::verify::{Field, Scheme, Signature};
use oncebox::{Event, Order, Source};

use crate::support::{Rig, signed, stored};

/// The order that `configure` gives to each item of a batch.
async fn orders(configure: impl Fn(Source) -> Source, items: &[String]) -> Vec<Option<Order>> {
    let scheme = Scheme::new("acme").signature(Signature::header("X-Signature")).batch("");
    let acme = scheme.without_id().with_secrets("a secret").unwrap();
    let rig = Rig::new(configure(Source::new(acme.clone())));
    assert_eq!(rig.status("hook", signed(&acme, format!("[{}]", items.join(",")))).await, 200);
    stored(&rig.store).await.into_iter().map(|event| event.order).collect()
}

async fn check(configure: fn(Source, Field, Field) -> Source, cases: &[(&str, Option<i64>)]) {
    let items: Vec<_> =
        cases.iter().map(|(at, _)| format!(r#"{{"sub":{{"id":7}},"at":{at}}}"#)).collect();
    let orders = orders(|it| configure(it, Field::json("sub.id"), Field::json("at")), &items).await;
    let expected = cases.iter().map(|&(_, version)| Some(Order { key: "7".into(), version }));
    assert_eq!(orders, expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_version_is_a_number_or_a_time() {
    let cases = [
        ("3", Some(3)),
        (r#"" -3 ""#, Some(-3)),
        ("3.0", Some(3)),
        ("1780000000123456789", Some(1_780_000_000_123_456_789)),
        (r#""1970-01-01T00:00:01.5Z""#, Some(1_500_000)),
        (r#""1970-01-01 02:00:01+0200""#, Some(1_000_000)),
        ("3.5", None),
        ("1e99", None),
        (r#""NaN""#, None),
        (r#""soon""#, None),
        ("null", None),
    ];
    check(Source::order_by, &cases).await;
}

#[tokio::test]
async fn seconds_keep_their_fraction() {
    let cases = [
        ("1780000000", Some(1_780_000_000_000_000)),
        (r#""1780000000.000201""#, Some(1_780_000_000_000_201)),
        (r#""1970-01-01T00:00:01Z""#, Some(1_000_000)),
    ];
    check(Source::order_by_seconds, &cases).await;
}

#[tokio::test]
async fn an_event_without_the_key_is_not_ordered() {
    let items = [r#"{"sub":"a"}"#.into(), "{}".into()];
    let orders = orders(|source| source.order_by_arrival(Field::json("sub")), &items).await;
    assert_eq!(orders, [Some(Order { key: "a".into(), version: None }), None]);
}

#[tokio::test]
async fn a_function_that_panics_loses_no_event() {
    let place = |event: &Event| {
        let version = serde_json::from_slice(&event.payload()).unwrap();
        Some(Order { key: event.source.clone(), version })
    };
    let orders = orders(|source| source.order_with(place), &["{}".into(), "5".into()]).await;
    assert_eq!(orders, [None, Some(Order { key: "hook".into(), version: Some(5) })]);
}
