//! Adyen signs some fields of each payment notification, and the whole body of its other webhooks.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::base64_header;
use crate::verify::check::{Part, Proof};
use crate::verify::key::Key;
use crate::verify::rules::{Quirks, Rules, Signed};
use crate::verify::verified::typed;
use crate::verify::{
    Draft, Encoding, Field, Reading, Rejection, Scheme, SecretFormat, SignError, Signature,
};

const ITEMS: &str = "notificationItems";
const ITEM: &str = "NotificationRequestItem";
const SIGNED: [&str; 8] = [
    "pspReference",
    "originalReference",
    "merchantAccountCode",
    "merchantReference",
    "amount.value",
    "amount.currency",
    "eventCode",
    "success",
];

fn item(path: &str) -> Field {
    Field::json(&format!("{ITEM}.{path}"))
}

pub fn adyen(scheme: Scheme) -> Scheme {
    let signed = Field::join(":", SIGNED.map(|path| item(path).optional()));
    let each_item = Scheme::new("adyen")
        .signature(Signature::at(item("additionalData.hmacSignature")).encoding(Encoding::Base64))
        .reads(&signed)
        .signs_parts([Part::Field(signed)]);
    scheme
        .signature(base64_header("HmacSignature"))
        .secret_format(SecretFormat::Hex)
        .also_signs(SIGNED.map(item))
        .batch(ITEMS)
        // With `success` in the key, a changed outcome is not taken for a duplicate.
        .id(Field::all([item("eventCode"), item("pspReference"), item("success").optional()]))
        .kind(item("eventCode").or(Field::json("type")))
        .retry_horizon(Duration::from_hours(30 * 24))
        .ack(|_| typed("text/plain", "[accepted]"))
        .quirks(Adyen { each_item })
}

struct Adyen {
    each_item: Scheme,
}

impl Quirks for Adyen {
    fn check<'k>(
        &self,
        rules: &Rules,
        keys: &'k [Key],
        reading: &Reading<'_>,
        now: SystemTime,
    ) -> Result<Proof<'k>, Rejection> {
        let by_header = rules.check_declared(keys, reading, now);
        if !matches!(by_header, Err(Rejection::Missing(_))) {
            return by_header;
        }
        let each_item = self.each_item.rules();
        let mut proof = Err(Rejection::Missing(format!("header `hmacsignature` or `{ITEMS}`")));
        for span in rules.items(reading).unwrap_or_default() {
            let item = each_item.fields.read(reading.request, &reading.payload[span]);
            proof = Ok(each_item.check_declared(keys, &item, now)?);
        }
        proof
    }

    fn sign(&self, rules: &Rules, keys: &[Key], draft: &Draft) -> Signed {
        let request = rules.unsigned(draft)?;
        if rules.items(&rules.fields.read((&request).into(), &draft.body)).is_none() {
            return rules.sign_declared(keys, draft);
        }
        let each_item = self.each_item.rules();
        rules.unsigned(&draft.edit_json(|body| {
            for item in body.get_mut(ITEMS).and_then(Value::as_array_mut).into_iter().flatten() {
                let text = item.to_string();
                let reading = each_item.fields.read((&request).into(), text.as_bytes());
                let (_, signature) = each_item.write_signature(keys, &reading, "")?;
                let data = item.get_mut(ITEM).and_then(Value::as_object_mut).and_then(|fields| {
                    fields.entry("additionalData").or_insert(serde_json::json!({})).as_object_mut()
                });
                data.ok_or_else(|| SignError::Draft("`additionalData` is no object".into()))?
                    .insert("hmacSignature".into(), signature.into());
            }
            Ok(())
        })?)
    }
}
