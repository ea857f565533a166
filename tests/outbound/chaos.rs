//! 10,000 operations against a bank that misbehaves, from a process that keeps being killed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use oncebox::outbound::{Api, Client, Found, Journal, Outcome, Policy, Request};
use oncebox::{Backoff, Class, Sqlite};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::support::*;

const OPERATIONS: u32 = 10_000;
const CALLERS: usize = 48;
const TIMEOUT: Duration = Duration::from_millis(400);
const SETTLING: Duration = Duration::from_millis(1000);

fn has_key(operation: u32) -> bool {
    operation.is_multiple_of(2)
}

fn has_lookup(operation: u32) -> bool {
    !matches!(operation % 10, 0 | 1 | 2 | 4)
}

/// How an operation ended, as its caller reports it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
enum End {
    Done { charge: u64 },
    Failed,
    Unknown,
}

struct Books {
    rng: StdRng,
    /// Each operation's charges, with when a lookup begins to see them.
    charges: HashMap<u32, Vec<(u64, SystemTime)>>,
    /// `None` while the key's first request is running.
    keys: HashMap<String, Option<(u16, String)>>,
}

async fn bank(books: Arc<Mutex<Books>>, request: Seen) -> Act {
    let operation: u32 = request.line.split([' ', '/']).nth(3).unwrap().parse().unwrap();
    let key = request.header("idempotency-key").map(String::from);
    let (roll, pause, lag) = {
        let Books { rng, charges, keys } = &mut *books.lock().unwrap();
        let roll = rng.random_range(0..100);
        match roll {
            0..3 => return CLOSE,
            3..5 => return status([500, 502, 503, 504][rng.random_range(0..4)]),
            5 => return answer(429, &["retry-after: 0.005"], ""),
            6 => return status(409),
            _ if request.line.starts_with("GET") => {
                let seen = charges
                    .get(&operation)
                    .and_then(|all| all.iter().find(|c| c.1 <= SystemTime::now()));
                return answer(
                    200,
                    &[],
                    &seen.map_or("null".into(), |charge| charge.0.to_string()),
                );
            }
            _ => {}
        }
        match key.as_ref().map(|key| keys.get(key)) {
            Some(Some(Some((code, body)))) => {
                return answer(*code, &["idempotent-replayed: true"], body);
            }
            Some(Some(None)) => return status(409),
            _ => keys.extend(key.clone().map(|key| (key, None))),
        }
        let late = TIMEOUT + rng.random_range(0..300) * MS;
        (roll, if roll < 9 { late } else { Duration::ZERO }, rng.random_range(0..600) * MS)
    };
    sleep(pause).await;

    let Books { rng, charges, keys } = &mut *books.lock().unwrap();
    // The bank's one promise, kept however busy this machine is: what it does shows in time.
    let sent =
        UNIX_EPOCH + Duration::from_micros(request.header("x-sent").unwrap().parse().unwrap());
    let (now, promised) = (SystemTime::now(), sent + SETTLING);
    if now >= promised {
        key.and_then(|key| keys.remove(&key));
        return CLOSE;
    }
    let (charge, declined) = (rng.random::<u64>(), operation.is_multiple_of(23));
    if !declined && roll != 9 {
        charges.entry(operation).or_default().push((charge, promised.min(now + lag)));
    }
    let (code, body) = match roll {
        9 | 10 => (500, String::new()),
        _ if declined => (402, String::new()),
        _ => (200, charge.to_string()),
    };
    keys.extend(key.map(|key| (key, Some((code, body.clone())))));
    match roll {
        11..15 => CLOSE,
        15 => Act::Reset,
        16 => status(504),
        _ => answer(code, &[], &body),
    }
}

fn connect(dir: &Path) -> Client {
    let policy = Policy::default().backoff(Backoff::new(5 * MS, 5)).timeout(TIMEOUT);
    let policy = policy.lease(300 * MS).patience(50 * MS).without_budget();
    let api = Api::stripe().policy(policy).settling(SETTLING);
    let store = Sqlite::open(dir.join("store")).unwrap();
    Client::with_reqwest(store, api, |builder| builder.no_proxy()).unwrap().sign(
        async |mut request| {
            let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros() as u64;
            request.headers_mut().insert("x-sent", now.into());
            Ok(request)
        },
    )
}

