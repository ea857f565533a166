//! Standard Webhooks, and the providers that read its secrets in their own way.

use std::time::Duration;

use crate::verify::key::Key;
use crate::verify::rules::{Quirks, Rules};
use crate::verify::{Algorithm, Encoding, Field, Scheme, SecretFormat, Signature, Timestamp};

fn header(name: &str) -> Field {
    Field::header(&format!("webhook-{name}")).or(Field::header(&format!("svix-{name}")))
}

fn version(prefix: &str) -> Signature {
    Signature::at(header("signature")).separator(b' ').prefix(prefix).encoding(Encoding::Base64)
}

fn v1(scheme: Scheme) -> Scheme {
    scheme
        .signature(version("v1,"))
        .timestamp(Timestamp::at(header("timestamp")))
        .signs("{id}.{timestamp}.{body}")
        .id(header("id"))
        .kind(Field::json("type"))
}

fn hmac_key(format: SecretFormat, secret: &str) -> Result<Key, String> {
    Key::new(Algorithm::HmacSha256, &format.decode(secret)?)
}

fn decoded_key(secret: &str) -> Result<Key, String> {
    hmac_key(SecretFormat::Base64, secret.strip_prefix("whsec_").unwrap_or(secret))
}

pub fn standard_webhooks(scheme: Scheme) -> Scheme {
    v1(scheme)
        .signature(version("v1a,").algorithm(Algorithm::Ed25519))
        .retry_horizon(Duration::from_hours(76))
        .quirks(Standard)
}

struct Standard;

impl Quirks for Standard {
    fn keys(&self, _: &Rules, secret: &str) -> Result<Vec<Key>, String> {
        Ok(vec![match secret.split_once('_') {
            // Taken as an HMAC key, a public key would let anyone sign.
            Some(("whpk", key)) => {
                Key::new(Algorithm::Ed25519, &SecretFormat::Base64.decode(key)?)?
            }
            Some(("whsk", _)) => {
                return Err("is the sender's private key: use its `whpk_` key".into());
            }
            _ => decoded_key(secret)?,
        }])
    }
}
