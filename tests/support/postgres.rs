//! PostgreSQL for tests: databases on the shared server, and private servers to kill and restart.

#![allow(dead_code, reason = "each test binary uses its own part")]

use oncebox::Postgres;
use oncebox::postgres::sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};

const ADVICE: &str = "run the tests with `tests/run`, or put `tests/services` before the command";

/// A store in an empty database of its own.
pub async fn fresh() -> Postgres {
    Postgres::open(&Scratch::new().await.url).await.unwrap()
}

/// An empty database on the shared server, which lasts as long as that does.
pub struct Scratch {
    pub name: String,
    pub url: String,
    /// The same database through PgBouncer, in transaction mode.
    pub pooled_url: String,
}

impl Scratch {
    pub async fn new() -> Self {
        Self::with("").await
    }

    /// `options` are those of `CREATE DATABASE`.
    pub async fn with(options: &str) -> Self {
        let shared = |name| std::env::var(name).unwrap_or_else(|_| panic!("no {name}: {ADVICE}"));
        let (direct, pooled) = (shared("ONCEBOX_TEST_POSTGRES"), shared("ONCEBOX_TEST_PGBOUNCER"));
        let name = format!("test_{:x}", rand::random::<u64>());
        execute(&direct, &format!("CREATE DATABASE {name} {options}")).await;
        let of = |url: &str| format!("{}/{name}", url.rsplit_once('/').unwrap().0);
        Self { url: of(&direct), pooled_url: of(&pooled), name }
    }

    /// Empties it again, which is quicker than making another.
    pub async fn wipe(&self) {
        execute(&self.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    }
}

/// Runs a script on a connection of its own.
pub async fn execute(url: &str, script: &str) {
    let mut db = PgConnection::connect(url).await.unwrap();
    db.execute(AssertSqlSafe(script)).await.unwrap();
    db.close().await.unwrap();
}

/// The `BIGINT` that a query returns.
pub async fn number(url: &str, query: &str) -> i64 {
    let mut db = PgConnection::connect(url).await.unwrap();
    let number = db.fetch_one(AssertSqlSafe(query)).await.unwrap().get(0);
    db.close().await.unwrap();
    number
}
