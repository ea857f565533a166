//! A worker that has lost its lease without noticing, as a frozen one has.

use oncebox::ErrorKind;
use oncebox::store::{Clocked, Queue};

use crate::fixtures::{HOUR, demand, in_handler};
use crate::rig::book::book;
use crate::rig::{Backend, Site};

on_each_database!(a_worker_that_lost_its_lease_cannot_commit);

async fn a_worker_that_lost_its_lease_cannot_commit(backend: Backend) {
    let site = Site::new(backend).await;
    let store = site.open().await;
    in_handler(&store, async |ctx| {
        book(&store, &ctx, "while held", 1, 0).await.unwrap();

        store.clock().advance(HOUR * 2);
        let expired = book(&store, &ctx, "once expired", 2, 0).await;
        assert_eq!(expired.unwrap_err().kind(), ErrorKind::LeaseLost);

        assert_eq!(store.claim(&demand("bank", 1)).await.unwrap().len(), 1);
        let taken = book(&store, &ctx, "once taken over", 3, 0).await;
        assert_eq!(taken.unwrap_err().kind(), ErrorKind::LeaseLost);
    })
    .await;
    assert_eq!(site.entries().await, [(1, 0)]);
}
