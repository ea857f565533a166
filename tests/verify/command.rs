//! The real `oncebox` binary.

use std::process::{Command, Output};

use oncebox::providers;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

fn oncebox(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox"));
    command.env_clear().arg(subcommand);
    command
}

fn run(subcommand: &str, vector: &Vector, more: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: String, content: &[u8]| {
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    };
    let mut command = oncebox(subcommand);
    command.args([
        "--provider",
        &vector.provider,
        "--url",
        &vector.url,
        "--now",
        &vector.now.to_string(),
    ]);
    command.arg("--body-file").arg(file("body".into(), &vector.body()));
    for (number, secret) in vector.secrets.iter().enumerate() {
        command.arg("--secret-file").arg(file(number.to_string(), secret.as_bytes()));
    }
    for (name, value) in &vector.params {
        command.args(["--param", &format!("{name}={value}")]);
    }
    for (name, value) in &vector.headers {
        command.args(["--header", &format!("{name}: {value}")]);
    }
    command.args(more).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn assert_meets(vector: &Vector) {
    let output = run("verify", vector, &["--json", "--method", &vector.method]);
    let title = format!("{}: {output:?}", vector.title());
    assert_eq!(output.status.code(), Some((vector.expect == "reject").into()), "{title}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report.as_object().unwrap().keys().eq(["events", "reason", "reply", "verdict"]));
    assert_eq!(
        [&report["verdict"], &report["reason"]],
        [&json!(vector.expect), &json!(vector.reason)],
        "{title}"
    );

    let events = report["events"].as_array().unwrap();
    assert_eq!(events.len(), vector.events.len(), "{title}");
    for (event, expected) in events.iter().zip(&vector.events) {
        assert_eq!(event["type"], expected["type"], "{title}");
        assert!(event["id"] == expected["id"] || expected["id"].is_null(), "{title}");
        assert_eq!(event["id"].is_null(), ["dropbox", "woocommerce"].contains(&&*vector.provider));
    }
    if let Some(expected) = &vector.reply {
        let parsed = |reply: &Value| {
            serde_json::from_str(reply["body"].as_str().unwrap()).unwrap_or(reply["body"].clone())
        };
        assert_eq!(report["reply"]["status"], expected["status"], "{title}");
        assert_eq!(parsed(&report["reply"]), parsed(expected), "{title}");
    }
}

#[test]
fn every_vector_passes() {
    vectors().for_each(|vector| assert_meets(&vector));
}

#[test]
fn secret_files_may_be_saved_on_windows_and_headers_may_be_empty() {
    for mut vector in vectors().filter(|vector| vector.name == "valid") {
        vector.secrets[0] = format!("\u{feff}{}\r\n", vector.secrets[0].replace('\n', "\r\n"));
        let empty = vector.headers.iter().map(|(name, _)| (name.clone(), String::new()));
        vector.headers = empty.chain(vector.headers.clone()).collect();
        assert_meets(&vector);
    }
    let mut blank = vector("github", "missing_signature");
    blank.headers.push(("X-Hub-Signature-256".into(), String::new()));
    assert_meets(&blank);
}

#[test]
fn a_rejection_names_the_mistake() {
    let crlf = vector("github", "non_ascii_crlf_body");
    let (stripe, square) = (vector("stripe", "valid"), vector("square", "valid"));
    for (vector, hint) in [
        (
            stripe.clone().with_body([stripe.body(), b"\n".into()].concat()),
            "without the body's trailing newline",
        ),
        (vector("sendgrid", "trailing_crlf_trimmed"), "trailing newline (CRLF) added"),
        (crlf.clone().with_body(text(&crlf.body()).replace("\r\n", "\n")), "from LF to CRLF"),
        (Vector { url: square.url.replace("https", "http"), ..square }, "https in place of http"),
        (vector("square", "url_differs_by_trailing_slash"), "trailing slash"),
        (Vector { provider: "github".into(), ..stripe }, "another provider's headers: stripe"),
        (
            Vector { provider: "openai".into(), ..vector("polar", "whsec_secret_as_text") },
            "--provider polar",
        ),
        (vector("stripe", "wrong_secret"), "no common mistake"),
        (vector("stripe", "stale_timestamp"), "s behind this clock"),
    ] {
        let output = run("verify", &vector, &[]);
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stdout).contains(hint), "{output:?}");
        assert!(text(&run("verify", &vector, &["--json"]).stderr).contains(hint));
    }
}

#[test]
fn misuse_exits_2_and_says_why() {
    let valid = vector("stripe", "valid");
    for (vector, more, reason) in [
        (Vector { provider: "strpe".into(), ..valid.clone() }, &[][..], "no provider"),
        (Vector { secrets: vec!["\n".into()], ..valid.clone() }, &[], "is empty"),
        (Vector { secrets: vec![], ..valid.clone() }, &[], "no secret"),
        (Vector { url: "/hook".into(), ..valid.clone() }, &[], "--url"),
        (Vector { now: u64::MAX, ..valid.clone() }, &[], "--now"),
        (valid.clone(), &["--header", "hunter2"], "`Name: value`"),
        (valid.clone(), &["--param", "hunter2"], "KEY=VALUE"),
        (valid.clone(), &["--secret-file", "no such file"], "cannot read"),
        (valid.clone(), &["--frobnicate"], "unexpected argument"),
    ] {
        let output = run("verify", &vector, more);
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), ""));
        assert!(
            text(&output.stderr).contains(reason) && !text(&output.stderr).contains("hunter2"),
            "{output:?}"
        );
    }
}

#[test]
fn providers_lists_them_all() {
    let output = oncebox("providers").output().unwrap();
    let names = text(&output.stdout).lines().skip(1).filter_map(|line| line.split(' ').next());
    assert!(output.status.success() && names.eq(providers::names()));
}

#[tokio::test(flavor = "multi_thread")]
async fn send_posts_what_the_provider_would() {
    let (requests, mut received) = mpsc::unbounded_channel();
    let app = axum::Router::new().fallback(async move |parts: http::request::Parts, body| {
        let status = if parts.uri.path() == "/down" { 503 } else { 200 };
        requests.send(Request::from_parts(parts, body)).unwrap();
        (http::StatusCode::from_u16(status).unwrap(), "\x1b[2J")
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let send = |provider, path, more: &[&str]| {
        let valid = vector(provider, "valid");
        let local = Vector { url: format!("{origin}{path}"), headers: vec![], ..valid.clone() };
        run("send", &local, &[&["--public-url", &valid.url], more].concat())
    };
    for provider in ["github", "stripe", "twilio", "mercadopago", "mailgun"] {
        let output = send(provider, "/in?a=1", &["--id", "one", "--type", "push"]);
        assert_eq!(text(&output.stdout), "200 OK \"\\u{1b}[2J\"\n", "{output:?}");
        let verified = verified(verify(
            &vector(provider, "valid").verifier(),
            &received.recv().await.unwrap(),
        ));
        let event = &verified.events()[0];
        assert!(
            provider != "github"
                || (event.id == Some("one".into()) && event.kind == Some("push".into()))
        );
    }
    assert_eq!(send("github", "/down", &[]).status.code(), Some(1));
    assert_eq!(send("discord", "/in", &[]).status.code(), Some(2));
}
