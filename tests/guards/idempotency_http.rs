//! The idempotency guard over real HTTP. Each test runs on axum and on actix.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use oncebox::Memory;
use oncebox::idempotency::Idempotency;
use oncebox::store::Clocked;
use oncebox::verify::Field;

use crate::http_server::BOTH;
use crate::idempotency_api::{Caller, LARGE, Shop, is_replay, problem, serve};

struct Setting {
    alice: Caller,
    shop: Arc<Shop>,
    store: Memory,
    idempotency: Idempotency,
}

async fn on_both(configure: impl Fn(Idempotency) -> Idempotency, test: impl AsyncFn(Setting)) {
    for framework in BOTH {
        println!("on {framework:?}");
        let (store, shop) = (Memory::new(), Arc::default());
        let idempotency = configure(Idempotency::new(store.clone()));
        let server = serve(framework, idempotency.clone(), &shop);
        test(Setting { alice: Caller::new(server.address), shop, store, idempotency }).await;
    }
}

fn by_default(idempotency: Idempotency) -> Idempotency {
    idempotency
}

#[tokio::test]
async fn a_repeat_gets_the_stored_response_without_its_cookies() {
    on_both(by_default, async |Setting { alice, .. }| {
        let first = alice.pay("k\"1", "tea").await;
        assert!(!is_replay(&first));
        assert_eq!(first.headers()["set-cookie"], "session=secret");
        assert_eq!(first.bytes().await.unwrap(), b"\0\xfftea"[..]);

        for spelling in ["k\"1", r#""k\"1""#] {
            let repeat = alice.pay(spelling, "tea").await;
            let headers = repeat.headers();
            assert!(is_replay(&repeat) && !headers.contains_key("set-cookie"));
            assert_eq!(
                (repeat.status().as_u16(), headers["x-charge"].as_bytes()),
                (201, &b"1"[..])
            );
            assert_eq!(headers.get_all("link").iter().collect::<Vec<_>>(), ["</a>", "</b>"]);
            assert_eq!(repeat.bytes().await.unwrap(), b"\0\xfftea"[..]);
        }
        assert_eq!(alice.pay("k2", "fail").await.status(), 500);
        assert!(is_replay(&alice.pay("k2", "fail").await));
        assert_eq!(alice.runs().await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_key_belongs_to_one_caller_and_one_request() {
    on_both(by_default, async |Setting { mut alice, .. }| {
        alice.pay("k", "tea").await;
        let others = [
            alice.post("/a/pay", "coffee"),
            alice.post("/b/pay", "tea"),
            alice.post("/a/pay?tip=1", "tea"),
            alice.request(Method::PUT, "/a/pay").body("tea"),
        ];
        for other in others {
            let response = other.header("idempotency-key", "k").send().await.unwrap();
            assert_eq!(problem(response).await, "422 key_reused");
        }
        let bobs = Caller::new(alice.address).pay("k", "tea").await;
        assert_eq!(bobs.headers()["x-charge"], "2");

        alice.name.clear();
        assert_eq!(problem(alice.pay("k", "tea").await).await, "401 caller_missing");
        assert_eq!(alice.runs().await, 2);
    })
    .await;
}

#[tokio::test]
async fn nothing_runs_without_one_readable_key() {
    on_both(
        |it| it.body_limit(100),
        async |Setting { alice, .. }| {
            let cases = [
                (alice.post("/a/pay", "tea"), "400 key_missing"),
                (alice.keyed("", "tea"), "400 key_missing"),
                (alice.keyed("\"\"", "tea"), "400 key_missing"),
                (alice.keyed("\"open", "tea"), "400 key_invalid"),
                (alice.keyed(&"k".repeat(256), "tea"), "400 key_invalid"),
                (alice.keyed("one", "tea").header("idempotency-key", "two"), "400 key_invalid"),
                (alice.keyed("k", &"a".repeat(101)), "413 body_too_large"),
            ];
            for (request, expected) in cases {
                assert_eq!(problem(request.send().await.unwrap()).await, expected);
            }
            assert_eq!(alice.runs().await, 0);
            assert_eq!(alice.request(Method::GET, "/a/pay").send().await.unwrap().status(), 201);
        },
    )
    .await;
}

#[tokio::test]
async fn an_optional_key_protects_only_the_requests_that_have_one() {
    let in_field =
        |it: Idempotency| it.optional().key_from(Field::header("Idempotency-Key")).unwrap();
    for configure in [Idempotency::optional, in_field] {
        on_both(configure, async |Setting { alice, .. }| {
            for _ in 0..2 {
                let unkeyed = alice.post("/a/pay", "tea").send().await.unwrap();
                assert_eq!(unkeyed.bytes().await.unwrap(), b"\0\xfftea"[..]);
                assert_eq!(alice.pay("k", "tea").await.status(), 201);
            }
            assert_eq!(alice.runs().await, 3);
        })
        .await;
    }
}

#[tokio::test]
async fn a_double_clicked_form_charges_once_on_each_route() {
    let by_order =
        |it: Idempotency| it.key_from(Field::form("order").or(Field::json("order"))).unwrap();
    on_both(by_order, async |Setting { alice, .. }| {
        for (path, order) in
            [("/a/pay", "order=10%2F42"), ("/b/pay", "order=10%2F42"), ("/a/pay", r#"{"order":7}"#)]
        {
            let click = async || alice.post(path, order).send().await.unwrap();
            let (one, two) = tokio::join!(click(), click());
            assert_eq!(one.headers()["x-charge"], two.headers()["x-charge"]);
            assert_ne!(is_replay(&one), is_replay(&two));
        }
        let unnamed = alice.post("/a/pay", "amount=5").send().await.unwrap();
        assert_eq!(problem(unnamed).await, "400 key_missing");
        assert_eq!(alice.runs().await, 3);
    })
    .await;
}

#[tokio::test]
async fn a_concurrent_repeat_waits_and_then_gets_409() {
    on_both(
        |it| it.wait(Duration::from_millis(100)),
        async |Setting { alice, shop, .. }| {
            let first = alice.hold("k").await;
            let impatient = alice.pay("k", "hold").await;
            assert_eq!(impatient.headers()["retry-after"], "1");
            assert_eq!(problem(impatient).await, "409 still_running");
            assert_eq!(problem(alice.pay("k", "tea").await).await, "422 key_reused");

            shop.open.send_replace(true);
            assert_eq!(first.await.unwrap().unwrap().status(), 201);
            assert!(is_replay(&alice.pay("k", "hold").await));
        },
    )
    .await;
}

#[tokio::test]
async fn the_handler_runs_to_its_end_after_the_client_hangs_up() {
    on_both(by_default, async |Setting { alice, shop, idempotency, .. }| {
        alice.hold("k").await.abort();
        let drained = tokio::time::timeout(Duration::from_millis(300), idempotency.drained());
        assert!(drained.await.is_err(), "the handler was dropped");

        shop.open.send_replace(true);
        idempotency.drained().await;
        assert!(is_replay(&alice.pay("k", "hold").await));
        assert_eq!(alice.runs().await, 1);
    })
    .await;
}

#[tokio::test]
async fn nothing_happened_frees_the_key() {
    on_both(by_default, async |Setting { alice, .. }| {
        for (order, status) in [("decline", 402), ("decline", 402), ("tea", 201)] {
            let response = alice.pay("k", order).await;
            assert_eq!((response.status().as_u16(), is_replay(&response)), (status, false));
        }
    })
    .await;
}

#[tokio::test]
async fn a_response_that_cannot_be_stored_still_blocks_a_second_run() {
    on_both(by_default, async |Setting { alice, .. }| {
        let body = alice.pay("large", "large").await.bytes().await.unwrap();
        assert!(body == [0, 1, 2].map(|n| vec![n; LARGE / 3]).concat());
        let broken = async { alice.keyed("break", "break").send().await?.bytes().await };
        assert!(broken.await.is_err());

        for order in ["large", "break"] {
            assert_eq!(problem(alice.pay(order, order).await).await, "410 response_not_stored");
        }
        assert_eq!(alice.runs().await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_panic_leaves_the_outcome_unknown_for_good() {
    on_both(by_default, async |Setting { alice, store, .. }| {
        for _ in 0..3 {
            assert_eq!(problem(alice.pay("k", "panic").await).await, "500 outcome_unknown");
            store.clock().advance(Duration::from_hours(48));
        }
        assert_eq!(alice.runs().await, 1);
    })
    .await;
}

#[tokio::test]
async fn a_route_may_declare_a_rerun_safe_for_a_while() {
    for (later, status) in [(Duration::from_mins(59), 201), (Duration::from_mins(61), 500)] {
        let for_an_hour = |it: Idempotency| it.rerun_within(Duration::from_hours(1));
        on_both(for_an_hour, async |Setting { alice, store, .. }| {
            assert_eq!(problem(alice.pay("k", "panic").await).await, "500 outcome_unknown");
            store.clock().advance(later);
            let repeat = alice.pay("k", "panic").await;
            assert_eq!(repeat.status(), status);
            assert_eq!(
                repeat.headers().get("x-run-key").is_some_and(|key| key.len() == 36),
                status == 201
            );
        })
        .await;
    }
}

#[tokio::test]
async fn a_key_starts_afresh_after_a_day() {
    on_both(by_default, async |Setting { alice, store, .. }| {
        for (hours, runs) in [(0, 1), (23, 1), (2, 2)] {
            store.clock().advance(Duration::from_hours(hours));
            alice.pay("k", "tea").await;
            assert_eq!(alice.runs().await, runs);
        }
    })
    .await;
}

#[tokio::test]
async fn a_rate_limit_inside_the_guard_does_not_use_up_the_key() {
    use oncebox::limit::{Limiter, Tier};
    use oncebox::web::{IdempotencyGuard, RateLimit};

    for framework in BOTH {
        let limiter = Limiter::new([Tier::per_hour(1)]).unwrap();
        let limit = RateLimit::by_header(limiter, "X-Api-Key");
        let guard = IdempotencyGuard::by_header(Idempotency::new(Memory::new()), "X-Api-Key");
        let pay = axum::routing::post(async || "paid").layer(limit.clone());
        let axum = axum::Router::new().route("/a/pay", pay).layer(guard.clone());
        let server = crate::http_server::Server::start(framework, axum, move |app| {
            let pay = actix_web::web::resource("/a/pay").to(async || "paid");
            app.service(pay.wrap(limit.clone()).wrap(guard.clone()));
        });
        let alice = Caller::new(server.address);
        assert_eq!(alice.pay("first", "tea").await.status(), 200);
        for _ in 0..2 {
            let refused = alice.pay("second", "tea").await;
            assert!(refused.status() == 429 && !is_replay(&refused));
        }
    }
}
