//! The providers that need little or nothing beyond a declaration.

use std::time::Duration;

use crate::verify::key::Key;
use crate::verify::rules::{Quirks, Rules};
use crate::verify::{Field, Scheme, Signature, Timestamp};

pub fn github(scheme: Scheme) -> Scheme {
    scheme
        .signature(Signature::header("X-Hub-Signature-256").prefix("sha256="))
        .id(Field::header("X-GitHub-Delivery"))
        .kind(Field::header("X-GitHub-Event"))
        .retry_horizon(Duration::ZERO)
}

pub fn stripe(scheme: Scheme) -> Scheme {
    scheme
        .signature(Signature::header("Stripe-Signature").prefix("v1="))
        .timestamp(Timestamp::entry("t="))
        .signs("{timestamp}.{body}")
        .id(Field::json("id"))
        .kind(Field::json("type"))
        .quirks(Stripe)
}

struct Stripe;

impl Quirks for Stripe {
    fn keys(&self, rules: &Rules, secret: &str) -> Result<Vec<Key>, String> {
        match secret.split_once('_') {
            Some(("sk" | "pk" | "rk", _)) => {
                Err("is an API key, not the endpoint's `whsec_` signing secret".into())
            }
            Some(("whsec", "")) => Err("has nothing after `whsec_`".into()),
            _ => rules.declared_keys(secret),
        }
    }
}
