//! Holds the ledger and the store against what was sent and what the handlers were seen to do.

use std::collections::{BTreeSet, HashMap};

use oncebox::store::{Archive, Outcome};
use oncebox::{Database, Filter, Status};

use super::payment::{Mischief, Payment};
use super::witness::Seen;

/// `payments` have all been acked, and the queue is empty.
pub async fn check_store(store: &Database, payments: &[Payment]) {
    let counts = store.counts().await.unwrap().remove(0);
    assert_eq!(counts.received, payments.len() as u64, "each acked event is stored, once");

    let mut dead = BTreeSet::new();
    for record in store.find(&Filter::all().status(Status::Dead), 1000).await.unwrap() {
        let last = store.history(record.serial).await.unwrap().unwrap().attempts.pop().unwrap();
        assert_eq!(last.outcome, Outcome::Crashed, "{record:?}: {last:?}");
        dead.insert(record.id.unwrap().parse::<i64>().unwrap());
    }
    let poison: BTreeSet<_> = payments.iter().filter(|p| is_poison(p)).map(|p| p.number).collect();
    assert_eq!(dead, poison, "the events that kill the process are dead, and no others");
    assert_eq!(counts.succeeded, (payments.len() - poison.len()) as u64);
}

/// `entries` are the ledger's payment numbers and stamps, in the order of their commits.
pub fn check_ledger(entries: &[(i64, i64)], payments: &[Payment], seen: &Seen) {
    assert_eq!(seen.broken_promises, [""; 0]);
    let mut booked = vec![0; payments.len()];
    let mut latest = HashMap::new();
    for &(number, stamp) in entries {
        booked[number as usize] += 1;
        assert_eq!(seen.stamps.get(&number), Some(&stamp), "the value returned for {number}");
        if let Some(account) = payments[number as usize].account {
            let before = latest.insert(account, number);
            assert!(before <= Some(number), "{number} overlapped {before:?} in their account");
        }
    }
    for (payment, booked) in payments.iter().zip(booked) {
        let due = if is_poison(payment) { 0 } else { 1 + usize::from(payment.account.is_some()) };
        assert_eq!(booked, due, "the entries of {payment:?}");
        assert_eq!(seen.handled.contains(&payment.number), due > 0, "{payment:?}");
        let has_receipt = seen.receipt_keys.contains_key(&payment.number);
        assert_eq!(has_receipt, payment.receipt && due > 0, "{payment:?}");
    }
}

fn is_poison(payment: &Payment) -> bool {
    payment.mischief == Some(Mischief::Abort)
}
