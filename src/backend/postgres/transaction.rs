use std::ops::ControlFlow::{Break, Continue};
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgTransaction};
use tokio::time::timeout;

use super::lane::Purpose;
use super::link::{BEGIN, DURABLE, within};
use super::{Postgres, statements};
use crate::backend::sql::{Rows, Statement, guards};
use crate::once::{Context, Effect, Step};
use crate::retry::{Error, Failure};
use crate::store::{Lease, Run, Standing, StoreResult};

/// What `oncebox_fence` raises.
const LEASE_LOST: &str = "OB001";
/// The server ends a transaction that has been idle for this many leases. It is the last resort:
/// whoever finds that a lease has run out ends its transactions at once.
const IDLE_LEASES: u32 = 30;

/// The connection inside a [named transaction](Postgres::transaction). As with sqlx's own, queries
/// run on `&mut **tx`.
#[derive(Debug)]
pub struct Transaction<'c> {
    tx: PgTransaction<'c>,
    run: Run,
}

impl<'c> Transaction<'c> {
    /// What this transaction returned before a replay asked to redo it, so that it can undo that.
    ///
    /// # Errors
    ///
    /// If that value does not fit `T`.
    pub fn previous<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        self.run.previous()
    }

    /// The same transaction, for a function that asks for sqlx's type.
    pub fn as_sqlx(&mut self) -> &mut PgTransaction<'c> {
        &mut self.tx
    }
}

impl Deref for Transaction<'_> {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.tx
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.tx
    }
}

impl Postgres {
    /// Commits the writes of `work` exactly once for this event, or for the step's
    /// [business key](Step::per), and only while this worker holds the event. A retry or a replay
    /// gets the stored result instead.
    ///
    /// `work` runs at `READ COMMITTED` on a connection from the [pool](Self::pool), and may await
    /// other things. It must not commit or roll back, and must put back any role or search path
    /// that it changes.
    ///
    /// ```
    /// # use oncebox::{Context, Postgres, State, postgres::sqlx};
    /// async fn paid(State(store): State<Postgres>, ctx: Context) -> anyhow::Result<()> {
    ///     let invoice_number: i64 = store
    ///         .transaction(&ctx, "invoice", async |tx| {
    ///             let insert = "INSERT INTO invoices DEFAULT VALUES RETURNING id";
    ///             sqlx::query_scalar(insert).fetch_one(&mut **tx).await
    ///         })
    ///         .await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The error of `work`, after which nothing is committed; or the lease was lost, the store
    /// failed, or the name was used twice in one handler.
    pub async fn transaction<T, E>(
        &self,
        ctx: &Context,
        step: impl Into<Step>,
        work: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        E: Into<Failure>,
    {
        let step = step.into();
        let guard = ctx.guard(&step)?;
        let guarded = Guarded { store: self, guard: &guard, lease: ctx.job().map(|job| job.lease) };
        let mut loan = Loan(self.pool().acquire().await.map_err(|error| guarded.failed(error))?);
        let mut tx = guarded.begin(&mut loan.0).await?;
        let standing = guarded.acquire(&mut tx).await.map_err(|error| guard.store_failed(error))?;
        let outcome = match guard.admit(standing) {
            Break(answer) => {
                drop(tx);
                answer?
            }
            Continue(run) => {
                let mut tx = Transaction { tx, run };
                let value = work(&mut tx).await.map_err(|error| guard.rolled_back(error.into()));
                let outcome = guard.encode(&value?)?;
                guarded.commit(tx, outcome.clone()).await?;
                outcome
            }
        };
        ctx.pass(&step, &guard).await;
        guard.decode(&outcome)
    }
}

/// A connection from the pool. sqlx tests one that comes back, and waits for the answer without
/// limit, so connections that have gone silent would keep their places until the pool had none.
struct Loan(PoolConnection<sqlx::Postgres>);

impl Drop for Loan {
    fn drop(&mut self) {
        // Dropping this future closes the connection and frees its place.
        let give_back = self.0.return_to_pool();
        let in_time = async { timeout(Purpose::Writes.time_limit(), give_back).await };
        crate::runtime::multi_threaded().spawn(in_time);
    }
}

struct Guarded<'a> {
    store: &'a Postgres,
    guard: &'a Effect,
    lease: Option<Lease>,
}

impl Guarded<'_> {
    async fn begin<'c>(&self, db: &'c mut PgConnection) -> Result<PgTransaction<'c>, Error> {
        // Behind a host's broker there is no lease to run out, so idleness is the only sign.
        let idle = self.guard.claim.lease.saturating_mul(self.lease.map_or(1, |_| IDLE_LEASES));
        let begin = format!(
            "{BEGIN}; SELECT set_config('synchronous_commit', {DURABLE}, TRUE),
                 set_config('idle_in_transaction_session_timeout', '{}', TRUE); {}",
            idle.as_millis().min(i32::MAX as u128),
            self.fence(false),
        );
        db.begin_with(AssertSqlSafe(begin)).await.map_err(|error| self.failed(error))
    }

    /// Waits for any other transaction that has the same key.
    async fn acquire(&self, db: &mut PgConnection) -> StoreResult<Standing> {
        let claim = &self.guard.claim;
        match guards::acquired(&self.run(db, guards::acquire(claim)).await?)? {
            Some(run) => Ok(Standing::Acquired(run)),
            None => guards::refusal(&self.run(db, guards::look(claim)).await?, claim),
        }
    }

    async fn commit(&self, mut tx: Transaction<'_>, outcome: Bytes) -> Result<(), Error> {
        let complete = guards::complete(&self.guard.claim, &tx.run, outcome);
        let completed = within(Purpose::Writes.time_limit(), self.run(&mut tx, complete)).await;
        if completed.map_err(|error| self.failed(error))?.is_empty() {
            let cause = sqlx::Error::Protocol("the handler rolled the transaction back".into());
            return Err(self.failed(cause));
        }
        // One message, so that a process cannot freeze between the fence and the commit. sqlx does
        // not know of that commit, and is left an empty transaction to roll back.
        let commit = format!("{} COMMIT; BEGIN", self.fence(true));
        tx.execute(AssertSqlSafe(commit)).await.map(drop).map_err(|error| self.failed(error))
    }

    fn fence(&self, at_end: bool) -> String {
        let Some(Lease { serial, token }) = self.lease else { return String::new() };
        format!("SELECT oncebox_fence({}, {serial}, {token}, {at_end});", self.store.skew())
    }

    async fn run(&self, db: &mut PgConnection, statement: Statement) -> sqlx::Result<Rows> {
        let query = statements::query(statement, self.store.skew());
        Ok(statements::rows(query.persistent(self.store.0.direct).fetch_all(db).await?))
    }

    fn failed(&self, error: sqlx::Error) -> Error {
        match error.as_database_error().and_then(|error| error.code()) {
            Some(code) if code == LEASE_LOST => self.guard.lease_lost(),
            _ => self.guard.store_failed(error.into()),
        }
    }
}
