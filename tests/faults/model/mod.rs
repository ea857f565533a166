//! Seeded random calls, made of a store and of a reference model, which must agree on everything.
//!
//! The clock moves by whole hours and every duration ends on a half hour, so the real time that a
//! test takes decides nothing.

mod reference;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use oncebox::store::{
    Admission, Attempt, Demand, Job, Next, Outcome, Part, ReplayId, Serial, Settlement, Store,
    Tally,
};
use oncebox::{Delivery, Event, Filter, Memory, Order, Replay, Status};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reference::{Place, Reference};

use crate::fixtures::{HOUR, demand};
use crate::rig::{Backend, Site};
use crate::scaled;

const SOURCES: [&str; 2] = ["bank", "shop"];
const STEPS: usize = 600;

on_each_database!(the_store_agrees_with_the_model);

async fn the_store_agrees_with_the_model(backend: Backend) {
    for seed in 0..scaled(1) {
        let site = Site::new(backend).await;
        Trial::run(site.open().await, seed as u64).await;
    }
}

#[tokio::test]
async fn memory_agrees_with_the_model() {
    for seed in 0..scaled(8) {
        Trial::run(Memory::new(), seed as u64).await;
    }
}

struct Trial<S> {
    store: S,
    model: Reference,
    rng: StdRng,
    /// Jobs that were claimed. Some are kept after their lease has ended, to try the fence.
    jobs: Vec<Job>,
    last_serial: Serial,
    last_replay: Option<ReplayId>,
    /// How often each answer was given.
    seen: BTreeMap<&'static str, u64>,
}

impl<S: Store> Trial<S> {
    async fn run(store: S, seed: u64) {
        let (model, jobs, last_replay, seen) = Default::default();
        let (rng, last_serial) = (StdRng::seed_from_u64(seed), Serial(0));
        let mut trial = Self { store, model, rng, jobs, last_serial, last_replay, seen };
        // Shown only on failure.
        println!("seed {seed}");
        for step in 1..=STEPS {
            match trial.rng.random_range(0..100) {
                0..16 => trial.enqueue().await,
                16..44 => trial.claim().await,
                44..78 => trial.settle().await,
                78..82 => trial.extend().await,
                82..90 => trial.let_an_hour_pass(),
                90..93 => trial.replay().await,
                93..95 => trial.cancel().await,
                _ => trial.prune().await,
            }
            if step % 4 == 0 {
                trial.compare().await;
            }
        }
        for answer in ["duplicate", "expired", "fenced", "replayed", "pruned"] {
            assert!(trial.seen.get(answer) > Some(&0), "this seed never gave `{answer}`");
        }
    }

    async fn enqueue(&mut self) {
        let delivery = Arc::new(Delivery::new(format!("body {}", self.rng.random::<u32>())));
        let (source, tenant) = (self.any(SOURCES), self.any([None, Some("acme")]));
        let mut events = Vec::new();
        for _ in 0..self.any([1, 1, 1, 3]) {
            let mut event = Event::new(source, delivery.clone());
            event.tenant = tenant.map(Into::into);
            let id = self.rng.random_range(0..16);
            event.id = (id > 0).then(|| id.to_string().into());
            event.dedup_for = self.rng.random_ratio(1, 3).then(|| self.hours(9));
            let version = Some(self.rng.random_range(-1..8)).filter(|&version| version < 7);
            let key = self.any([None, Some("a"), Some("b")]);
            event.order = key.map(|key| Order { key: key.into(), version });
            events.push(event);
        }
        let admissions = self.store.enqueue(events.clone()).await.unwrap();
        assert_eq!(admissions.len(), events.len());
        let mut batch = None;
        for (event, admission) in events.into_iter().zip(admissions) {
            let is_duplicate = admission == Admission::Duplicate;
            assert_eq!(is_duplicate, self.model.is_duplicate(&event), "{event:?}");
            self.note("duplicate", is_duplicate);
            if let Admission::Stored(serial) = admission {
                assert!(serial > std::mem::replace(&mut self.last_serial, serial));
                self.model.store(serial, *batch.get_or_insert(serial), event);
            }
        }
    }

    async fn claim(&mut self) {
        let (source, most, lease) = (self.any(SOURCES), self.any([1, 3, 8]), self.hours(2));
        let jobs = self.store.claim(&Demand { lease, ..demand(source, most) }).await.unwrap();
        let mut due = self.model.due(source);
        assert!(jobs.len() <= most && jobs.is_empty() == due.is_empty(), "{jobs:?} of {due:?}");
        for job in &jobs {
            let place = due.iter().position(|&serial| serial == job.lease.serial);
            due.remove(place.unwrap_or_else(|| panic!("{job:?} is not among {due:?}")));
            assert_eq!(job.stale, self.model.is_stale(&job.event, job.rerun.is_some()), "{job:?}");
            let entry = self.model.entries.get_mut(&job.lease.serial).unwrap();
            let replay = job.rerun.as_ref().map(|rerun| rerun.id);
            assert_eq!((&job.event, job.tally, replay), (&entry.event, entry.tally, entry.replay));
            entry.place = Place::Leased { lease: job.lease, until: self.model.now + lease };
            self.note("expired", job.tally.expiries > 0);
        }
        for (serial, left) in due.iter().map(|serial| (*serial, &self.model.entries[serial])) {
            let overtook = |job: &&Job| {
                (&job.event.tenant, left.replay) == (&left.event.tenant, None)
                    && (job.rerun.is_some() || job.lease.serial > serial)
            };
            assert!(jobs.iter().find(overtook).is_none(), "{jobs:?} went before {serial}");
        }
        self.jobs.extend(jobs);
    }

