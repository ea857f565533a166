//! One of the store's own connections, which works whether or not a pooler is in the way.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, Row};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::statements::Query;

/// The value for `synchronous_commit`: on, unless it is stricter already.
pub(super) const DURABLE: &str = "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END";

pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// A setting's name, and SQL for its value.
pub(super) type Setting = (&'static str, String);

/// Where connections go, and as whom.
pub(super) struct Server {
    /// Asked anew for each connection, because a host may rotate its pool's password.
    options: Box<dyn Fn() -> PgConnectOptions + Send + Sync>,
    pub identity: Vec<Setting>,
    /// A connection dies with the runtime that opened it, so all are opened on this one.
    pub runtime: Handle,
}

impl Server {
    pub fn at(options: PgConnectOptions) -> Self {
        Self::new(move || options.clone(), Vec::new())
    }

    pub async fn behind(pool: PgPool) -> sqlx::Result<Self> {
        // The pool's `after_connect` may have set these.
        let identity = "SELECT quote_literal(current_setting('search_path')),
                               quote_literal(current_setting('role'))";
        let row = pool.fetch_one(identity).await?;
        let identity = vec![("search_path", row.try_get(0)?), ("role", row.try_get(1)?)];
        Ok(Self::new(move || PgConnectOptions::clone(&pool.connect_options()), identity))
    }

    fn new(
        options: impl Fn() -> PgConnectOptions + Send + Sync + 'static,
        identity: Vec<Setting>,
    ) -> Self {
        Self { options: Box::new(options), identity, runtime: crate::runtime::multi_threaded() }
    }

    pub fn options(&self) -> PgConnectOptions {
        (self.options)().application_name("oncebox").disable_statement_logging()
    }
}

pub(super) struct Link {
    db: PgConnection,
    /// Behind a pooler nothing lasts from one transaction to the next, so each starts with this.
    preamble: Option<Arc<str>>,
    /// For each statement, so that a long write fails only if it stops moving.
    limit: Duration,
}

impl Link {
    pub async fn open(
        server: &Server,
        settings: &[Setting],
        limit: Duration,
    ) -> sqlx::Result<Self> {
        let mut db = server.options().connect().await?;
        // A pooler's sessions start without the client's name, which it sets afterwards.
        let own_session = "SELECT source = 'client' AND reset_val = 'oncebox'
                           FROM pg_settings WHERE name = 'application_name'";
        let direct: bool = db.fetch_one(own_session).await?.try_get(0)?;
        let set = |(name, value): &Setting| format!("set_config('{name}', {value}, {})", !direct);
        let set: Vec<_> = settings.iter().chain(&server.identity).map(set).collect();
        let set = format!("SELECT {}", set.join(", "));
        if direct {
            db.execute(AssertSqlSafe(set)).await?;
            return Ok(Self { db, preamble: None, limit });
        }
        Ok(Self { db, preamble: Some(format!("{BEGIN}; {set}").into()), limit })
    }

    pub fn is_direct(&self) -> bool {
        self.preamble.is_none()
    }

    /// Runs the queries in one transaction, and returns the rows of the last. After an error the
    /// link must be dropped, which rolls back.
    pub async fn run(&mut self, queries: Vec<Query>) -> sqlx::Result<Vec<PgRow>> {
        let direct = self.is_direct();
        let explicit = !direct || queries.len() > 1;
        if explicit {
            let begin = self.preamble.clone().unwrap_or_else(|| BEGIN.into());
            self.run_bare(begin).await?;
        }
        let mut rows = Vec::new();
        for query in queries {
            rows = within(self.limit, query.persistent(direct).fetch_all(&mut self.db)).await?;
        }
        if explicit {
            self.run_bare("COMMIT".into()).await?;
        }
        Ok(rows)
    }

    /// Runs a command with no transaction around it.
    pub async fn run_bare(&mut self, command: Arc<str>) -> sqlx::Result<()> {
        within(self.limit, self.db.execute(AssertSqlSafe(command))).await.map(drop)
    }

    pub async fn ping(&mut self) -> sqlx::Result<()> {
        self.db.ping().await
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"));
    timeout(limit, call).await.map_err(|_| late())?
}
