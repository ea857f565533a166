//! What a host writes to put a queue behind a webhook URL.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use webhook_verify::{Provider, Secret, VerifyOptions, verify};

use crate::{Contestant, Message, PATH, Result, SECRET};

static KEY: LazyLock<Secret> = LazyLock::new(|| Secret::new(SECRET));

/// Verifies a delivery, reads its id, and answers once the queue has stored it.
pub async fn serve<C: Contestant>(queue: &Arc<C>) -> Result<SocketAddr> {
    let handler = async |State(queue): State<Arc<C>>, request| {
        let stored = receive(&*queue, request).await;
        stored.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
    };
    crate::serve(Router::new().route(PATH, post(handler)).with_state(queue.clone())).await
}

async fn receive(queue: &impl Contestant, request: Request) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Envelope {
        id: String,
    }

    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, 2 << 20).await?;
    verify(Provider::Stripe, &parts.headers, &body, &KEY, VerifyOptions::default())?;
    let body = String::from_utf8(body.into())?;
    let Envelope { id } = serde_json::from_str(&body)?;
    queue.enqueue(Message { id, body }).await
}
