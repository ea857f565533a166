use actix_web::body::BoxBody;
use actix_web::dev::{
    AppService, HttpServiceFactory, Payload, ServiceRequest, ServiceResponse, fn_service,
};
use actix_web::error::InternalError;
use actix_web::{Error, FromRequest, HttpRequest, HttpResponse, Responder, web};
use futures_util::future::LocalBoxFuture;

use super::{Answer, InboxService, Webhook};
use crate::inbox::{Intake, Source};
use crate::web::actix::{RawBody, parts, response};

impl HttpServiceFactory for InboxService {
    fn register(self, config: &mut AppService) {
        let mount = self.0.clone();
        let service = fn_service(move |request: ServiceRequest| {
            let mount = mount.clone();
            async move {
                let (request, payload) = request.into_parts();
                let parts = parts(&request)?;
                let path = match mount.source {
                    Some(_) => parts.uri.path(),
                    None => as_sent(request.match_info().unprocessed(), parts.uri.path()),
                };
                let reply = mount.inbox.receive_at(mount.address(path), &parts, RawBody(payload));
                let response = response(reply.await);
                Ok::<_, Error>(ServiceResponse::new(request, response))
            }
        });
        let Some(name) = &self.0.source else {
            return web::scope(&self.0.prefix).default_service(service).register(config);
        };
        // A resource, not a scope, so that the host keeps its routes below this one.
        let has_tenant = self.0.inbox.receiver.source(name).is_ok_and(Source::has_tenant_in_path);
        let path = format!("{}{}", self.0.prefix, if has_tenant { "/{tenant}" } else { "" });
        web::resource([format!("{path}/"), path]).default_service(service).register(config);
    }
}

/// The end of `path` that `tail` stands for. actix's own copy is half decoded, and lossily.
fn as_sent<'a>(tail: &str, path: &'a str) -> &'a str {
    let slashes = path.rmatch_indices('/').take(tail.matches('/').count());
    slashes.last().map_or("", |(start, _)| &path[start..])
}

impl FromRequest for Webhook {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self, Error>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let shared = || Some(request.app_data::<web::Data<Intake>>()?.get_ref());
        let intake = request.app_data::<Intake>().or_else(shared).cloned();
        let (parts, body) = (parts(request), RawBody(payload.take()));
        Box::pin(async move {
            Self::take(intake, &parts?, body).await.map_err(|Answer(reply)| {
                InternalError::from_response("the request has no events", response(*reply)).into()
            })
        })
    }
}

impl Responder for Answer {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        response(*self.0)
    }
}
