use std::future::pending;
use std::sync::Arc;

use harness::{Contestant, Message, Probe, Result, SECRET, Store};
use oncebox::store::{Archive, Queue};
use oncebox::{Database, Delivery, Event, Inbox, State, providers};

const SOURCE: &str = "stripe";

pub struct Ours {
    database: Database,
    receiver: Inbox,
}

impl Ours {
    pub async fn open(store: &Store) -> Result<Arc<Self>> {
        let database = Database::open(&store.url).await?;
        let receiver =
            Inbox::builder(database.clone()).source(SOURCE, providers::stripe(SECRET)?).build()?;
        Ok(Arc::new(Self { database, receiver }))
    }

    pub fn app(&self) -> axum::Router {
        axum::Router::new().nest_service("/webhooks", self.receiver.service())
    }
}

impl Contestant for Ours {
    async fn enqueue(&self, Message { id, body }: Message) -> Result<()> {
        let mut event = Event::new(SOURCE, Delivery::new(body));
        (event.id, event.kind) = (Some(id.into()), Some("invoice.paid".into()));
        self.database.enqueue(vec![event]).await?;
        Ok(())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let handler = async |State(probe): State<Probe>, _: Event| probe.handled();
        let inbox = Inbox::builder(self.database.clone()).state(probe).on(SOURCE, "*", handler);
        inbox.build()?.run_workers(pending()).await
    }

    async fn unfinished(&self) -> Result<u64> {
        Ok(self.database.counts().await?.iter().map(|of| of.waiting + of.running).sum())
    }
}
