//! A store that fails or stalls at the worst moment.

use std::future::ready;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use oncebox::limit::Limiter;
use oncebox::outbound::{Caller, Outcome, Verdict};
use oncebox::store::*;
use oncebox::{Clock, ErrorKind, Failure, Label, Memory};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Lost,
    WrittenButReportedLost,
    Stalled,
    SlowFor(&'static str),
}

/// Has its fault when the entry at this position is added.
struct Faulty(Memory, u32, Fault);

/// Calls once through the fault and once without it, and counts the sends.
async fn call_twice(store: &Memory, position: u32, fault: Fault) -> ([Outcome<u32>; 2], u32) {
    let sends = AtomicU32::new(0);
    let call = async |caller: Caller| {
        let send = |_| ready(Ok::<_, Failure>(sends.fetch_add(1, Ordering::SeqCst) + 1));
        caller.write("charge", &4200, send).await
    };
    let first = call(Caller::new(Faulty(store.clone(), position, fault), keyless())).await;
    let second = call(Caller::new(store.clone(), keyless())).await;
    ([first, second], sends.into_inner())
}

#[tokio::test]
async fn nothing_is_sent_without_its_entry() {
    for (fault, expected) in [(Fault::Lost, 1), (Fault::WrittenButReportedLost, 0)] {
        let ([first, second], sends) = call_twice(&Memory::new(), 0, fault).await;
        assert_eq!(unknown(first).kind(), ErrorKind::Store);
        assert_eq!((sends, matches!(second, Outcome::Done(1))), (expected, expected == 1));
    }
}

#[tokio::test]
async fn a_success_is_kept_even_if_its_entry_is_not() {
    for fault in [Fault::Lost, Fault::WrittenButReportedLost] {
        let (outcomes, sends) = call_twice(&Memory::new(), 1, fault).await;
        assert_eq!((outcomes.map(done), sends), ([1, 1], 1));
    }
}

#[tokio::test]
async fn a_try_whose_deadline_passes_while_it_is_journalled_is_not_sent() {
    let store = Memory::new();
    let (outcomes, sends) = call_twice(&store, 0, Fault::Stalled).await;
    assert_eq!((outcomes.map(done), sends), ([1, 1], 1));
    assert_eq!(verdicts(&store).await, [Verdict::Retry, Verdict::Done]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_commit_does_not_bunch_throttled_writes() {
    let api = keyed().throttle(Limiter::new([Tier::per_second(1)]).unwrap(), "bank");
    let caller = Caller::new(Faulty(Memory::new(), 0, Fault::SlowFor("a")), api);
    let started = Instant::now();
    let send = |_| ready(Ok::<_, Failure>(started.elapsed()));
    let writes = ["a", "b", "c"].map(|name| caller.write(name, &1, send).into_future());
    let sent: Vec<_> = join_all(writes).await.into_iter().map(done).collect();
    assert!(sent.windows(2).all(|pair| pair[1] - pair[0] > 1000 * MS), "{sent:?}");
}

#[async_trait]
impl Journal for Faulty {
    async fn append(&self, append: &Append) -> StoreResult<Option<SystemTime>> {
        match self.2 {
            _ if append.position != self.1 => self.0.append(append).await,
            Fault::SlowFor(name) => {
                sleep(if append.id.name == name { 700 * MS } else { MS }).await;
                self.0.append(append).await
            }
            Fault::Lost => Err(StoreError::new("disk full")),
            Fault::WrittenButReportedLost => {
                self.0.append(append).await.and(Err(StoreError::new("reset")))
            }
            Fault::Stalled => self.0.append(append).await.inspect(|_| self.clock().advance(HOUR)),
        }
    }

    async fn journal(&self, id: &OperationId) -> StoreResult<Pages> {
        self.0.journal(id).await
    }

    async fn unresolved(
        &self,
        api: Option<&Label>,
        after: Option<&OperationId>,
        limit: usize,
    ) -> StoreResult<Vec<Operation>> {
        self.0.unresolved(api, after, limit).await
    }

    async fn prune_journals(&self, age: Duration, limit: usize) -> StoreResult<usize> {
        self.0.prune_journals(age, limit).await
    }
}

#[async_trait]
impl DedupStore for Faulty {
    async fn acquire(&self, claim: &Claim) -> StoreResult<Standing> {
        self.0.acquire(claim).await
    }

    async fn renew(&self, claim: &Claim) -> StoreResult<bool> {
        self.0.renew(claim).await
    }

    async fn complete(&self, claim: &Claim, run: &Run, outcome: Bytes) -> StoreResult<bool> {
        self.0.complete(claim, run, outcome).await
    }

    async fn release(&self, claim: &Claim, release: Release) -> StoreResult<()> {
        self.0.release(claim, release).await
    }
}

impl Clocked for Faulty {
    fn clock(&self) -> &Clock {
        self.0.clock()
    }
}
