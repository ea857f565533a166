use std::time::Duration;

use crate::clock::unix_micros;
use crate::verify::key::Key;
use crate::verify::rules::{Quirks, Rules, Signed};
use crate::verify::{Draft, Field, Scheme, Signature, TimeFormat, Timestamp};

const TIME: &str = "webhookTimestamp";

pub fn linear(scheme: Scheme) -> Scheme {
    scheme
        .signature(Signature::header("Linear-Signature"))
        // The time in the `Linear-Timestamp` header is not signed.
        .timestamp(Timestamp::at(Field::json(TIME)).format(TimeFormat::Millis))
        .id(Field::header("Linear-Delivery"))
        .kind(Field::json("type"))
        .retry_horizon(Duration::from_hours(7))
        .quirks(Linear)
}

struct Linear;

impl Quirks for Linear {
    fn sign(&self, rules: &Rules, keys: &[Key], draft: &Draft) -> Signed {
        let stamped = draft.edit_json(|body| {
            body.insert(TIME.into(), (unix_micros(draft.time) / 1000).into());
            Ok(())
        })?;
        rules.sign_declared(keys, &stamped)
    }
}
