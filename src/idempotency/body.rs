use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::retry::BoxError;

/// A response that streams for longer is passed on instead of stored.
const LONGEST_STREAM: Duration = Duration::from_secs(10);

/// The body of a guarded response: what was read in order to store it, then any rest of `B`.
pub struct ResponseBody<B> {
    read: Bytes,
    /// The frame that ended the reading.
    next: Option<Result<Frame<Bytes>, BoxError>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B> ResponseBody<B> {
    pub(super) fn whole(read: Bytes) -> Self {
        Self { read, next: None, rest: None }
    }

    pub(super) fn unread(body: B) -> Self {
        Self { read: Bytes::new(), next: None, rest: Some(Box::pin(body)) }
    }

    pub(crate) fn as_whole(&self) -> Option<&Bytes> {
        (self.next.is_none() && self.rest.is_none()).then_some(&self.read)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> ResponseBody<B> {
    /// Reads `body` to its end, unless it is over `limit`, is slow, fails or has trailers.
    pub(super) async fn read(body: B, limit: usize) -> Self {
        let (mut body, mut read) = (Self::unread(body), BytesMut::new());
        let _ = timeout(LONGEST_STREAM, async {
            while let Some(frame) = body.frame().await {
                match frame.as_ref().ok().and_then(Frame::data_ref) {
                    Some(data) if data.len() <= limit - read.len() => read.extend_from_slice(data),
                    _ => return body.next = Some(frame),
                }
                // Empty frames never reach the limit, so the timeout must get its turn.
                consume_budget().await;
            }
            body.rest = None;
        })
        .await;
        Self { read: read.freeze(), ..body }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        match (self.next.take(), &mut self.rest) {
            (None, Some(rest)) => rest.as_mut().poll_frame(cx).map_err(Into::into),
            (next, _) => Poll::Ready(next),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.as_whole().is_some_and(Bytes::is_empty)
    }

    fn size_hint(&self) -> SizeHint {
        self.as_whole().map_or_else(SizeHint::new, |body| SizeHint::with_exact(body.len() as u64))
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
