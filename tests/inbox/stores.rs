use oncebox::testing::conformance;
use oncebox::{Memory, Sqlite};

#[tokio::test]
async fn memory_keeps_the_store_contracts() {
    conformance::store(async || Memory::new()).await;
}

#[tokio::test]
async fn sqlite_keeps_the_store_contracts() {
    let dir = tempfile::tempdir().unwrap();
    let fresh = async || Sqlite::open(dir.path().join(rand::random::<u64>().to_string())).unwrap();
    conformance::store(fresh).await;
}

#[tokio::test]
async fn a_batch_is_claimed_together_however_large_its_body() {
    use oncebox::store::{Demand, Queue, Quota};

    let dir = tempfile::tempdir().unwrap();
    let sqlite = Sqlite::open(dir.path().join("db")).unwrap();
    let stores: [&dyn Queue; 3] = [&Memory::new(), &sqlite, &crate::postgres::fresh().await];
    for store in stores {
        for batch in [0..5, 5..10] {
            let events = batch.map(|id| crate::fixtures::event("shop", id, "paid"));
            store.enqueue(events.collect()).await.unwrap();
        }
        let sources = vec![Quota { source: "shop".into(), events: 100, after_tenant: None }];
        let demand = Demand { sources, events: 100, bytes: 1, lease: crate::fixtures::HOUR };
        assert_eq!(store.claim(&demand).await.unwrap().len(), 5);
    }
}
