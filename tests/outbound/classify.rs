use std::time::Duration;

use oncebox::outbound::Verdict::{self, *};
use oncebox::outbound::{Api, Response};

fn response(status: u16, headers: &[(&str, &str)], body: &'static str) -> Response {
    let mut response = http::Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, *value);
    }
    response.body(body).unwrap().into()
}

fn later(seconds: u64) -> Verdict {
    Later(Duration::from_secs(seconds))
}

#[test]
fn each_status_has_its_verdict() {
    let table: [(&[u16], Verdict); 8] = [
        (&[200, 201, 202, 204], Done),
        (&[301, 303, 307], Stuck),
        (&[401, 403], Denied),
        (&[400, 402, 404, 413, 422, 501], Never),
        (&[409], MayExist),
        (&[421, 425], Retry),
        (&[429], later(0)),
        (&[408, 500, 502, 503, 504, 524, 999], Unknown),
    ];
    for (statuses, verdict) in table {
        for &status in statuses {
            assert_eq!(Verdict::of(&response(status, &[], "")), verdict, "{status}");
        }
    }
    let told = |status| Verdict::of(&response(status, &[("retry-after", "9")], ""));
    assert_eq!([429, 413, 503].map(told), [later(9), later(9), Unknown]);
}

#[test]
fn an_api_can_overrule_with_sight_of_the_body() {
    let api = Api::stripe().classify(|response| (response.body() == "BUSY").then_some(Retry));
    assert_eq!(api.verdict(&response(200, &[], "BUSY")), Retry);
    assert_eq!(api.verdict(&response(402, &[], "{}")), Declined);
}

#[test]
fn presets_know_their_providers() {
    let (stripe, adyen, github) = (Api::stripe(), Api::adyen(), Api::github());
    let replayed = ("idempotent-replayed", "true");
    let date = ("date", "Sun, 06 Nov 1994 08:49:37 GMT");
    let spent = [date, ("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "784111877")];
    for (api, response, verdict) in [
        (&stripe, response(500, &[], ""), Unknown),
        (&stripe, response(500, &[replayed], ""), Stuck),
        (&stripe, response(500, &[("stripe-should-retry", "false")], ""), Stuck),
        (&stripe, response(400, &[("stripe-should-retry", "true")], ""), Unknown),
        (&stripe, response(400, &[], ""), Never),
        (&stripe, response(400, &[replayed], ""), Declined),
        (&stripe, response(400, &[], r#"{"error":{"type":"idempotency_error"}}"#), Stuck),
        (&stripe, response(429, &[], r#"{"error":{"code":"lock_timeout"}}"#), Retry),
        (&stripe, response(200, &[replayed], ""), Done),
        (&adyen, response(422, &[], r#"{"errorCode":"704"}"#), MayExist),
        (&adyen, response(422, &[], r#"{"errorCode":"101"}"#), Never),
        (&adyen, response(422, &[("transient-error", "true")], ""), Unknown),
        (
            &Api::square(),
            response(400, &[], r#"{"errors":[{"code":"IDEMPOTENCY_KEY_REUSED"}]}"#),
            Stuck,
        ),
        (&github, response(403, &[("retry-after", "5")], ""), later(5)),
        (&github, response(403, &spent, ""), later(100)),
        (&github, response(403, &[], r#"{"message":"A secondary rate limit"}"#), later(60)),
        (&github, response(403, &[("x-ratelimit-remaining", "9")], "{}"), Denied),
    ] {
        assert_eq!(api.verdict(&response), verdict, "{} {:?}", api.name(), response.body());
    }
}