/// `None` if it is worth another call.
async fn call(client: &Client, url: &str, operation: u32) -> Option<End> {
    let url = format!("{url}/charges/{operation}");
    let mut write = client.write(operation.to_string(), Request::post(&url).json(&operation));
    if !has_key(operation) {
        write = write.without_key();
    }
    if has_lookup(operation) {
        write = write.lookup(async || match client.read(Request::get(&url)).await {
            Ok(found) => Ok(match found.json()? {
                Value::Null => Found::DidNot,
                charge => Found::Happened(charge),
            }),
            Err(_) => Ok(Found::CannotTell),
        });
    }
    match write.await {
        Outcome::Done(response) => Some(End::Done { charge: response.json().unwrap_or(0) }),
        Outcome::Failed(error) => (error.class() == Some(Class::Never)).then_some(End::Failed),
        Outcome::Unknown(error) => (error.class() == Some(Class::Unknown)).then_some(End::Unknown),
    }
}

/// The process that gets killed.
async fn work(dir: &Path, url: &str) {
    let client = connect(dir);
    let mut left: Vec<u32> =
        serde_json::from_slice(&std::fs::read(dir.join("left")).unwrap()).unwrap();
    while !left.is_empty() {
        let calls = stream::iter(left).map(async |operation| {
            let Some(end) = call(&client, url, operation).await else { return Some(operation) };
            println!("\n{}", serde_json::to_string(&(operation, end)).unwrap());
            None
        });
        left = calls.buffer_unordered(CALLERS).filter_map(std::future::ready).collect().await;
        sleep(100 * MS).await;
    }
}

#[tokio::test]
async fn ten_thousand_operations_agree_with_the_banks_books() {
    if let (Ok(dir), Ok(url)) =
        (std::env::var("ONCEBOX_TEST_DIR"), std::env::var("ONCEBOX_TEST_BANK"))
    {
        return work(dir.as_ref(), &url).await;
    }
    let books =
        Books { rng: StdRng::seed_from_u64(1), charges: HashMap::new(), keys: HashMap::new() };
    let (books, dir) = (Arc::new(Mutex::new(books)), tempfile::tempdir().unwrap());
    let shared = Arc::clone(&books);
    let server = Server::new(move |request| bank(Arc::clone(&shared), request)).await;

    let (mut ends, mut kills, started) = (BTreeMap::new(), 0, Instant::now());
    let mut rng = StdRng::seed_from_u64(2);
    while ends.len() < OPERATIONS as usize {
        let left: Vec<_> = (0..OPERATIONS).filter(|n| !ends.contains_key(n)).collect();
        std::fs::write(dir.path().join("left"), serde_json::to_vec(&left).unwrap()).unwrap();
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap())
            .args([
                "--exact",
                "chaos::ten_thousand_operations_agree_with_the_banks_books",
                "--nocapture",
            ])
            .env("ONCEBOX_TEST_DIR", dir.path())
            .env("ONCEBOX_TEST_BANK", &server.url)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let kill_at = ends.len() + rng.random_range(100..900);
        while ends.len() < kill_at {
            let line = timeout(HOUR / 30, lines.next_line()).await.expect("the caller is stuck");
            let Some(line) = line.unwrap() else { break };
            ends.extend(serde_json::from_str::<(u32, End)>(&line));
        }
        if ends.len() < kill_at {
            assert!(child.wait().await.unwrap().success());
        } else {
            child.kill().await.unwrap();
            kills += 1;
        }
    }
    // Lets the last late charge land.
    sleep(SETTLING).await;

    let charges = books.lock().unwrap().charges.clone();
    for (operation, end) in &ends {
        let made: Vec<_> =
            charges.get(operation).into_iter().flatten().map(|charge| charge.0).collect();
        let agrees = match *end {
            // Zero is a 200 whose body came too late.
            End::Done { charge } => made == [charge] || (charge == 0 && made.len() == 1),
            End::Failed => made.is_empty(),
            End::Unknown => made.len() <= 1 && !has_lookup(*operation),
        };
        assert!(agrees, "operation {operation} ended {end:?}, and the bank made charges {made:?}");
    }
    let ended = |wanted| ends.iter().filter(move |&(_, &end)| end == wanted).map(|(&n, _)| n);
    let store = Sqlite::open(dir.path().join("store")).unwrap();
    let unresolved = store.unresolved(None, None, usize::MAX).await.unwrap();
    let unresolved: BTreeSet<u32> =
        unresolved.iter().map(|listed| listed.id.name.parse().unwrap()).collect();
    assert_eq!(unresolved, ended(End::Unknown).collect());

    let (client, requests) = (connect(dir.path()), server.requests());
    for (&operation, &end) in ends.iter().filter(|&(_, &end)| end != End::Unknown).step_by(13) {
        assert_eq!(call(&client, &server.url, operation).await, Some(end));
    }
    assert_eq!(server.requests(), requests);

    let (failed, unknown) = (ended(End::Failed).count(), unresolved.len());
    println!(
        "{kills} kills, {requests} requests, {failed} failed, {unknown} unknown, {:.1?}",
        started.elapsed()
    );
    assert!(kills >= 10 && failed > 100 && (50..2000).contains(&unknown));
}
