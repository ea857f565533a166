//! A provider: it sends each payment until it is acked, and some of them twice at once.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use oncebox::providers;
use oncebox::verify::{Draft, Provider, Verifier};
use tokio::time::sleep;

use super::payment::{LEASE, Mischief, Payment, SECRET};
use super::witness::Witness;

pub struct Sender {
    client: reqwest::Client,
    signer: Provider,
    urls: Vec<reqwest::Url>,
    /// Every payment made so far, by number.
    pub payments: Mutex<Vec<Payment>>,
    /// The 200s from each server.
    pub acks: Vec<AtomicU64>,
    /// The tries that got a 503 or no answer.
    pub failures: AtomicU64,
    pub stopping: AtomicBool,
}

impl Sender {
    pub fn new(servers: impl IntoIterator<Item = SocketAddr>) -> Self {
        let url = |server| format!("http://{server}/webhooks/bank").parse().unwrap();
        let urls: Vec<_> = servers.into_iter().map(url).collect();
        Self {
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            signer: providers::stripe(SECRET).unwrap(),
            acks: urls.iter().map(|_| AtomicU64::new(0)).collect(),
            urls,
            payments: Mutex::default(),
            failures: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
        }
    }

    /// Sends payments one after another, while fewer than `backlog` are unhandled. An account's
    /// payments all come from one call, so they are stored in the order of their numbers.
    pub async fn keep_sending(self: Arc<Self>, witness: Arc<Witness>, backlog: usize) {
        let mut account = None;
        while !self.stopping.load(Relaxed) {
            if self.payments.lock().unwrap().len() >= witness.handled() + backlog {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            let mischief = match rand::random_range(0..1000) {
                0..5 => Some(Mischief::Panic),
                5 => Some(Mischief::Hang),
                _ => None,
            };
            let payment = self.issue(account, mischief);
            if rand::random_ratio(1, 4) {
                tokio::join!(self.deliver(payment), self.deliver(payment));
            } else {
                self.deliver(payment).await;
            }
            account = match account {
                Some(_) => account.filter(|_| rand::random_ratio(3, 4)),
                None => rand::random_ratio(1, 20).then_some(payment.number),
            };
        }
    }

    pub fn issue(&self, account: Option<i64>, mischief: Option<Mischief>) -> Payment {
        let mut payments = self.payments.lock().unwrap();
        let number = payments.len() as i64;
        let payment = Payment { number, account, receipt: number % 16 == 0, mischief };
        payments.push(payment);
        payment
    }

    pub async fn deliver(&self, payment: Payment) {
        let body = body(payment);
        loop {
            let server = rand::random_range(0..self.urls.len());
            match self.post(server, self.sign(body.clone()), LEASE).await {
                Ok(response) if response.status() == 200 => {
                    self.acks[server].fetch_add(1, Relaxed);
                    return;
                }
                Ok(response) => {
                    assert_eq!(response.status(), 503);
                    assert!(response.headers().contains_key("retry-after"));
                }
                Err(_no_answer) => {}
            }
            self.failures.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(rand::random_range(20..100))).await;
        }
    }

    pub fn sign(&self, body: impl Into<Bytes>) -> http::Request<Bytes> {
        self.signer.sign(&Draft::new(body, SystemTime::now())).unwrap()
    }

    pub async fn post(
        &self,
        server: usize,
        request: http::Request<Bytes>,
        patience: Duration,
    ) -> reqwest::Result<reqwest::Response> {
        let (parts, body) = request.into_parts();
        let request = self.client.post(self.urls[server].clone()).headers(parts.headers);
        request.body(body).timeout(patience).send().await
    }
}

pub fn body(payment: Payment) -> Bytes {
    let mut event = serde_json::to_value(payment).unwrap();
    event["id"] = payment.number.to_string().into();
    event["type"] = "payment".into();
    event.to_string().into()
}
