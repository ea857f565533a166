use oncebox::Postgres;
use oncebox::testing::conformance;

use crate::postgres::{Scratch, execute};

/// Defaults that the store must not inherit: a collation that is not bytewise, and an isolation
/// level at which racing writers fail.
async fn awkward_database() -> Scratch {
    let db =
        Scratch::with("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ka-shifted'").await;
    let isolation = "SET default_transaction_isolation = serializable";
    execute(&db.url, &format!("ALTER DATABASE {} {isolation}", db.name)).await;
    db
}

async fn keeps_the_contracts(db: &Scratch, url: &str) {
    conformance::store(async || {
        db.wipe().await;
        Postgres::open(url).await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn postgres_keeps_the_store_contracts() {
    let db = awkward_database().await;
    keeps_the_contracts(&db, &db.url).await;
}

#[tokio::test]
async fn postgres_keeps_the_store_contracts_through_pgbouncer() {
    let db = awkward_database().await;
    keeps_the_contracts(&db, &db.pooled_url).await;
}
