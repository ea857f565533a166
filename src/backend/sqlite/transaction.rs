use std::any::Any;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Deref;
use std::panic::resume_unwind;
use std::sync::Arc;

use bytes::Bytes;
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sandbox::TIME_LIMIT;
use super::writer::{Class, Commit, control};
use super::{Sqlite, settle, statements};
use crate::backend::sql::guards;
use crate::once::{Context, Effect, Step};
use crate::retry::{Error, Failure, describe};
use crate::store::{Lease, Run, Standing, StoreError, StoreResult};

/// The connection inside a [named transaction](Sqlite::transaction).
#[derive(Debug)]
pub struct Transaction<'a> {
    db: &'a Connection,
    run: &'a Run,
}

impl Transaction<'_> {
    /// What this transaction returned before a replay asked to redo it, so that it can undo that.
    ///
    /// # Errors
    ///
    /// If that value does not fit `T`.
    pub fn previous<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        self.run.previous()
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.db
    }
}

impl Sqlite {
    /// Commits the writes of `work` exactly once for this event, or for the step's
    /// [business key](Step::per), and only while this worker holds the event. A retry or a replay
    /// gets the stored result instead.
    ///
    /// `work` runs on the writer thread and may share a commit with other handlers' transactions.
    /// If one of those spoils the commit, it is called again, so it should do nothing but SQL. It
    /// cannot begin or end a transaction or set a pragma, and is interrupted after a second.
    ///
    /// ```
    /// # use oncebox::{Context, Sqlite, State};
    /// async fn paid(State(store): State<Sqlite>, ctx: Context) -> anyhow::Result<()> {
    ///     let invoice_number: i64 = store
    ///         .transaction(&ctx, "invoice", |tx| {
    ///             tx.query_row("INSERT INTO invoices DEFAULT VALUES RETURNING id", [], |row| row.get(0))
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
    ///
    /// # Panics
    ///
    /// If `work` does: the panic is passed on to the handler.
    pub async fn transaction<T, E>(
        &self,
        ctx: &Context,
        step: impl Into<Step>,
        mut work: impl FnMut(&Transaction<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        E: Into<Failure>,
    {
        let step = step.into();
        let guard = Arc::new(ctx.guard(&step)?);
        let mut guarded =
            Guarded { guard: guard.clone(), lease: ctx.job().map(|job| job.lease), fault: None };
        let outcome = self.0.writer.write(Class::Host, 0, move |commit| {
            guarded.run(commit, |tx, guard| {
                guard.encode(&work(tx).map_err(|error| guard.rolled_back(error.into()))?)
            })
        });
        let value = match outcome.await.map_err(|error| guard.store_failed(error))? {
            Ok(outcome) => guard.decode(&outcome)?,
            Err(Fault::Error(error)) => return Err(error),
            Err(Fault::Panic(panic)) => resume_unwind(panic),
        };
        ctx.pass(&step, &guard).await;
        Ok(value)
    }
}

struct Guarded {
    guard: Arc<Effect>,
    lease: Option<Lease>,
    /// Set once this transaction has spoilt a shared commit, so that it does not run again.
    fault: Option<String>,
}

enum Fault {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl Guarded {
    fn run(
        &mut self,
        commit: &Commit,
        work: impl FnOnce(&Transaction<'_>, &Effect) -> Result<Bytes, Error>,
    ) -> StoreResult<Result<Bytes, Fault>> {
        if let Some(fault) = &self.fault {
            return Err(StoreError::new(fault.clone()));
        }
        let (db, guard, claim) = (commit.db, &*self.guard, &self.guard.claim);
        if let Some(lease) = self.lease
            && !settle::live(commit, [lease.serial].into_iter())?.contains_key(&lease)
        {
            return Ok(Err(Fault::Error(guard.lease_lost())));
        }
        let run_shared = |statement| statements::run(db, commit.now, &statement);
        control(db, "SAVEPOINT oncebox_handler")?;
        let standing = match guards::acquired(&run_shared(guards::acquire(claim))?)? {
            Some(run) => Standing::Acquired(run),
            None => guards::refusal(&run_shared(guards::look(claim))?, claim)?,
        };
        let outcome = match guard.admit(standing) {
            Break(refused) => refused.map_err(Fault::Error),
            Continue(run) => {
                let outcome = commit.sandbox.run(|| work(&Transaction { db, run: &run }, guard));
                if db.is_autocommit() {
                    let why = outcome.ok().and_then(Result::err).map(|error| describe(&error));
                    let fault = format!(
                        "its SQL rolled the transaction back, or ran for over {TIME_LIMIT:?}: {}",
                        why.as_deref().unwrap_or("no error was returned"),
                    );
                    return Err(StoreError::new(self.fault.insert(fault).clone()));
                }
                let outcome = outcome.map_err(Fault::Panic).and_then(|o| o.map_err(Fault::Error));
                if let Ok(outcome) = &outcome {
                    run_shared(guards::complete(claim, &run, outcome.clone()))?;
                }
                outcome
            }
        };
        if outcome.is_err() {
            control(db, "ROLLBACK TO oncebox_handler")?;
        }
        control(db, "RELEASE oncebox_handler")?;
        Ok(outcome)
    }
}
