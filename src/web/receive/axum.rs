use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};

use super::{Answer, Webhook};

impl<S: Sync> FromRequest<S> for Webhook {
    type Rejection = Answer;

    async fn from_request(request: Request, _: &S) -> Result<Self, Answer> {
        let (mut parts, body) = request.into_parts();
        Self::take(parts.extensions.remove(), &parts, body).await
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        self.0.map(Body::from)
    }
}
