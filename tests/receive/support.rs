use std::time::SystemTime;

use bytes::Bytes;
use oncebox::store::Archive;
use oncebox::verify::{Draft, Provider, Verifier};
use oncebox::{Event, Filter, Inbox, Source, Sqlite, providers};
use tempfile::TempDir;

pub type Request = http::Request<Bytes>;

pub fn stripe() -> Provider {
    providers::stripe("whsec_example").unwrap()
}

pub fn signed(verifier: &impl Verifier, body: impl AsRef<[u8]>) -> Request {
    verifier.sign(&Draft::new(body.as_ref().to_vec(), SystemTime::now())).unwrap()
}

/// A genuine Stripe delivery.
pub fn event(id: &str) -> Request {
    signed(&stripe(), format!(r#"{{"id":"{id}","type":"invoice.paid"}}"#))
}

pub fn sqlite() -> (TempDir, Sqlite) {
    let dir = TempDir::new().unwrap();
    let store = Sqlite::open(dir.path().join("inbox.db")).unwrap();
    (dir, store)
}

/// An inbox on SQLite with one source, `hook`.
pub struct Rig {
    pub inbox: Inbox,
    pub store: Sqlite,
    pub dir: TempDir,
}

impl Rig {
    pub fn new(source: impl Into<Source>) -> Self {
        let (dir, store) = sqlite();
        let inbox = Inbox::builder(store.clone()).source("hook", source).build().unwrap();
        Self { inbox, store, dir }
    }

    pub async fn status(&self, path: &str, request: Request) -> u16 {
        self.inbox.receive(path, request).await.status().as_u16()
    }
}

/// Every event as a handler would get it, oldest first.
pub async fn stored(store: &impl Archive) -> Vec<Event> {
    let mut events = Vec::new();
    for record in store.find(&Filter::all(), 1000).await.unwrap().iter().rev() {
        events.push(store.history(record.serial).await.unwrap().unwrap().event.unwrap());
    }
    events
}
