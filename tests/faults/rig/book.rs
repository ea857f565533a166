use oncebox::postgres::sqlx;
use oncebox::{Context, Database};

/// Makes a ledger entry, and returns the stamp of the run that made it.
pub async fn book(
    store: &Database,
    ctx: &Context,
    step: &str,
    number: i64,
    stamp: i64,
) -> Result<i64, oncebox::Error> {
    const INSERT: &str = "INSERT INTO ledger (payment, stamp) VALUES ($1, $2)";
    match store {
        Database::Sqlite(store) => {
            let insert = move |tx: &oncebox::sqlite::Transaction<'_>| {
                tx.prepare_cached(INSERT)?.execute([number, stamp]).map(|_| stamp)
            };
            store.transaction(ctx, step, insert).await
        }
        Database::Postgres(store) => {
            let insert = sqlx::query(INSERT).bind(number).bind(stamp);
            store
                .transaction(ctx, step, async |tx| insert.execute(&mut **tx).await.map(|_| stamp))
                .await
        }
        other => unimplemented!("a ledger in {other:?}"),
    }
}
