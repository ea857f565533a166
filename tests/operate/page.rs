use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, StatusCode};
use oncebox::admin::{Access, Admin};
use oncebox::verify::Reply;
use oncebox::{Memory, Status};

use crate::shop::{Shop, invoice};

const OWN: &[(&str, &str)] = &[("sec-fetch-site", "same-origin")];
const PASSWORD: &str = "a password of some length";

fn open_to_all(shop: &Shop) -> Admin {
    Admin::new(shop.operator.clone(), async |_| Access::Operate("ada".into()))
}

async fn get(admin: &Admin, query: &str) -> (StatusCode, String) {
    let reply = admin.respond(Request::get(format!("/{query}")).body(String::new()).unwrap()).await;
    (reply.status(), String::from_utf8(reply.into_body().into()).unwrap())
}

async fn post(admin: &Admin, query: &str, headers: &[(&str, &str)], form: &str) -> Reply {
    let request = Request::post(format!("/{query}")).header("host", "ops.example");
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    admin.respond(request.body(form.to_owned()).unwrap()).await
}

/// The first link or form whose address holds `part`.
fn address(html: &str, part: &str) -> String {
    let found = html.split('"').find(|text| text.starts_with('?') && text.contains(part));
    found
        .unwrap_or_else(|| panic!("no {part} in {html}"))
        .replace("&#38;", "&")
        .replace("&amp;", "&")
}

#[tokio::test]
async fn nothing_is_shown_or_changed_without_the_password() {
    let shop = Shop::open(Memory::new());
    assert!(Admin::with_password(shop.operator.clone(), "  short           ").is_err());
    let admin = Admin::with_password(shop.operator.clone(), PASSWORD).unwrap();
    assert_eq!(get(&admin, "?page=events").await.0, 401);
    for (password, status) in [("", 401), ("a password of some lengtH", 401), (PASSWORD, 303)] {
        assert!(!shop.operator.counts().await.unwrap()[0].paused);
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ada:{password}")));
        let reply =
            post(&admin, "?page=pause&source=stripe", &[OWN[0], ("authorization", &basic)], "")
                .await;
        assert_eq!(reply.status(), status);
    }
    assert!(shop.operator.counts().await.unwrap()[0].paused);
    let closed = Admin::new(shop.operator.clone(), async |_| Access::Deny);
    assert_eq!(get(&closed, "").await, (StatusCode::FORBIDDEN, "403 Forbidden".into()));
}

#[tokio::test]
async fn changes_come_only_from_the_page_itself_and_those_who_may() {
    let shop = Shop::open(Memory::new());
    shop.fail([invoice("a")]).await;
    let (admin, discard) = (open_to_all(&shop), "?page=discard");
    let foreign: [&[_]; 6] = [
        &[],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site"), ("origin", "https://ops.example")],
        &[("origin", "https://other.example")],
        &[("origin", "https://ops.example:8443")],
        &[("origin", "null")],
    ];
    for headers in foreign {
        assert_eq!(post(&admin, discard, headers, "").await.status(), 403, "{headers:?}");
    }
    let viewer = Admin::new(shop.operator.clone(), async |_| Access::View);
    for admin in [viewer, admin.clone().read_only()] {
        assert_eq!(post(&admin, discard, OWN, "").await.status(), 403);
        for page in ["", discard, "?page=replay"] {
            let (status, html) = get(&admin, page).await;
            assert!(status == 200 && !html.contains("<button"), "{page}");
        }
    }
    assert_eq!(get(&admin, discard).await.0, 200);
    assert_eq!(shop.count(Status::Dead).await, 1);
    assert_eq!(post(&admin, discard, &[("origin", "http://ops.example")], "").await.status(), 303);
    assert_eq!(shop.count(Status::Discarded).await, 1);
}

#[tokio::test]
async fn strangers_text_stays_text_on_every_page() {
    let (shop, markup) = (Shop::open(Memory::new()), "\"><marquee>\u{202e}");
    let mut event = invoice(markup);
    (event["note"], event["account"]) = (markup.into(), markup.into());
    event["type"] = format!("invoice.{markup} ").into();
    shop.fail([event]).await;
    let admin = open_to_all(&shop);
    let (_, dead) = get(&admin, "?page=dead").await;
    let (_, preview) = get(&admin, &address(&dead, "page=replay&")).await;
    assert!(preview.contains("1 event would run"));
    post(&admin, &address(&preview, "token"), OWN, "reason=<marquee>&redo=<marquee>").await;
    let typed = [
        "events",
        "event&number=1",
        "replays",
        "events&since=%22%3E%3Cmarquee%3E",
        "operations&api=%22%3E%3Cmarquee%3E",
    ];
    let mut pages = vec![dead, preview];
    for page in typed {
        pages.push(get(&admin, &format!("?page={page}")).await.1);
    }
    for html in pages {
        assert!(
            html.contains("marquee") && !html.contains("<marquee") && !html.contains('\u{202e}'),
            "{html}"
        );
    }
}

#[tokio::test]
async fn a_form_replays_what_it_counted_once_however_often_it_is_sent() {
    let shop = Shop::open(Memory::new());
    shop.deliver(&invoice("counted")).await;
    shop.work().await;
    let admin = open_to_all(&shop);
    let form = address(&get(&admin, "?page=replay&since=6h").await.1, "token");
    shop.deliver(&invoice("later")).await;
    for _ in 0..2 {
        shop.work().await;
        let reply = post(&admin, &form, OWN, "reason=wrong+rate&redo=book&rate=").await;
        assert_eq!(reply.headers()["location"], "?page=replays&replay=1");
    }
    shop.work().await;
    assert_eq!(shop.bookings(), 3);
    assert_eq!(shop.operator.replays(10).await.unwrap()[0].replay.by.as_deref(), Some("ada"));
}

#[tokio::test]
async fn mistakes_are_explained() {
    let admin = open_to_all(&Shop::open(Memory::new()));
    for (query, status, words) in [
        ("?page=events&since=01/02/2027", 400, "with the year first"),
        ("?page=events&status=gone", 400, "is none of waiting"),
        ("?page=event&number=9", 404, "no such event"),
        ("?page=replays&replay=-1", 404, "no such replay"),
        ("?page=elsewhere", 404, "no such page"),
    ] {
        let (answered, html) = get(&admin, query).await;
        assert!(answered == status && html.contains(words), "{query}: {answered} {html}");
    }
}

#[actix_web::test]
async fn actix_serves_it_under_a_prefix() {
    use actix_web::test::{TestRequest, call_service, init_service};

    let shop = Shop::open(Memory::new());
    let app =
        init_service(actix_web::App::new().service(open_to_all(&shop).at("/staff/inbox/"))).await;
    for path in ["/staff/inbox", "/staff/inbox/?page=dead"] {
        let answer = call_service(&app, TestRequest::get().uri(path).to_request()).await;
        let policy = answer.headers().get("content-security-policy").unwrap().to_str().unwrap();
        assert!(answer.status() == 200 && policy.starts_with("default-src 'none'"), "{path}");
    }
    let pause = TestRequest::post().uri("/staff/inbox?page=pause").insert_header(OWN[0]);
    assert_eq!(
        call_service(&app, pause.set_payload("source=stripe").to_request()).await.status(),
        303
    );
    assert!(shop.operator.counts().await.unwrap()[0].paused);
}
