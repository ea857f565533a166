//! Reads the bodies of strangers' requests, in bounded time and memory.

mod budget;

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

pub(crate) use budget::{Budget, Share};

/// Why a body was not read to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the body is over the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the body did not arrive within {0:?}")]
    TooSlow(Duration),
    #[error("the memory for request bodies is full")]
    NoRoom,
    #[error("the body broke off before its end")]
    Broken,
}

impl BodyError {
    pub fn code(self) -> &'static str {
        match self {
            Self::TooLarge(_) => "body_too_large",
            Self::TooSlow(_) => "body_too_slow",
            Self::NoRoom => "body_memory_full",
            Self::Broken => "body_broken",
        }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::NoRoom => StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

impl Budget {
    /// Reads a body of at most `limit` bytes, which count as held until the share is dropped.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        body: impl Body,
        limit: usize,
    ) -> Result<(Bytes, Share<'_>), BodyError> {
        let header = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok());
        let declared = body.size_hint().exact().or_else(|| header?.parse().ok());
        let declared = declared.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if declared.is_some_and(|length| length > limit) {
            return Err(BodyError::TooLarge(limit));
        }
        let mut share = self.share(declared.unwrap_or(0));
        match timeout(self.read_timeout, collect(body, declared, limit, &mut share)).await {
            Ok(bytes) => Ok((bytes?, share)),
            Err(_) if share.waited_for_room => Err(BodyError::NoRoom),
            Err(_) => Err(BodyError::TooSlow(self.read_timeout)),
        }
    }
}

async fn collect(
    body: impl Body,
    declared: Option<usize>,
    limit: usize,
    share: &mut Share<'_>,
) -> Result<Bytes, BodyError> {
    let mut body = pin!(body);
    // The first chunk is kept as it came, and is copied only if a second one follows.
    let (mut first, mut joined) = (Bytes::new(), Vec::new());
    while !body.is_end_stream() {
        let next = async {
            let frame = body.frame().await?.map_err(|_| BodyError::Broken);
            let data = frame.map(|frame| frame.into_data().ok());
            Some(data.map(|data| data.map(|mut data| data.copy_to_bytes(data.remaining()))))
        };
        let Some(frame) = share.wait_for(next).await? else { break };
        let Some(chunk) = frame?.filter(|chunk| !chunk.is_empty()) else {
            // Empty frames never reach the limit, so the timeout must get its turn.
            consume_budget().await;
            continue;
        };

        let length = first.len() + joined.len() + chunk.len();
        if length > limit {
            return Err(BodyError::TooLarge(limit));
        }
        share.note_progress(chunk.len(), length);
        if length == chunk.len() {
            share.grow_to(length).await?;
            first = chunk;
            continue;
        }
        if length > joined.capacity() {
            // A declared length costs the sender nothing, so it only ever lowers the capacity.
            let most = declared.filter(|&declared| declared >= length).unwrap_or(limit);
            let capacity = length.next_power_of_two().min(most);
            share.grow_to(capacity).await?;
            joined.reserve_exact(capacity - joined.len());
        }
        joined.extend_from_slice(&std::mem::take(&mut first));
        joined.extend_from_slice(&chunk);
    }
    joined.shrink_to_fit();
    Ok(if joined.is_empty() { first } else { joined.into() })
}
