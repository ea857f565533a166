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
