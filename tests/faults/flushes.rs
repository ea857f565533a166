//! Under load, one write's flush covers for another's. So each kind is also cut off on its own.

use oncebox::store::{Clocked, Journal, Queue};
use oncebox::{ErrorKind, Step, once};
use tokio::process::Command;

use crate::fixtures::{HOUR, demand};
use crate::rig::{Backend, Site, program};

on_each_database!(every_write_that_is_relied_on_survives_a_power_cut_right_after_it);

async fn every_write_that_is_relied_on_survives_a_power_cut_right_after_it(backend: Backend) {
    let mut site = Site::breakable(backend).await;
    site.disk.make_volatile();
    for kind in ["ack", "settlement", "step start", "step result", "outbound try", "transaction"] {
        let mut write = Command::new(program("last_write"));
        write.args([&site.url, kind]).envs(site.disk.environment());
        assert!(write.status().await.unwrap().success(), "{kind}, or the write before, failed");
        match &mut site.cluster {
            Some(cluster) => cluster.kill(),
            None => drop(site.disk.lose_power(|| true)),
        }
        site.come_up().await;
    }

    let store = site.open().await;
    store.clock().advance(HOUR * 10);
    let acked = store.claim(&demand("bank", 1)).await.unwrap().remove(0);
    assert_eq!((acked.event.id.as_deref(), acked.tally.failures), (Some("acked"), 7));
    let again = |name| once(&store, Step::new(name).without_key(), async |_| anyhow::Ok(0));
    assert_eq!(again("step start").await.unwrap_err().kind(), ErrorKind::InDoubt);
    assert_eq!(again("step result").await.unwrap(), 7);
    assert_eq!(store.unresolved(None, None, 10).await.unwrap().len(), 1);
    assert_eq!(site.entries().await, [(1, 7)]);
}
