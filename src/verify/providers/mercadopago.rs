//! Mercado Pago signs the resource's id from the query, and nothing of the body.

use std::time::Duration;

use crate::verify::check::Part;
use crate::verify::key::Key;
use crate::verify::rules::{Quirks, Rules, Signed};
use crate::verify::sign::{random_id, set_header};
use crate::verify::{Draft, Field, Reading, Rejection, Scheme, Signature, TimeFormat, Timestamp};

const RESOURCE: &str = "data.id";

fn request_id() -> Field {
    Field::header("X-Request-Id")
}

pub fn mercadopago(scheme: Scheme) -> Scheme {
    let text = |text: &str| Part::Text(text.as_bytes().into());
    scheme
        .signature(Signature::header("X-Signature").prefix("v1="))
        .timestamp(Timestamp::entry("ts=").format(TimeFormat::SecondsOrMillis))
        .without_tolerance()
        .signs_parts([Part::Computed(pairs), text("ts:"), Part::Timestamp, text(";")])
        .also_signs([Field::query(RESOURCE), request_id()])
        .nonce(request_id())
        .id(Field::json("id"))
        .kind(Field::json("action").or(Field::json("type")))
        .retry_horizon(Duration::from_hours(7 * 24))
        .quirks(MercadoPago)
}

/// A `name:value;` pair for each signed field that is present.
fn pairs(rules: &Rules, reading: &Reading<'_>) -> Result<Vec<u8>, Rejection> {
    let mut pairs = Vec::new();
    for (name, field) in ["id:", "request-id:"].iter().zip(&rules.also_signed) {
        let Some(value) = reading.bytes(field) else { continue };
        // Otherwise the request id could hide in the resource's id, and escape being remembered.
        if value.contains(&b';') {
            return Err(Rejection::Malformed(format!("{field} holds a semicolon")));
        }
        pairs.extend([name.as_bytes(), &value, b";"].concat());
    }
    Ok(pairs)
}

struct MercadoPago;

impl Quirks for MercadoPago {
    fn sign(&self, rules: &Rules, keys: &[Key], draft: &Draft) -> Signed {
        let mut request = rules.unsigned(draft)?;
        let reading = rules.fields.read((&request).into(), &draft.body);
        let resource = reading.label(&Field::json(RESOURCE));
        let resource = resource.filter(|_| reading.bytes(&Field::query(RESOURCE)).is_none());
        drop(reading);
        if let Some(resource) = resource {
            *request.uri_mut() = draft.with_query(RESOURCE, &resource)?.uri;
        }
        set_header(&mut request, &request_id(), &random_id())?;
        rules.add_signature(keys, request, draft)
    }
}
