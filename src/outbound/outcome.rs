use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use super::response::Unwelcome;
use super::{Origin, Response};
use crate::retry::Error;

/// How a write ended. This is no `Result`, so that "unknown" cannot pass for "failed".
///
/// Calling again under the same name is always safe.
#[derive(Debug)]
#[must_use = "the write may have failed, or its outcome may be unknown"]
pub enum Outcome<T> {
    /// It happened, once.
    Done(T),
    /// It has not happened. The error's [class](Error::class) says whether another call may help.
    Failed(Error),
    /// It may have happened. While another call could find out, the error's class is *later* or
    /// there is none. This is also the case of a name that was first used for another request.
    Unknown(Error),
}

impl<T> Outcome<T> {
    /// For `?` in a handler, where the error's class decides what becomes of the event.
    pub fn into_result(self) -> Result<T, Error> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Failed(error) | Self::Unknown(error) => Err(error),
        }
    }
}

/// The result of a finished operation, which every later caller gets.
pub(super) enum Ending {
    Done(Response),
    Refused(Unwelcome),
}

/// An ending is stored as this on one line of JSON, followed by the body as it came.
#[derive(Serialize, Deserialize)]
struct Head {
    refusal: Option<String>,
    response: Option<ResponseHead>,
}

#[derive(Serialize, Deserialize)]
struct ResponseHead {
    status: u16,
    headers: Vec<(String, String)>,
    complete: bool,
    origin: Origin,
}

impl Ending {
    pub fn encode(&self) -> Bytes {
        let (refusal, response) = match self {
            Self::Done(response) => (None, Some(response)),
            Self::Refused(why) => (Some(why.detail.clone()), why.response.as_deref()),
        };
        let head = Head { refusal, response: response.map(ResponseHead::of) };
        let head = serde_json::to_vec(&head).expect("text and numbers always serialize");
        let body = response.map_or(&[][..], |response| &response.body);
        [&head[..], b"\n", body].concat().into()
    }

    pub fn decode(stored: &Bytes) -> Option<Self> {
        let end = stored.iter().position(|&byte| byte == b'\n')?;
        let head: Head = serde_json::from_slice(&stored[..end]).ok()?;
        let response = head.response.and_then(|head| head.with(stored.slice(end + 1..)));
        Some(match head.refusal {
            None => Self::Done(response?),
            Some(detail) => Self::Refused(Unwelcome { detail, response: response.map(Box::new) }),
        })
    }
}

impl ResponseHead {
    fn of(response: &Response) -> Self {
        let text = |(name, value): (&HeaderName, &HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        Self {
            status: response.status.as_u16(),
            headers: response.headers.iter().map(text).collect(),
            complete: response.complete,
            origin: response.origin,
        }
    }

    fn with(self, body: Bytes) -> Option<Response> {
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        Some(Response {
            status: StatusCode::from_u16(self.status).ok()?,
            headers: self.headers.into_iter().filter_map(header).collect(),
            body,
            complete: self.complete,
            origin: self.origin,
        })
    }
}
