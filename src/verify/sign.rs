//! Making the request that a provider would send.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Uri};
use serde_json::{Map, Value};

use super::check::Part;
use super::field::Node;
use super::key::Key;
use super::rules::{Rules, Signed};
use super::timestamp::Place;
use super::{Field, Reading, SignError, Signature, json};

/// A delivery that has yet to be [signed](super::Verifier::sign).
///
/// The body is sent as it is, unless the provider puts its signature or time inside it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The body.
    pub body: Bytes,
    /// When it is sent.
    pub time: SystemTime,
    /// The event id, for a provider that sends it in a header. A random one by default.
    pub id: Option<String>,
    /// The event type, for a provider that sends it in a header.
    pub kind: Option<String>,
    /// Where it is sent; `/` by default. Signing may add to the query.
    pub uri: Uri,
}

impl Draft {
    /// A delivery of `body` at `time`.
    pub fn new(body: impl Into<Bytes>, time: SystemTime) -> Self {
        Self { body: body.into(), time, id: None, kind: None, uri: Uri::default() }
    }

    /// Sets the event id.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets the event type.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    /// Sets where it is sent.
    pub fn uri(self, uri: Uri) -> Self {
        Self { uri, ..self }
    }

    /// The same draft with its JSON object changed.
    pub(super) fn edit_json(
        &self,
        change: impl FnOnce(&mut Map<String, Value>) -> Result<(), SignError>,
    ) -> Result<Self, SignError> {
        let mut object = serde_json::from_slice(&self.body)
            .map_err(|error| SignError::Draft(format!("the body is no JSON object: {error}")))?;
        change(&mut object)?;
        Ok(Self { body: Value::Object(object).to_string().into(), ..self.clone() })
    }

    /// The same draft with one more query parameter.
    pub(super) fn with_query(&self, name: &str, value: &str) -> Result<Self, SignError> {
        let query = self.uri.query().unwrap_or_default().to_owned();
        let query = form_urlencoded::Serializer::new(query).append_pair(name, value).finish();
        let uri = self.uri.to_string();
        let uri = format!("{}?{query}", uri.split('?').next().unwrap_or_default()).parse();
        Ok(self.clone().uri(uri.map_err(|_| SignError::Draft("the URI is too long".into()))?))
    }

    pub(super) fn is_form(&self) -> bool {
        !json::is_container(&self.body) && self.body.contains(&b'=')
    }
}

impl Rules {
    /// The request with everything but its signature.
    pub fn unsigned(&self, draft: &Draft) -> Signed {
        let mut request = http::Request::new(draft.body.clone());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = draft.uri.clone();
        let content_type =
            if draft.is_form() { "application/x-www-form-urlencoded" } else { "application/json" };
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));

        let id = draft.id.clone().unwrap_or_else(random_id);
        let stamp =
            self.timestamp.as_ref().and_then(|it| Some((it.field()?, it.write(draft.time))));
        let headers = [
            self.sent_id.as_ref().zip(Some(id.clone())),
            self.id.as_ref().zip(Some(id)),
            self.kind.as_ref().zip(draft.kind.clone()),
            stamp,
        ];
        for (field, value) in headers.into_iter().flatten() {
            set_header(&mut request, field, &value)?;
        }
        // A signed header that the draft cannot name, such as a nonce.
        for part in &self.parts {
            if let Part::Field(field) = part
                && self.fields.read((&request).into(), &[]).bytes(field).is_none()
            {
                set_header(&mut request, field, &random_id())?;
            }
        }
        Ok(request)
    }

    pub fn sign_declared(&self, keys: &[Key], draft: &Draft) -> Signed {
        self.add_signature(keys, self.unsigned(draft)?, draft)
    }

    /// The first declared signature that `keys` can make, and its text.
    pub fn write_signature(
        &self,
        keys: &[Key],
        reading: &Reading<'_>,
        stamp: &str,
    ) -> Result<(&Signature, String), SignError> {
        let written = self.with_message(reading, stamp.as_bytes(), |message| {
            self.signatures.iter().find_map(|it| Some((it, it.write(keys, message)?)))
        })?;
        written.ok_or(SignError::Unsupported)
    }

    pub fn add_signature(
        &self,
        keys: &[Key],
        mut request: http::Request<Bytes>,
        draft: &Draft,
    ) -> Signed {
        let stamp = self.timestamp.as_ref().map(|it| it.write(draft.time)).unwrap_or_default();
        let (signature, mut entries) =
            self.write_signature(keys, &self.fields.read((&request).into(), &draft.body), &stamp)?;
        if let Some(Place::Entry(prefix)) = self.timestamp.as_ref().map(|it| &it.place) {
            entries = format!("{prefix}{stamp}{}{entries}", char::from(signature.separator));
        }
        if !set_header(&mut request, &signature.place, &entries)? {
            return Err(SignError::Draft("the signature's place is not a header".into()));
        }
        Ok(request)
    }
}

pub(super) fn random_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

/// Makes `field` read as `value` if a header can do that, and says whether one could.
pub(super) fn set_header(
    request: &mut http::Request<Bytes>,
    field: &Field,
    value: &str,
) -> Result<bool, SignError> {
    match (&field.0, field.parts().first()) {
        (Node::Header(name), _) => {
            let unfit = |_| SignError::Draft(format!("the value does not fit in {field}"));
            request.headers_mut().insert(name, value.parse().map_err(unfit)?);
            Ok(true)
        }
        (Node::First(_), Some(first)) => set_header(request, first, value),
        (Node::Prefixed(_, prefix), Some(inner)) if value.starts_with(&**prefix) => {
            set_header(request, inner, value)
        }
        (Node::Join(separator, _), Some(first)) => {
            set_header(request, first, value.split(&**separator).next().unwrap_or(value))
        }
        _ => Ok(false),
    }
}
