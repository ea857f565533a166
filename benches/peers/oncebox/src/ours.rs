use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::bail;
use harness::{Contestant, Message, Probe, Result, SECRET, Store};
#[cfg(feature = "postgres")]
use oncebox::postgres::sqlx;
use oncebox::sqlite::rusqlite;
use oncebox::store::{Admission, Archive, Queue};
use oncebox::{Context, Database, Event, Inbox, InboxBuilder, State, providers};

use crate::shape::{SOURCE, Shape, Traffic, Work};

const LEDGER: &str = "CREATE TABLE ledger (event text, cents bigint)";
const ENTRY: &str = "INSERT INTO ledger VALUES ($1, 4200)";

pub struct Ours {
    pub database: Database,
    pub traffic: Traffic,
    /// Receives, but has no handlers.
    pub inbox: Inbox,
    /// The events of batches after their first.
    extra: AtomicU64,
    duplicates: AtomicU64,
}

impl Ours {
    pub async fn open(store: &Store, shape: Shape) -> Result<Arc<Self>> {
        let database = Database::open(&store.url).await?;
        if shape.handler == Work::Transaction {
            match &database {
                #[cfg(feature = "postgres")]
                Database::Postgres(store) => {
                    sqlx::query(LEDGER).execute(store.pool()).await?;
                }
                _ => rusqlite::Connection::open(&store.url)?.execute_batch(LEDGER)?,
            }
        }
        let inbox = Inbox::builder(database.clone()).source(SOURCE, providers::stripe(SECRET)?);
        Ok(Self::new(inbox.build()?, database, shape))
    }

    /// The same store under other traffic.
    pub fn with_shape(&self, shape: Shape) -> Arc<Self> {
        Self::new(self.inbox.clone(), self.database.clone(), shape)
    }

    fn new(inbox: Inbox, database: Database, shape: Shape) -> Arc<Self> {
        let (extra, duplicates) = Default::default();
        Arc::new(Self { database, traffic: Traffic::new(shape), inbox, extra, duplicates })
    }

    pub async fn serve(&self) -> Result<SocketAddr> {
        harness::serve(axum::Router::new().nest_service("/webhooks", self.inbox.service())).await
    }

    #[cfg(feature = "actix")]
    pub async fn serve_actix(&self) -> Result<SocketAddr> {
        let webhooks = self.inbox.service().at("/webhooks");
        let app = move || actix_web::App::new().service(webhooks.clone());
        let server = actix_web::HttpServer::new(app).disable_signals().bind("127.0.0.1:0")?;
        let address = server.addrs()[0];
        tokio::spawn(server.run());
        Ok(address)
    }

    fn with_handler(&self, inbox: InboxBuilder<Probe>) -> InboxBuilder<Probe> {
        let work = self.traffic.shape.handler;
        if work == Work::Nothing {
            return inbox.on(SOURCE, "*", async |State(probe): State<Probe>, _: Event| {
                probe.handled();
            });
        }
        let database = self.database.clone();
        inbox.on(SOURCE, "*", move |State(probe): State<Probe>, ctx: Context| {
            let database = database.clone();
            async move {
                perform(work, &database, &ctx).await?;
                probe.handled();
                anyhow::Ok(())
            }
        })
    }
}

async fn perform(work: Work, database: &Database, ctx: &Context) -> Result<()> {
    let id = ctx.event().id.as_deref().unwrap_or_default().to_owned();
    match (work, database) {
        (Work::Nothing, _) => {}
        (Work::Wait, _) => tokio::time::sleep(Duration::from_millis(10)).await,
        (Work::Once, _) => drop(ctx.once("receipt", async |_| anyhow::Ok(id)).await?),
        (Work::Transaction, Database::Sqlite(store)) => {
            let insert = move |tx: &oncebox::sqlite::Transaction<'_>| {
                tx.prepare_cached(ENTRY)?.execute([&id]).map(drop)
            };
            store.transaction(ctx, "ledger", insert).await?;
        }
        #[cfg(feature = "postgres")]
        (Work::Transaction, Database::Postgres(store)) => {
            let insert = sqlx::query(ENTRY).bind(id);
            store
                .transaction(ctx, "ledger", async |tx| insert.execute(&mut **tx).await.map(drop))
                .await?;
        }
        (Work::Transaction, _) => bail!("no transaction is written for {database:?}"),
    }
    Ok(())
}

impl Contestant for Ours {
    async fn enqueue(&self, message: Message) -> Result<()> {
        let admissions = self.database.enqueue(self.traffic.delivery(message)).await?;
        if !matches!(admissions[..], [Admission::Stored(_)]) {
            let duplicates = admissions.iter().filter(|&&one| one == Admission::Duplicate).count();
            self.extra.fetch_add(admissions.len() as u64 - 1, Relaxed);
            self.duplicates.fetch_add(duplicates as u64, Relaxed);
        }
        Ok(())
    }

    async fn work(&self, probe: Probe) -> Result<()> {
        let inbox = self.with_handler(Inbox::builder(self.database.clone()).state(probe));
        inbox.build()?.run_workers(pending()).await
    }

    fn stored(&self, calls: u64) -> u64 {
        calls + self.extra.load(Relaxed) - self.duplicates.load(Relaxed)
    }

    async fn unfinished(&self) -> Result<u64> {
        let counts = self.database.counts().await?;
        Ok(counts.iter().map(|of| of.waiting + of.running + of.dead + of.unhandled).sum())
    }
}
