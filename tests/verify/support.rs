use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use oncebox::verify::{Draft, Outcome, Provider, Rejection, Verified, Verifier};
use oncebox::{Event, providers};
use serde::Deserialize;
use serde_json::Value;

pub type Request = http::Request<Bytes>;

/// The providers that hold only a public key.
pub const ASYMMETRIC: [&str; 3] = ["discord", "paypal", "sendgrid"];

/// A line of `tests/vectors`.
#[derive(Clone, Deserialize)]
pub struct Vector {
    pub name: String,
    pub provider: String,
    pub secrets: Vec<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body_b64: String,
    pub now: u64,
    pub expect: String,
    pub reason: Option<String>,
    pub events: Vec<Value>,
    pub reply: Option<Value>,
}

pub fn vectors_of(provider: &str) -> Vec<Vector> {
    let path = format!("{}/tests/vectors/{provider}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let lines = std::fs::read_to_string(path).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn vectors() -> impl Iterator<Item = Vector> {
    providers::names().flat_map(vectors_of)
}

pub fn vector(provider: &str, name: &str) -> Vector {
    vectors_of(provider).into_iter().find(|vector| vector.name == name).unwrap()
}

impl Vector {
    pub fn title(&self) -> String {
        format!("{}/{}", self.provider, self.name)
    }

    pub fn verifier(&self) -> Provider {
        let scheme = providers::scheme(&self.provider).unwrap().public_url(&self.url);
        let scheme =
            self.params.iter().fold(scheme, |scheme, (name, value)| scheme.param(name, value));
        scheme.with_secrets(self.secrets.clone()).unwrap()
    }

    pub fn body(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.body_b64).unwrap()
    }

    pub fn with_body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body_b64: BASE64_STANDARD.encode(body), ..self }
    }

    /// The request as a server behind a proxy sees it, with no host.
    pub fn request(&self) -> Request {
        let url: http::Uri = self.url.parse().unwrap();
        let request = http::Request::builder()
            .method(&*self.method)
            .uri(url.path_and_query().unwrap().as_str());
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request.body(self.body().into()).unwrap()
    }

    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.now)
    }

    pub fn verify(&self) -> Result<Outcome, Rejection> {
        self.verifier().verify((&self.request()).into(), self.time())
    }

    pub fn verified(&self) -> Verified {
        verified(self.verify())
    }
}

#[track_caller]
pub fn verified(result: Result<Outcome, Rejection>) -> Verified {
    match result {
        Ok(Outcome::Verified(verified)) => verified,
        other => panic!("not accepted: {other:?}"),
    }
}

pub fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_780_000_000)
}

pub fn draft(body: impl AsRef<[u8]>) -> Draft {
    Draft::new(body.as_ref().to_vec(), now())
}

pub fn verify(verifier: &dyn Verifier, request: &Request) -> Result<Outcome, Rejection> {
    verifier.verify(request.into(), now())
}

/// The events that `provider` makes of a body that it has signed.
#[track_caller]
pub fn events(provider: &str, body: impl AsRef<[u8]>) -> Vec<Event> {
    let verifier = vector(provider, "valid").verifier();
    verified(verify(&verifier, &verifier.sign(&draft(body)).unwrap())).into_parts().0
}

pub fn set_header(request: &mut Request, name: &'static str, value: &str) {
    request.headers_mut().insert(name, value.parse().unwrap());
}

pub fn header(request: &Request, name: &str) -> String {
    request.headers()[name].to_str().unwrap().into()
}
