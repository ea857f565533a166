//! Translates between actix, which is on `http` 0.2, and the types that the rest of oncebox uses.

use std::pin::Pin;
use std::task::{Context, Poll};

use actix_web::body::MessageBody;
use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::{StatusCode, header as old};
use actix_web::{HttpRequest, HttpResponse};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use http_body::Frame;

/// A request's raw bytes, which no `PayloadConfig` limits and no decompression alters.
pub(super) struct RawBody(pub Payload);

impl http_body::Body for RawBody {
    type Data = Bytes;
    type Error = PayloadError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, PayloadError>>> {
        self.0.poll_next_unpin(cx).map_ok(Frame::data)
    }
}

/// The method, path, query and headers, or a 400 if only the older `http` takes them for valid.
pub(super) fn parts(request: &HttpRequest) -> actix_web::Result<Parts> {
    let convert = || -> Result<Parts, http::Error> {
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = request.method().as_str().parse()?;
        parts.uri = Uri::try_from(request.uri().path_and_query().map_or("/", |it| it.as_str()))?;
        parts.headers = headers(request.headers())?;
        Ok(parts)
    };
    convert().map_err(actix_web::error::ErrorBadRequest)
}

pub(super) fn headers(headers: &old::HeaderMap) -> Result<HeaderMap, http::Error> {
    // One buffer for all the values, instead of one each.
    let mut values = BytesMut::with_capacity(headers.iter().map(|(_, value)| value.len()).sum());
    let mut converted = HeaderMap::try_with_capacity(headers.len())?;
    for (name, value) in headers {
        values.extend_from_slice(value.as_bytes());
        let value = HeaderValue::from_maybe_shared(values.split().freeze())?;
        converted.try_append(HeaderName::from_bytes(name.as_ref())?, value)?;
    }
    Ok(converted)
}

pub(super) fn response(reply: http::Response<impl MessageBody + 'static>) -> HttpResponse {
    let (parts, body) = reply.into_parts();
    let status = StatusCode::from_u16(parts.status.as_u16());
    let mut response = HttpResponse::build(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR));
    for (name, value) in &parts.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    response.body(body)
}
