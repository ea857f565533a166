use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::fixtures::{HOUR, OVER_AN_HOUR};
use crate::event::Label;
use crate::store::{Append, Clocked, Journal, OperationId, Progress};

super::cases!(Journal + Clocked:
    entries_come_back_in_order_with_their_times,
    an_entry_lands_only_in_its_place,
    racing_entries_have_one_winner,
    an_outcome_stays_until_another_replaces_it,
    unresolved_operations_are_listed_in_pages,
    old_journals_are_pruned_unless_unresolved,
);

fn entry(id: &OperationId, position: u32, progress: Progress) -> Append {
    let entry = format!(r#"{{"détail":"'{position}' ?1"}}"#);
    Append { id: id.clone(), position, entry, progress, outcome: None }
}

fn id(name: &str) -> OperationId {
    OperationId::new("bank", name)
}

async fn lands(store: &impl Journal, append: Append) -> bool {
    store.append(&append).await.unwrap().is_some()
}

async fn length(store: &impl Journal, id: &OperationId) -> usize {
    store.journal(id).await.unwrap().entries.len()
}

async fn entries_come_back_in_order_with_their_times(store: &(impl Journal + Clocked)) {
    let (id, mut expected) = (id("a"), Vec::new());
    let empty = store.journal(&id).await.unwrap();
    assert_eq!((empty.entries, empty.outcome), (vec![], None));
    for position in 0..12 {
        let append = entry(&id, position, Progress::Unresolved);
        expected.push((store.append(&append).await.unwrap().unwrap(), append.entry));
        store.clock().advance(HOUR);
    }
    let pages = store.journal(&id).await.unwrap();
    assert_eq!(pages.entries, expected);
    assert!(empty.now <= expected[0].0 && expected[0].0 < empty.now + HOUR);
    assert!(pages.now >= expected[11].0 + HOUR);
    let [listed] = &store.unresolved(None, None, 9).await.unwrap()[..] else { panic!("not one") };
    assert_eq!((listed.started_at, listed.updated_at), (expected[0].0, expected[11].0));
    assert_eq!(length(store, &OperationId::new("other", "a")).await, 0);
}

async fn an_entry_lands_only_in_its_place(store: &impl Journal) {
    let id = id("a");
    let stray =
        |position| Append { outcome: Some("x".into()), ..entry(&id, position, Progress::Done) };
    assert!(!lands(store, stray(1)).await);
    for position in 0..2 {
        assert!(lands(store, entry(&id, position, Progress::Unresolved)).await);
    }
    for position in [0, 1, 3, u32::MAX] {
        assert!(!lands(store, stray(position)).await);
    }
    let pages = store.journal(&id).await.unwrap();
    assert_eq!((pages.entries.len(), pages.outcome), (2, None));
    assert_eq!(store.unresolved(None, None, 9).await.unwrap().len(), 1);
}

async fn racing_entries_have_one_winner(store: &impl Journal) {
    let id = id("a");
    for position in 0..3 {
        let racers = (0..16).map(|_| lands(store, entry(&id, position, Progress::Unresolved)));
        assert_eq!(join_all(racers).await.into_iter().filter(|&won| won).count(), 1);
    }
    assert_eq!(length(store, &id).await, 3);
}

async fn an_outcome_stays_until_another_replaces_it(store: &impl Journal) {
    let (id, binary) = (id("a"), (0..=255).collect::<Bytes>());
    let steps = [(Some(&binary), &binary), (None, &binary), (Some(&Bytes::new()), &Bytes::new())];
    for (position, (given, kept)) in (0..).zip(steps) {
        let append = Append { outcome: given.cloned(), ..entry(&id, position, Progress::Done) };
        assert!(lands(store, append).await);
        assert_eq!(store.journal(&id).await.unwrap().outcome.as_ref(), Some(kept));
    }
}

async fn unresolved_operations_are_listed_in_pages(store: &impl Journal) {
    let ids = [("bank", "b"), ("bank", "c"), ("bank", "d"), ("mail", "a"), ("mail", "e")];
    let ids = ids.map(|(api, name)| OperationId::new(api, name));
    for id in ids.iter().rev() {
        assert!(lands(store, entry(id, 0, Progress::Unresolved)).await);
    }
    for end in [Progress::NotDone, Progress::Done, Progress::Failed] {
        assert!(lands(store, entry(&id(end.as_str()), 0, Progress::Unresolved)).await);
        assert!(lands(store, entry(&id(end.as_str()), 1, end)).await);
    }
    let page = async |api: Option<&str>, after: Option<usize>, limit| {
        let listed =
            store.unresolved(api.map(Label::new).as_ref(), after.map(|n| &ids[n]), limit).await;
        listed.unwrap().into_iter().map(|operation| operation.id).collect::<Vec<_>>()
    };
    assert_eq!(page(None, None, usize::MAX).await, ids);
    assert_eq!(page(None, None, 2).await, ids[..2]);
    assert_eq!(page(None, Some(1), 2).await, ids[2..4]);
    assert_eq!(page(None, Some(4), 2).await, []);
    assert_eq!(page(Some("bank"), Some(0), 9).await, ids[1..3]);
    assert_eq!(page(Some("mail"), None, 9).await, ids[3..]);
    assert_eq!(page(Some("mail"), Some(2), 9).await, ids[3..]);
}

async fn old_journals_are_pruned_unless_unresolved(store: &(impl Journal + Clocked)) {
    let old = [Progress::NotDone, Progress::Done, Progress::Failed, Progress::Unresolved];
    for progress in old {
        assert!(lands(store, entry(&id(progress.as_str()), 0, progress)).await);
    }
    assert!(lands(store, entry(&id("touched"), 0, Progress::Done)).await);
    store.clock().advance(OVER_AN_HOUR);
    assert!(lands(store, entry(&id("touched"), 1, Progress::Done)).await);

    assert_eq!(store.prune_journals(Duration::MAX, 9).await.unwrap(), 0);
    for pruned in [2, 1, 0] {
        assert_eq!(store.prune_journals(HOUR, 2).await.unwrap(), pruned);
    }
    for (name, left) in [("not_done", 0), ("done", 0), ("unresolved", 1), ("touched", 2)] {
        assert_eq!(length(store, &id(name)).await, left, "{name}");
    }
    assert!(!lands(store, entry(&id("done"), 1, Progress::Done)).await);
    assert!(lands(store, entry(&id("done"), 0, Progress::Done)).await);
    assert_eq!(length(store, &id("done")).await, 1);
}
