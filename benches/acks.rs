//! Durable acks on SQLite, from the signed request to the flushed commit. With group commit, many
//! senders share each flush.

use std::time::{Instant, SystemTime};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use oncebox::verify::{Draft, Verifier};
use oncebox::{Inbox, Sqlite, providers};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

/// One iteration is this many deliveries, so that every sender has the same share.
const ROUND: usize = 1024;

fn acks(criterion: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    let stripe = || providers::stripe("whsec_bench").unwrap();
    let (signer, padding) = (stripe(), "x".repeat(2000));
    let request = || {
        let id = rand::random::<u128>();
        let body = format!(r#"{{"id":"evt_{id:x}","type":"paid","data":"{padding}"}}"#);
        signer.sign(&Draft::new(body, SystemTime::now())).unwrap()
    };
    let mut group = criterion.benchmark_group("durable acks of 2 KiB");
    group.throughput(Throughput::Elements(ROUND as u64)).sample_size(10);
    for senders in [1, 16, 256] {
        // Under `target`, since the system's temporary directory may be in memory.
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let store = Sqlite::open(directory.path().join("acks.db")).unwrap();
        let inbox = Inbox::builder(store).source("stripe", stripe()).build().unwrap();
        group.bench_function(BenchmarkId::new("senders", senders), |bencher| {
            bencher.iter_custom(|rounds| {
                let each = rounds as usize * ROUND / senders;
                let signed = |_| (0..each).map(|_| request()).collect::<Vec<_>>();
                let shares: Vec<_> = (0..senders).map(signed).collect();
                let send = |share: Vec<_>| {
                    let inbox = inbox.clone();
                    async move {
                        for request in share {
                            assert_eq!(inbox.receive("stripe", request).await.status(), 200);
                        }
                    }
                };
                let started = Instant::now();
                runtime.block_on(async {
                    JoinSet::from_iter(shares.into_iter().map(send)).join_all().await
                });
                started.elapsed()
            });
        });
    }
}

criterion_group!(benches, acks);
criterion_main!(benches);
