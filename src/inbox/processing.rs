//! The builder's settings for handlers and workers.

use std::sync::Arc;
use std::time::Duration;

use super::InboxBuilder;
use crate::clock::LONGEST;
use crate::event::Label;
use crate::retry::Backoff;
use crate::worker::{DeadLetter, Engine, IntoHandler, Kinds, Route};

/// Below this, a heartbeat cannot be expected to reach the store in time.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

pub(super) struct Processing {
    pub engine: Engine,
    routes: Vec<(Label, String, Route)>,
    fallback: Option<Route>,
}

impl<S> InboxBuilder<S> {
    /// Routes events of `source` to `handler`: one type, several, a prefix such as `invoice.*`, or
    /// `*` for the rest of that source. The most specific route wins.
    pub fn on<Args>(
        self,
        source: &str,
        kinds: impl Kinds,
        handler: impl IntoHandler<Args, S>,
    ) -> Self {
        let route = Route::Handle(handler.into_handler(&self.state));
        self.route(source, kinds, &route)
    }

    /// Declares types as of no interest. They are stored and end as ignored, not as unhandled.
    pub fn ignore(self, source: &str, kinds: impl Kinds) -> Self {
        self.route(source, kinds, &Route::Ignore)
    }

    /// Handles the events, of any source named to this builder, that no other route takes.
    pub fn fallback<Args>(mut self, handler: impl IntoHandler<Args, S>) -> Self {
        self.processing.fallback = Some(Route::Handle(handler.into_handler(&self.state)));
        self
    }

    /// Calls `hook` after an event has become a dead letter. It is for alerts: a crash at that
    /// moment loses the call, but never the dead letter.
    pub fn on_dead<F>(mut self, hook: impl Fn(DeadLetter) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.processing.engine.on_dead = Some(Arc::new(move |dead| Box::pin(hook(dead))));
        self
    }

    /// How many handlers one worker runs at once. Default 64.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.processing.engine.settings.concurrency = handlers.min(u32::MAX as usize);
        self
    }

    /// How many of those may be for `source`. By default, where there are several sources, each
    /// leaves an eighth to the others.
    pub fn source_concurrency(mut self, source: &str, handlers: usize) -> Self {
        self.processing.engine.settings.source_concurrency.insert(source.into(), handlers);
        self
    }

    /// The waits between attempts, and how many there are. By default, about three days' worth.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.processing.engine.policy.backoff = backoff;
        self
    }

    /// How long in all an event may be put off with *later* before it is dead. Default three days.
    pub fn later_deadline(mut self, deadline: Duration) -> Self {
        self.processing.engine.policy.later_deadline = deadline;
        self
    }

    /// How long an event with no handler, or a payload that does not fit, waits for newer code to
    /// be deployed before it ends. Default ten minutes.
    pub fn deploy_grace(mut self, grace: Duration) -> Self {
        self.processing.engine.policy.deploy_grace = grace;
        self
    }

    /// How long a handler may run before it is stopped and has failed. Default five minutes.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.processing.engine.settings.handler_timeout = timeout;
        self
    }

    /// How long a worker that has died keeps its events. A live one renews its leases for as long
    /// as its handlers run. Default 20 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.processing.engine.settings.lease = lease.min(LONGEST);
        self
    }

    /// How long running handlers get to finish at shutdown. Default 20 seconds.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.processing.engine.settings.drain_timeout = timeout.min(LONGEST);
        self
    }

    fn route(mut self, source: &str, kinds: impl Kinds, route: &Route) -> Self {
        let routes = kinds.into_patterns().into_iter().map(|k| (source.into(), k, route.clone()));
        self.processing.routes.extend(routes);
        self
    }
}

impl Processing {
    pub fn new(engine: Engine) -> Self {
        Self { engine, routes: Vec::new(), fallback: None }
    }

    /// `received` names the sources that this inbox receives. A process that only works has none,
    /// since it needs no secrets.
    pub fn finish(self, received: &[Label]) -> Result<Engine, String> {
        let Self { mut engine, routes, fallback } = self;
        for (source, pattern, route) in routes {
            if !received.is_empty() && !received.contains(&source) {
                return Err(format!(
                    "a route names source `{source}`, but there are only {received:?}"
                ));
            }
            engine.routes.add(&source, &pattern, route)?;
        }
        if let Some(fallback) = fallback {
            let sources: Vec<_> = received.iter().chain(engine.routes.sources()).cloned().collect();
            if sources.is_empty() {
                return Err(
                    "a fallback needs a source: add one, or use `on(source, \"*\", ..)`".into()
                );
            }
            for source in sources {
                // Refused only where the source has a `*` route of its own, which comes first.
                let _ = engine.routes.add(&source, "*", fallback.clone());
            }
        }
        let settings = &engine.settings;
        if settings.concurrency == 0 || settings.source_concurrency.values().any(|&n| n == 0) {
            return Err("a concurrency of 0 would never run a handler".into());
        }
        let unrouted = |source: &&Label| !engine.routes.sources().any(|routed| routed == *source);
        if let Some(source) = settings.source_concurrency.keys().find(unrouted) {
            return Err(format!("source `{source}` has a concurrency limit but no route"));
        }
        if settings.lease < SHORTEST_LEASE {
            return Err(format!("a lease must be at least {SHORTEST_LEASE:?}"));
        }
        engine.presence.sources = engine.routes.sources().cloned().collect();
        engine.presence.routes = engine.routes.handled();
        Ok(engine)
    }
}
