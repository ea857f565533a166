use std::time::Duration;

use super::base64_header;
use crate::verify::check::Part;
use crate::verify::{Field, Scheme, TimeFormat, Timestamp};

pub fn hubspot(scheme: Scheme) -> Scheme {
    // `eventId` is not unique, and a retry changes the body, so the key is all that describes the
    // change. Association events name two objects in place of one.
    let details = [
        "portalId",
        "subscriptionId",
        "objectId",
        "occurredAt",
        "propertyName",
        "fromObjectId",
        "toObjectId",
    ];
    let details = details.map(|name| Field::json(name).optional());
    scheme
        .signature(base64_header("X-HubSpot-Signature-v3"))
        .timestamp(Timestamp::header("X-HubSpot-Request-Timestamp").format(TimeFormat::Millis))
        .signs_parts([Part::Method, Part::Url(decode_some), Part::Body, Part::Timestamp])
        .batch("")
        .id(Field::all([Field::json("eventId")].into_iter().chain(details)))
        .kind(Field::json("subscriptionType").or(Field::json("eventType")))
        .retry_horizon(Duration::from_hours(24))
}

/// HubSpot signs the URL with the escapes of exactly these characters undone.
fn decode_some(url: String) -> String {
    if !url.contains('%') {
        return url;
    }
    ":/?@!$'()*,;".chars().fold(url, |url, character| {
        let (code, plain) = (u32::from(character), character.to_string());
        url.replace(&format!("%{code:X}"), &plain).replace(&format!("%{code:x}"), &plain)
    })
}
