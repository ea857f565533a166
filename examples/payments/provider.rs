//! Paywell, a made-up payment provider. It signs with plain `hmac`, knowing nothing of oncebox.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

pub const SECRET: &str = "paywell's signing secret";

#[derive(Default)]
pub struct Provider {
    http: reqwest::Client,
    /// How far the story has run ahead of the real clock.
    ahead: Duration,
    payments: i64,
    euro_cents: BTreeMap<String, i64>,
}

impl Provider {
    pub fn now(&self) -> SystemTime {
        SystemTime::now() + self.ahead
    }

    pub fn wait(&mut self, duration: Duration) {
        self.ahead += duration;
    }

    /// The euro payments that were really made.
    pub fn books(&self) -> BTreeMap<String, i64> {
        self.euro_cents.clone()
    }

    /// Takes a payment, and reports it at least once, as networks do.
    pub async fn pay(&mut self, url: &str, currency: &str) -> anyhow::Result<()> {
        self.payments += 1;
        let (transaction, cents) = (format!("txn_{:03}", self.payments), 1000 + self.payments * 25);
        if currency == "EUR" {
            self.euro_cents.insert(transaction.clone(), cents);
        }
        for kind in ["payment.submitted", "payment.confirmed"] {
            let event = json!({ "type": kind, "transaction": transaction, "cents": cents, "currency": currency });
            let send = || self.send(url, SECRET, event.to_string());
            let statuses = tokio::try_join!(send(), send())?;
            ensure!(statuses == (200, 200), "{kind} was answered with {statuses:?}");
        }
        Ok(())
    }

    pub async fn forge(&self, url: &str) -> anyhow::Result<u16> {
        let event = json!({ "type": "payment.confirmed", "transaction": "txn_forged", "cents": 1, "currency": "EUR" });
        self.send(url, "a guess", event.to_string()).await
    }

    async fn send(&self, url: &str, secret: &str, body: String) -> anyhow::Result<u16> {
        let time = self.now().duration_since(UNIX_EPOCH)?.as_secs();
        let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes())?
            .chain_update(format!("{time}:{body}"));
        let request = self.http.post(url).body(body).header("Paywell-Time", time);
        let request =
            request.header("Paywell-Signature", const_hex::encode(mac.finalize().into_bytes()));
        Ok(request.send().await?.status().as_u16())
    }
}
