//! `oncebox verify`: checks a captured request.

use std::process::ExitCode;

use http::Method;
use oncebox::verify::{Outcome, Rejection, Reply, Request, Verifier};
use oncebox::{BoxError, Event, Label};
use serde::Serialize;

use crate::{delivery, hints, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    delivery: delivery::Args,
    /// The request's method
    #[arg(long, default_value = "POST")]
    method: String,
    /// Print the result as JSON; explanations go to standard error
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    verdict: &'static str,
    reason: Option<&'static str>,
    events: Vec<EventReport<'a>>,
    reply: ReplyReport,
}

#[derive(Serialize)]
struct EventReport<'a> {
    id: Option<&'a Label>,
    r#type: Option<&'a Label>,
}

#[derive(Serialize)]
struct ReplyReport {
    status: u16,
    body: String,
}

pub async fn run(args: Args) -> Result<ExitCode, BoxError> {
    let method = args.method.trim().to_ascii_uppercase().parse::<Method>()?;
    let delivery = args.delivery.load()?;
    let uri = delivery.uri()?;
    let scheme = delivery.scheme.clone().public_url(&delivery.url);
    let provider = scheme.with_secrets(delivery.secrets.clone())?;

    let request = Request::new(&method, &uri, &delivery.headers, &delivery.body);
    if let Some(preparation) = provider.prepare(request) {
        preparation.await?;
    }
    let result = provider.verify(request, delivery.now);

    let report = Report::of(&result);
    let explanation = match &result {
        Err(rejection) => {
            let hints = hints::explain(&delivery, request, rejection);
            let hints = hints.into_iter().map(|hint| format!("hint: {hint}"));
            [format!("cause: {rejection}")].into_iter().chain(hints).collect()
        }
        Ok(Outcome::Verified(verified)) => Vec::from_iter(unsigned_parts(&verified.events()[0])),
        Ok(Outcome::Handshake(_)) => Vec::new(),
    };
    if args.json {
        print(serde_json::to_string(&report)?)?;
        explanation.iter().for_each(|line| eprintln!("{line}"));
    } else {
        report.lines().into_iter().chain(explanation).try_for_each(print)?;
    }
    Ok(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl<'a> Report<'a> {
    fn of(result: &'a Result<Outcome, Rejection>) -> Self {
        let (verdict, events, reply): (_, &[Event], Reply) = match result {
            Ok(Outcome::Verified(verified)) => {
                ("accept", verified.events(), verified.ack().clone())
            }
            Ok(Outcome::Handshake(reply)) => ("handshake", &[], reply.clone()),
            Err(rejection) => ("reject", &[], rejection.reply()),
        };
        let describe =
            |event: &'a Event| EventReport { id: event.id.as_ref(), r#type: event.kind.as_ref() };
        Self {
            verdict,
            reason: result.as_ref().err().map(Rejection::code),
            events: events.iter().map(describe).collect(),
            reply: ReplyReport {
                status: reply.status().as_u16(),
                body: String::from_utf8_lossy(reply.body()).into(),
            },
        }
    }

    fn lines(&self) -> Vec<String> {
        let verdict =
            [Some(self.verdict), self.reason].into_iter().flatten().collect::<Vec<_>>().join(": ");
        let events = self.events.iter().map(|event| {
            let id = event.id.map_or("none (never deduplicated)", Label::as_str);
            format!("event: id {id}, type {}", event.r#type.map_or("none", Label::as_str))
        });
        let reply = format!("reply: {} {:?}", self.reply.status, self.reply.body);
        [verdict].into_iter().chain(events).chain([reply]).collect()
    }
}

fn unsigned_parts(event: &Event) -> Option<String> {
    let signed = event.delivery.authenticated;
    let parts = [
        ("body", !signed.body),
        ("id", !signed.id && event.id.is_some()),
        ("type", !signed.kind && event.kind.is_some()),
    ];
    let unsigned: Vec<_> =
        parts.iter().filter_map(|&(name, unsigned)| unsigned.then_some(name)).collect();
    (!unsigned.is_empty()).then(|| format!("outside the signature: {}", unsigned.join(", ")))
}
