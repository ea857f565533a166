//! The signature check of a declared scheme.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use super::field::Node;
use super::key::{Key, Message};
use super::rules::Rules;
use super::signature::Candidates;
use super::timestamp::{Place, ensure_fresh};
use super::{Algorithm, Field, Reading, Rejection, Signature};

/// A piece of the signed bytes.
#[derive(Clone, Debug)]
pub(super) enum Part {
    Text(Box<[u8]>),
    Body,
    Timestamp,
    Method,
    /// The public URL, after the provider's own treatment of it.
    Url(fn(String) -> String),
    Id,
    Field(Field),
    /// Bytes that a provider works out in its own way.
    Computed(Compute),
}

pub(super) type Compute = fn(&Rules, &Reading<'_>) -> Result<Vec<u8>, Rejection>;

/// What a passed check has shown.
pub(super) struct Proof<'k> {
    /// The configured key that matched.
    pub key: Option<&'k Key>,
    pub coverage: Coverage,
}

/// How much of a request its signature vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    Nothing,
    /// The signed fields, but not the body.
    Fields,
    /// The signed fields and the body.
    Body,
}

impl Part {
    pub fn parse(template: &str) -> Result<Vec<Self>, String> {
        let mut parts = Vec::new();
        let mut rest = template;
        while let Some((text, opened)) = rest.split_once('{') {
            let (name, after) = opened.split_once('}').ok_or("a `{` in `signs` is not closed")?;
            parts.push(Self::Text(text.as_bytes().into()));
            parts.push(match (name, name.strip_prefix("header:").map(Field::header)) {
                ("body", _) => Self::Body,
                ("timestamp", _) => Self::Timestamp,
                ("method", _) => Self::Method,
                ("url", _) => Self::Url(std::convert::identity),
                ("id", _) => Self::Id,
                (_, Some(header)) if header.validate().is_ok() => Self::Field(header),
                _ => return Err(format!("`signs` has no placeholder `{{{name}}}`")),
            });
            rest = after;
        }
        parts.push(Self::Text(rest.as_bytes().into()));
        parts.retain(|part| !matches!(part, Self::Text(text) if text.is_empty()));
        Ok(parts)
    }
}

impl Coverage {
    pub fn includes(self, rules: &Rules, reading: &Reading<'_>, field: &Field) -> bool {
        let is_signed = |source: &Field| {
            // Of a signed field's alternatives, a later one is signed only if it is the one read.
            let leads = |signed: &Field| signed.choices().starts_with(source.choices());
            let is_part = |part: &Part| match part {
                Part::Field(signed) => leads(signed),
                Part::Id => rules.sent_id.as_ref().is_some_and(leads),
                Part::Url(_) => matches!(source.0, Node::Query(_)),
                _ => false,
            };
            (self == Self::Body && source.is_in_body())
                || rules.parts.iter().any(is_part)
                || rules.also_signed.contains(source)
        };
        self != Self::Nothing && reading.comes_from(field, &is_signed)
    }
}

/// The text of a timestamp, as it was signed.
pub(super) type Stamp = SmallVec<[u8; 32]>;

