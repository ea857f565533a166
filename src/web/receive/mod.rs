//! Webhook endpoints. The adapters add nothing but their framework's types.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "tower")]
mod tower;
#[cfg(any(feature = "axum", feature = "actix"))]
mod webhook;

use std::sync::Arc;

#[cfg(any(feature = "axum", feature = "actix"))]
pub use webhook::{Answer, Webhook};

use crate::event::Label;
use crate::inbox::{Address, BuildError, Inbox};

/// Receives an [`Inbox`]'s webhooks: a tower `Service` for axum and hyper, and an actix service.
///
/// It needs the body as it was sent, so keep it clear of middleware that decompresses requests.
#[derive(Clone, Debug)]
#[must_use]
pub struct InboxService(Arc<Mount>);

#[derive(Clone, Debug)]
struct Mount {
    inbox: Inbox,
    /// The one source that is served, unless the path names it.
    source: Option<Label>,
    /// Empty, or with a slash at its start and none at its end.
    prefix: String,
}

impl Inbox {
    /// Serves every source, at `/<source>` or `/<source>/<tenant>`.
    ///
    /// | Framework | Mount |
    /// |---|---|
    /// | axum | `Router::new().nest_service("/webhooks", inbox.service())` |
    /// | actix | `App::new().service(inbox.service().at("/webhooks"))` |
    /// | hyper | `TowerToHyperService::new(inbox.service().at("/webhooks"))` |
    pub fn service(&self) -> InboxService {
        InboxService(Mount { inbox: self.clone(), source: None, prefix: String::new() }.into())
    }

    /// Serves one source at a URL of any shape. A tenant in the path is its last segment.
    ///
    /// | Framework | Mount |
    /// |---|---|
    /// | axum | `Router::new().route_service("/pay/notify", inbox.service_for("stripe")?)` |
    /// | actix | `App::new().service(inbox.service_for("stripe")?.at("/pay/notify"))` |
    ///
    /// # Errors
    ///
    /// If the inbox has no such source.
    pub fn service_for(&self, source: &str) -> Result<InboxService, BuildError> {
        self.receiver.source(source)?;
        let mut service = self.service();
        Arc::make_mut(&mut service.0).source = Some(source.into());
        Ok(service)
    }
}

impl InboxService {
    /// Puts `prefix` before the service's paths. Leave it out where a router has taken it off.
    pub fn at(mut self, prefix: &str) -> Self {
        let prefix = format!("/{}", prefix.trim().trim_start_matches('/'));
        Arc::make_mut(&mut self.0).prefix = prefix.trim_end_matches('/').to_owned();
        self
    }
}

impl Mount {
    /// `path` is what follows the prefix.
    fn address<'a>(&'a self, path: &'a str) -> Address<'a> {
        self.source.as_ref().map_or(Address::Path(path), |name| Address::Source { name, path })
    }
}
