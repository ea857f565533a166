use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{StatusCode, Uri};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Admin;
use crate::Operator;
use crate::verify::Reply;

const SHORTEST_PASSWORD: usize = 16;

/// What the sender of a request may do.
#[derive(Debug)]
#[non_exhaustive]
pub enum Access {
    /// Look and make changes, which are recorded under this name.
    Operate(String),
    /// Only look. That includes payloads.
    View,
    /// Nothing: 403.
    Deny,
    /// Nothing, and this is the answer, such as a redirect to the host's sign-in.
    Answer(Box<Reply>),
}

/// The password is too short to stand up to guessing.
#[derive(Debug, thiserror::Error)]
#[error("the page's password must have at least {SHORTEST_PASSWORD} characters")]
#[non_exhaustive]
pub struct WeakPassword;

impl Admin {
    /// A page behind HTTP Basic authentication, to be served over TLS only. Any user name will do;
    /// changes are recorded under it.
    ///
    /// # Errors
    ///
    /// If the password has fewer than 16 characters.
    pub fn with_password(operator: Operator, password: &str) -> Result<Self, WeakPassword> {
        if password.trim().chars().count() < SHORTEST_PASSWORD {
            return Err(WeakPassword);
        }
        let expected = Sha256::digest(password.trim());
        Ok(Self::new(operator, move |request| {
            let user = credentials(&request)
                .filter(|(_, given)| Sha256::digest(given.trim())[..].ct_eq(&expected).into());
            std::future::ready(user.map_or_else(challenge, |(name, _)| Access::Operate(name)))
        }))
    }
}

fn credentials(request: &Parts) -> Option<(String, String)> {
    let (scheme, encoded) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (user.into(), password.into()))
}

fn challenge() -> Access {
    let mut reply = refusal(StatusCode::UNAUTHORIZED);
    let basic = HeaderValue::from_static(r#"Basic realm="oncebox", charset="UTF-8""#);
    reply.headers_mut().insert(WWW_AUTHENTICATE, basic);
    Access::Answer(reply.into())
}

pub(super) fn refusal(status: StatusCode) -> Reply {
    let mut reply = Reply::new(status.to_string().into());
    *reply.status_mut() = status;
    reply
}

/// Whether the browser says that the request comes from this origin. No page can set either header.
pub(super) fn is_same_origin(request: &Parts) -> bool {
    let header = |name: &str| request.headers.get(name)?.to_str().ok();
    if let Some(site) = header("sec-fetch-site") {
        return site == "same-origin";
    }
    // That one is sent only over TLS and to localhost.
    let origin = header(ORIGIN.as_str()).and_then(|origin| origin.parse::<Uri>().ok());
    let origin =
        origin.as_ref().filter(|origin| origin.scheme().is_some()).and_then(Uri::authority);
    let host = header(HOST.as_str()).or(request.uri.authority().map(|host| host.as_str()));
    origin.zip(host).is_some_and(|(origin, host)| origin == host)
}
