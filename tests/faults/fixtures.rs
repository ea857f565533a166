use std::time::Duration;

use oncebox::store::{Demand, Queue, Quota};
use oncebox::{Context, Database, Delivery, Event, Inbox};

pub const HOUR: Duration = Duration::from_hours(1);

pub fn event(id: &str) -> Event {
    let mut event = Event::new("bank", Delivery::new(format!("body of {id}")));
    event.id = Some(id.into());
    event
}

/// Leases this many events of `source` for an hour.
pub fn demand(source: &str, events: usize) -> Demand {
    let quota = Quota { source: source.into(), events, after_tenant: None };
    Demand { sources: vec![quota], events, bytes: usize::MAX, lease: HOUR }
}

/// Stores an event, and gives `test` the context of its handler, which lasts as long as `test`.
pub async fn in_handler(store: &Database, test: impl AsyncFnOnce(Context)) {
    store.enqueue(vec![event("held")]).await.unwrap();
    let (contexts, mut context) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |ctx: Context| {
        contexts.send(ctx).unwrap();
        std::future::pending::<()>()
    };
    let inbox = Inbox::builder(store.clone()).on("bank", "*", handler).concurrency(1);
    let inbox = inbox.lease(HOUR).drain_timeout(Duration::ZERO).build().unwrap();
    inbox.run_workers(async { test(context.recv().await.unwrap()).await }).await;
}
