//! A database with an empty ledger. oncebox's own tables are left to whoever opens it.

use std::time::{Duration, Instant};

use oncebox::Database;
use oncebox::postgres::sqlx::{self, Connection as _, PgConnection};
use oncebox::sqlite::rusqlite::Connection;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::disk::Disk;
use super::link::Link;
use super::{PATIENCE, postgres};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

pub struct Site {
    pub backend: Backend,
    pub url: String,
    pub link: Option<Link>,
    pub cluster: Option<Cluster>,
    pub disk: Disk,
}

impl Site {
    /// Postgres is the server that all tests share.
    pub async fn new(backend: Backend) -> Self {
        let disk = Disk::new();
        let url = match backend {
            Backend::Sqlite => disk.sqlite_file().display().to_string(),
            Backend::Postgres => postgres::Scratch::new().await.url,
        };
        Self { backend, url, link: None, cluster: None, disk }.with_ledger().await
    }

    /// Postgres is a server of its own, behind a link of its own.
    pub async fn breakable(backend: Backend) -> Self {
        if backend == Backend::Sqlite {
            return Self::new(backend).await;
        }
        let disk = Disk::new();
        let cluster = Cluster::start(&disk);
        let link = Link::to(cluster.socket.clone()).await;
        let url = format!("postgres://postgres:{}@{}/postgres", cluster.password, link.address);
        let mut site = Self { backend, url, link: Some(link), cluster: Some(cluster), disk };
        site.come_up().await;
        site.with_ledger().await
    }

    async fn with_ledger(self) -> Self {
        let sqlite = "PRAGMA page_size = 8192;
            CREATE TABLE ledger (entry INTEGER PRIMARY KEY, payment INTEGER, stamp INTEGER)";
        let postgres = "CREATE TABLE ledger (entry BIGSERIAL, payment BIGINT, stamp BIGINT)";
        match self.backend {
            Backend::Sqlite => Connection::open(&self.url).unwrap().execute_batch(sqlite).unwrap(),
            Backend::Postgres => postgres::execute(&self.url, postgres).await,
        }
        self
    }

    /// Waits until a server of its own takes connections, and restarts it if need be.
    pub async fn come_up(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while let Some(cluster) = &mut self.cluster
            && let Err(error) = PgConnection::connect(&self.url).await
        {
            assert!(Instant::now() < deadline, "Postgres did not come up: {error}");
            cluster.revive();
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn open(&self) -> Database {
        Database::open(&self.url).await.unwrap()
    }

    /// Fails unless every transaction ends, and so frees its locks, within a few seconds.
    pub async fn expect_no_open_transaction(&self) {
        if self.backend == Backend::Sqlite {
            let db = Connection::open(&self.url).unwrap();
            return db.execute_batch("BEGIN IMMEDIATE; ROLLBACK").unwrap();
        }
        let open = "SELECT COUNT(*) FROM pg_stat_activity
                    WHERE datname = current_database() AND pid <> pg_backend_pid()
                        AND backend_type = 'client backend' AND xact_start IS NOT NULL";
        let deadline = Instant::now() + Duration::from_secs(20);
        while postgres::number(&self.url, open).await > 0 {
            assert!(Instant::now() < deadline, "a transaction was left open");
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Each entry's payment number and stamp, in the order in which they were made.
    pub async fn entries(&self) -> Vec<(i64, i64)> {
        let all = "SELECT payment, stamp FROM ledger ORDER BY entry";
        if self.backend == Backend::Postgres {
            let mut db = PgConnection::connect(&self.url).await.unwrap();
            return sqlx::query_as(all).fetch_all(&mut db).await.unwrap();
        }
        let db = Connection::open(&self.url).unwrap();
        let health: String = db.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
        assert_eq!(health, "ok");
        let mut all = db.prepare(all).unwrap();
        all.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }
}
