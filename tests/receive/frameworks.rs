//! The services and extractors over real HTTP.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use actix_web::web;
use axum::{Extension, Router, routing};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use oncebox::verify::{Draft, Reply, Verifier};
use oncebox::web::Webhook;
use oncebox::{Inbox, Intake, Memory, Source, providers};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::http_server::{BOTH, Framework, Server, client};
use crate::support::{Request, Rig, event, signed, stored, stripe};

/// Serves all sources under `/app/webhooks`, and `source` at `/old/notify.php` as well.
pub fn serve(framework: Framework, inbox: &Inbox, source: &str) -> Server {
    let (all, one) = (inbox.service(), inbox.service_for(source).unwrap());
    let axum = Router::new()
        .nest("/app", Router::new().nest_service("/webhooks", all.clone()))
        .route_service("/old/notify.php", one.clone())
        .route_service("/old/notify.php/{tenant}", one.clone());
    Server::start(framework, axum, move |app| {
        app.service(web::scope("/app").service(all.clone().at("/webhooks")));
        app.service(one.clone().at("/old/notify.php"));
    })
}

pub async fn send(client: &reqwest::Client, url: &str, request: Request) -> Reply {
    let (parts, body) = request.into_parts();
    let request = client.request(parts.method, url).headers(parts.headers).body(body);
    let response = request.send().await.unwrap();
    let mut reply = Reply::default();
    (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
    *reply.body_mut() = response.bytes().await.unwrap();
    reply
}

async fn status(server: &Server, path: &str, request: Request) -> u16 {
    send(&client(), &server.url(path), request).await.status().as_u16()
}

#[tokio::test]
async fn sources_are_found_under_a_prefix_and_at_any_url() {
    for framework in BOTH {
        let rig = Rig::new(stripe());
        let server = serve(framework, &rig.inbox, "hook");
        let found = [
            "/app/webhooks/hook",
            "/app/webhooks/hook/",
            "/app/webhooks/h%6Fok?a=b",
            "/old/notify.php",
        ];
        for path in found {
            assert_eq!(status(&server, path, event(path)).await, 200, "{framework:?} {path}");
        }
        for path in ["", "/", "/other", "/hook/extra", "/other/hook", "hook"] {
            let path = format!("/app/webhooks{path}");
            assert_eq!(status(&server, &path, event(&path)).await, 404, "{framework:?} {path}");
        }
        assert_eq!(stored(&rig.store).await.len(), found.len());
    }
}

#[tokio::test]
async fn a_tenant_in_the_path_is_decoded_once_and_its_signed_url_is_rebuilt() {
    for framework in BOTH {
        let twilio = providers::scheme("twilio").unwrap();
        let public = twilio.clone().public_url("https://example.com/proxied/sms");
        let rig = Rig::new(Source::per_tenant(public, async |tenant| anyhow::Ok(Some(tenant))));
        let server = serve(framework, &rig.inbox, "hook");

        let tenants = [("caf%C3%A9%20one", "café one"), ("a%2Fb", "a/b"), ("a%2541+", "a%41+")];
        for (encoded, tenant) in tenants {
            let url = format!("https://example.com/proxied/sms/{encoded}");
            let sender = twilio.clone().public_url(&url).with_secrets(tenant).unwrap();
            let draft = Draft::new("Body=hi", SystemTime::now()).uri("/?n=1".parse().unwrap());
            for path in ["/app/webhooks/hook/@", "/app/webhooks/hook/@/", "/old/notify.php/@"] {
                let path = path.replace('@', encoded) + "?n=1";
                let request = sender.sign(&draft).unwrap();
                assert_eq!(status(&server, &path, request).await, 200, "{framework:?} {path}");
                assert_eq!(stored(&rig.store).await.pop().unwrap().tenant.unwrap(), tenant);
            }
        }
        for path in ["/app/webhooks/hook", "/app/webhooks/hook/a%FF", "/app/webhooks/hook/a%00"] {
            assert_eq!(status(&server, path, event("e")).await, 404, "{framework:?} {path}");
        }
    }
}

#[tokio::test]
async fn the_frameworks_own_body_limits_do_not_apply() {
    let body = format!(r#"{{"id":"big","pad":"{}"}}"#, "x".repeat(3 << 20));
    for framework in BOTH {
        let rig = Rig::new(stripe());
        let server = serve(framework, &rig.inbox, "hook");
        assert_eq!(status(&server, "/app/webhooks/hook", signed(&stripe(), &body)).await, 200);
        assert!(stored(&rig.store).await[0].payload() == body);
    }
}

#[tokio::test]
async fn unfinished_uploads_are_answered() {
    let chunk = format!("258\r\n{}\r\n", "x".repeat(600));
    let cases = [
        ("other", "Content-Length: 10\r\n\r\n".into(), "404"),
        ("hook", "Content-Length: 1001\r\n\r\n".into(), "413"),
        ("hook", format!("Transfer-Encoding: chunked\r\n\r\n{chunk}{chunk}"), "413"),
        ("hook", "Content-Length: 10\r\n\r\nhalf".into(), "408"),
    ];
    for framework in BOTH {
        let inbox =
            Inbox::builder(Memory::new()).source("hook", Source::new(stripe()).body_limit(1000));
        let server =
            serve(framework, &inbox.read_timeout(Duration::from_secs(1)).build().unwrap(), "hook");
        for (source, rest, expected) in &cases {
            let mut stream = TcpStream::connect(server.address).await.unwrap();
            let request =
                format!("POST /app/webhooks/{source} HTTP/1.1\r\nHost: localhost\r\n{rest}");
            stream.write_all(request.as_bytes()).await.unwrap();
            let line = BufReader::new(stream).lines().next_line().await.unwrap().unwrap();
            assert_eq!(line.split(' ').nth(1), Some(*expected), "{framework:?}");
        }
    }
}

#[tokio::test]
async fn plain_hyper_serves_under_a_prefix() {
    let rig = Rig::new(stripe());
    let service = TowerToHyperService::new(rig.inbox.service().at("webhooks/"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    for (path, expected) in [("/webhooks/hook", 200), ("/webhookshook", 404), ("/hook", 404)] {
        let reply = send(&client(), &format!("http://{address}{path}"), event(path)).await;
        assert_eq!(reply.status(), expected, "{path}");
    }
}

#[tokio::test]
async fn the_extractor_calls_its_handler_only_with_verified_events() {
    for framework in BOTH {
        let slack = providers::slack("a secret").unwrap();
        let intake = Intake::new("chat", slack.clone()).unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let sink = seen.clone();
        let handler = move |webhook: Webhook| {
            sink.lock().unwrap().extend(webhook.events);
            std::future::ready(webhook.ack)
        };
        let axum = Router::new()
            .route("/chat", routing::post(handler.clone()).layer(Extension(intake.clone())))
            .route("/bare", routing::post(handler.clone()));
        let server = Server::start(framework, axum, move |app| {
            app.service(web::resource("/chat").app_data(intake.clone()).post(handler.clone()));
            app.service(web::resource("/bare").post(handler.clone()));
        });

        let genuine = signed(&slack, r#"{"type":"event_callback","event_id":"Ev1"}"#);
        assert_eq!(status(&server, "/chat", genuine.clone().map(|_| "{}".into())).await, 401);
        assert_eq!(status(&server, "/bare", genuine.clone()).await, 500);
        let handshake = signed(&slack, r#"{"type":"url_verification","challenge":"echo"}"#);
        let reply = send(&client(), &server.url("/chat"), handshake).await;
        assert!(reply.status() == 200 && String::from_utf8_lossy(reply.body()).contains("echo"));
        assert!(seen.lock().unwrap().is_empty());

        assert_eq!(status(&server, "/chat", genuine).await, 200);
        let event = seen.lock().unwrap().pop().unwrap();
        assert_eq!((event.source.as_str(), event.id.as_deref()), ("chat", Some("Ev1")));
    }
}