impl Rules {
    /// Passes if any declared signature does. Otherwise reports the one that came closest.
    #[inline]
    pub fn check_declared<'k>(
        &self,
        keys: &'k [Key],
        reading: &Reading<'_>,
        now: SystemTime,
    ) -> Result<Proof<'k>, Rejection> {
        let progress = |rejection: &Rejection| match rejection {
            Rejection::Missing(_) => 0,
            Rejection::Malformed(_) => 1,
            Rejection::Mismatch => 2,
            _ => 3,
        };
        let mut closest = None;
        for signature in &self.signatures {
            match self.check_one(signature, keys, reading, now) {
                Ok(proof) => return Ok(proof),
                Err(next) if closest.as_ref().is_none_or(|it| progress(&next) > progress(it)) => {
                    closest = Some(next);
                }
                Err(_) => {}
            }
        }
        Err(closest.unwrap_or(Rejection::Mismatch))
    }

    #[inline]
    fn check_one<'k>(
        &self,
        signature: &Signature,
        keys: &'k [Key],
        reading: &Reading<'_>,
        now: SystemTime,
    ) -> Result<Proof<'k>, Rejection> {
        let (mut candidates, mut stamp) = Default::default();
        let time = self.read_signature(signature, reading, &mut candidates, &mut stamp)?;
        let key = self.with_message(reading, &stamp, |message| {
            signature.ensure_any(&candidates)?;
            signature.signer(&candidates, keys, message)
        })??;
        self.ensure_fresh(time, reading, now)?;
        let coverage = match signature.algorithm {
            Algorithm::Token => Coverage::Nothing,
            _ if self.parts.iter().any(|part| matches!(part, Part::Body)) => Coverage::Body,
            _ => Coverage::Fields,
        };
        Ok(Proof { key: Some(key), coverage })
    }

    /// Fills in the signatures and the timestamp that is signed with them, and gives its time.
    #[inline]
    pub fn read_signature(
        &self,
        signature: &Signature,
        reading: &Reading<'_>,
        candidates: &mut Candidates,
        stamp: &mut Stamp,
    ) -> Result<Option<Duration>, Rejection> {
        let is_signed = self.parts.iter().any(|part| matches!(part, Part::Timestamp));
        let timestamp = self.timestamp.as_ref().filter(|_| is_signed);
        let place = timestamp.map(|timestamp| &timestamp.place);
        signature.entries(reading, |entry| {
            if let Some(Place::Entry(prefix)) = place
                && stamp.is_empty()
                && let Some(text) = entry.strip_prefix(prefix.as_bytes())
            {
                stamp.extend_from_slice(text);
            }
            signature.collect(entry, candidates)
        })?;
        if let Some(Place::Field(field)) = place {
            stamp.extend_from_slice(&reading.require(field)?);
        }
        timestamp.map(|timestamp| timestamp.parse(stamp)).transpose()
    }

    /// Applies the window, to a time in the body if none was signed beside it.
    #[inline]
    pub fn ensure_fresh(
        &self,
        time: Option<Duration>,
        reading: &Reading<'_>,
        now: SystemTime,
    ) -> Result<(), Rejection> {
        let (Some(timestamp), Some(tolerance)) = (&self.timestamp, self.tolerance) else {
            // Where the body follows the time directly, a digit could move from one to the other.
            let is_cut_short = time.is_some_and(|time| time.as_secs() < 1_000_000_000);
            return if is_cut_short { Err(Rejection::Mismatch) } else { Ok(()) };
        };
        let time = match (time, timestamp.field()) {
            (None, Some(field)) => timestamp.parse(&reading.require(field)?)?,
            (time, _) => time.unwrap_or_default(),
        };
        ensure_fresh(time, now, tolerance)
    }

    /// Calls `then` with the signed bytes.
    #[inline]
    pub fn with_message<T>(
        &self,
        reading: &Reading<'_>,
        stamp: &[u8],
        then: impl FnOnce(&Message<'_>) -> T,
    ) -> Result<T, Rejection> {
        let request = reading.request;
        let mut pieces = SmallVec::<[Cow<'_, [u8]>; 8]>::new();
        for part in &self.parts {
            pieces.push(match (part, &self.sent_id, &self.url) {
                (Part::Text(text), ..) => Cow::Borrowed(text),
                (Part::Body, ..) => Cow::Borrowed(request.body),
                (Part::Timestamp, ..) => stamp.into(),
                (Part::Method, ..) => request.method.as_str().as_bytes().into(),
                (Part::Url(treat), _, Some(url)) => {
                    treat(url.whole(request.uri)).into_bytes().into()
                }
                (Part::Computed(compute), ..) => compute(self, reading)?.into(),
                (Part::Field(field), ..) | (Part::Id, Some(field), _) => reading.require(field)?,
                // `validate` has refused such a scheme.
                (Part::Url(_) | Part::Id, ..) => return Err(Rejection::Mismatch),
            });
        }
        Ok(then(&pieces.iter().map(|piece| &**piece).collect::<SmallVec<[_; 8]>>()))
    }
}
