//! PayPal signs a checksum of the body, with a certificate that the request points to.

use crate::verify::check::Part;
use crate::verify::rules::{Param, Rules};
use crate::verify::{
    Algorithm, Field, Reading, Rejection, Scheme, SecretFormat, TimeFormat, Timestamp,
};

pub fn paypal(scheme: Scheme) -> Scheme {
    let transmission = Field::header("PayPal-Transmission-Id");
    let bar = Part::Text(b"|".as_slice().into());
    let scheme = scheme
        .signature(super::base64_header("PayPal-Transmission-Sig").algorithm(Algorithm::RsaSha256))
        .secret_format(SecretFormat::Pem)
        .timestamp(Timestamp::header("PayPal-Transmission-Time").format(TimeFormat::Rfc3339))
        .without_tolerance()
        .signs_parts([
            Part::Field(transmission.clone()),
            bar,
            Part::Timestamp,
            Part::Computed(tail),
        ])
        // Another body with the same CRC-32 is easy to make, so it counts as unsigned.
        .nonce(transmission)
        .id(Field::json("id"))
        .kind(Field::json("event_type"))
        .edit(|rules| {
            rules.param = Some(Param { name: "webhook_id", value: None, is_required: true })
        });
    #[cfg(all(feature = "rsa", feature = "reqwest"))]
    let quirks = super::certificates::Certificates::default();
    #[cfg(not(all(feature = "rsa", feature = "reqwest")))]
    let quirks = ConfiguredOnly;
    scheme.quirks(quirks)
}

fn tail(rules: &Rules, reading: &Reading<'_>) -> Result<Vec<u8>, Rejection> {
    let webhook_id = rules.param().unwrap_or_default();
    Ok(format!("|{webhook_id}|{}", crc32fast::hash(reading.payload)).into())
}

#[cfg(not(all(feature = "rsa", feature = "reqwest")))]
struct ConfiguredOnly;

#[cfg(not(all(feature = "rsa", feature = "reqwest")))]
impl crate::verify::rules::Quirks for ConfiguredOnly {
    fn without_secrets(&self) -> Result<(), String> {
        Err("fetching certificates needs the Cargo features `rsa` and `reqwest` of oncebox".into())
    }
}