    async fn settle(&mut self) {
        let mut settlements = Vec::new();
        for job in self.some_jobs() {
            let next = match self.rng.random_range(0..10) {
                0 => Next::Hold,
                1 => Next::HAND_BACK,
                2 => Next::Wait {
                    delay: self.hours(2),
                    step_aside: self.rng.random(),
                    attempt: Some(self.attempt(&job, Outcome::Failed)),
                },
                3 => Next::End(self.attempt(&job, Outcome::Refused)),
                _ => Next::End(self.attempt(&job, Outcome::Succeeded)),
            };
            let tally = Tally { failures: job.tally.failures + self.any([0, 1]), ..job.tally };
            if !matches!(next, Next::Hold) && self.rng.random_ratio(7, 8) {
                self.jobs.retain(|kept| kept.lease != job.lease);
            }
            settlements.push(Settlement { lease: job.lease, tally, next });
        }
        let live: Vec<_> = settlements.iter().map(|one| self.model.settle(one)).collect();
        assert_eq!(self.store.settle(settlements.clone()).await.unwrap(), live, "{settlements:?}");
        self.note("fenced", live.contains(&false));
    }

    async fn extend(&mut self) {
        let leases: Vec<_> = self.some_jobs().iter().map(|job| job.lease).collect();
        let duration = self.hours(3);
        let until = self.model.now + duration;
        let mut extend = |lease| {
            self.model.held(lease).map(|it| it.place = Place::Leased { lease, until }).is_some()
        };
        let live: Vec<_> = leases.iter().map(|&lease| extend(lease)).collect();
        assert_eq!(self.store.extend(leases, duration).await.unwrap(), live);
    }

    fn let_an_hour_pass(&mut self) {
        self.store.clock().advance(HOUR);
        self.model.now += HOUR;
    }

    async fn replay(&mut self) {
        let (source, status) = (self.any(SOURCES), self.any([Status::Dead, Status::Succeeded]));
        let replay = Replay::new(Filter::all().source(source).status(status));
        let id = self.store.create_replay(&replay).await.unwrap();
        while self.store.advance_replays().await.unwrap() {}
        let selected = self.store.replay_progress(id).await.unwrap().unwrap().selected;
        assert_eq!(selected, self.model.replay(id, source, status));
        self.note("replayed", selected > 0);
        self.last_replay = Some(id);
    }

    async fn cancel(&mut self) {
        let Some(id) = self.last_replay.take() else { return };
        self.store.cancel_replay(id).await.unwrap();
        while self.store.advance_replays().await.unwrap() {}
        self.model.cancel(id);
    }

    async fn prune(&mut self) {
        let (part, age) = (self.any([Part::Body, Part::Id]), self.hours(3));
        let (mut removed, mut next) = (0, Some(Serial(0)));
        while let Some(after) = next {
            let sweep = self.store.prune(part, age, after).await.unwrap();
            (removed, next) = (removed + sweep.removed, sweep.next);
        }
        assert_eq!(removed, self.model.prune(part, age), "{part:?}");
        self.note("pruned", part == Part::Id && removed > 0);
    }

    /// Compares every event's status, and all that is known of one.
    async fn compare(&mut self) {
        let records = self.store.find(&Filter::all(), 10_000).await.unwrap();
        let serials: Vec<_> = records.iter().rev().map(|record| record.serial).collect();
        assert_eq!(serials, self.model.entries.keys().copied().collect::<Vec<_>>());
        for record in &records {
            let expected = match self.model.entries[&record.serial].place {
                Place::Waiting { .. } => Status::Waiting,
                // A store may notice at any claim that a lease has run out.
                Place::Leased { until, .. }
                    if until <= self.model.now && record.status == Status::Waiting =>
                {
                    Status::Waiting
                }
                Place::Leased { .. } => Status::Running,
                Place::Ended(status) => status,
            };
            assert_eq!(record.status, expected, "{record:?}");
        }
        let Some(serial) = serials.choose(&mut self.rng) else { return };
        let history = self.store.history(*serial).await.unwrap().unwrap();
        let entry = &self.model.entries[serial];
        assert_eq!(history.event.as_ref(), entry.has_body.then_some(&entry.event));
        assert_eq!(history.attempts, entry.attempts);
    }

    fn attempt(&self, job: &Job, outcome: Outcome) -> Attempt {
        let now = self.store.clock().now().duration_since(UNIX_EPOCH).unwrap();
        let started_at = UNIX_EPOCH + Duration::from_secs(now.as_secs());
        let replay = job.rerun.as_ref().map(|rerun| rerun.id);
        Attempt { started_at, took: Duration::ZERO, outcome, error: None, cause: None, replay }
    }

    /// One event may be among them under several leases, of which at most one is live.
    fn some_jobs(&mut self) -> Vec<Job> {
        let count = self.rng.random_range(1..6);
        self.jobs.sample(&mut self.rng, count).cloned().collect()
    }

    fn hours(&mut self, below: u32) -> Duration {
        HOUR * self.rng.random_range(0..below) + HOUR / 2
    }

    fn any<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn note(&mut self, answer: &'static str, given: bool) {
        *self.seen.entry(answer).or_default() += u64::from(given);
    }
}
