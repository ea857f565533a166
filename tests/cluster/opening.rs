use futures_util::future::join_all;
use oncebox::postgres::MIGRATIONS;
use oncebox::postgres::sqlx::postgres::PgPoolOptions;
use oncebox::postgres::sqlx::{AssertSqlSafe, Executor};
use oncebox::store::Clocked;
use oncebox::{Database, Postgres};

use crate::fixtures::{HOUR, event, put};
use crate::postgres::{Scratch, execute, number};
use crate::queue::claim;

#[tokio::test]
async fn many_can_create_the_tables_at_once() {
    let db = Scratch::new().await;
    let urls = [&db.url, &db.pooled_url].repeat(4);
    let open = join_all(urls.into_iter().map(|url| Postgres::open(url)));
    for store in tokio::join!(open, execute(&db.url, MIGRATIONS[0])).0 {
        put(&store.unwrap(), [event("shop", 1, "paid")]).await;
    }
    assert_eq!(number(&db.url, "SELECT COUNT(*) FROM oncebox_events").await, 1);
}

#[tokio::test]
async fn a_pools_role_and_search_path_hold_and_need_no_right_to_create() {
    let db = Scratch::new().await;
    let role = &db.name;
    let prepare =
        format!("CREATE ROLE {role}; CREATE SCHEMA app; GRANT USAGE ON SCHEMA app TO {role}");
    execute(&db.url, &prepare).await;
    let become_app = format!("SET ROLE {role}; SET search_path = app");
    let pool = PgPoolOptions::new().after_connect(move |db, _| {
        let become_app = AssertSqlSafe(become_app.clone());
        Box::pin(async move { db.execute(become_app).await.map(drop) })
    });
    let pool = pool.connect(&db.url).await.unwrap();
    let refusal = Postgres::from_pool(pool.clone()).await.unwrap_err().to_string();
    assert!(refusal.contains("permission denied") && refusal.contains("MIGRATIONS"), "{refusal}");

    let migrate = format!(
        "SET search_path = app; {}
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA app TO {role};
         GRANT USAGE ON SEQUENCE oncebox_serials TO {role}",
        MIGRATIONS.concat()
    );
    execute(&db.url, &migrate).await;
    let store = Postgres::from_pool(pool).await.unwrap();
    put(&store, [event("shop", 1, "paid")]).await;
    assert_eq!(number(&db.url, "SELECT COUNT(*) FROM app.oncebox_events").await, 1);
    assert_eq!(claim(&store).await.len(), 1);
    store.clock().advance(HOUR * 2);
    assert_eq!(claim(&store).await[0].tally.expiries, 1);
}

#[tokio::test]
async fn a_database_that_is_unfit_is_refused_with_the_reason() {
    let db = Scratch::new().await;
    let refusal = Database::open_existing(&db.url).await.unwrap_err().to_string();
    assert!(refusal.contains("no oncebox tables"), "{refusal}");
    Database::open(&format!(" {}\n", db.url)).await.unwrap();
    execute(&db.url, "INSERT INTO oncebox_schema VALUES (2, 1)").await;
    Database::open_existing(&db.url).await.unwrap();
    execute(&db.url, "INSERT INTO oncebox_schema VALUES (3, 3)").await;
    assert!(Database::open(&db.url).await.unwrap_err().to_string().contains("upgrade oncebox"));

    let latin = Scratch::with("TEMPLATE template0 ENCODING LATIN1").await;
    assert!(Postgres::open(&latin.url).await.unwrap_err().to_string().contains("UTF8"));
}

#[tokio::test]
async fn no_password_is_shown() {
    let db = Scratch::new().await;
    let password = db.url.split([':', '@']).nth(2).unwrap();
    assert!(!format!("{:?}", Postgres::open(&db.url).await.unwrap()).contains(password));
    for wrong in ["hunter2", "hunter2/x", "hunter2#x"] {
        let error = Postgres::open(&db.url.replace(password, wrong)).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}
