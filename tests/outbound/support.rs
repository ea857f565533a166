//! A server that misbehaves to order, and what the tests share.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::future::ready;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use oncebox::outbound::{
    self, Api, Caller, Client, History, Journal, Note, OperationId, Outcome, Policy, Request,
    Verdict, Write,
};
use oncebox::{Backoff, Error, Failure, Memory};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

pub const MS: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// A request as it arrived.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }
}

/// What a server does once it has read a request.
#[derive(Clone)]
pub enum Act {
    Answer(String),
    AnswerAndClose(String),
    AnswerAndHang(String),
    Reset,
}

pub fn answer(status: u16, headers: &[&str], body: &str) -> Act {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    Act::Answer(format!(
        "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    ))
}

pub fn status(status: u16) -> Act {
    answer(status, &[], "{}")
}

pub const CLOSE: Act = Act::AnswerAndClose(String::new());
pub const HANG: Act = Act::AnswerAndHang(String::new());

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    task: JoinHandle<()>,
}

impl Server {
    /// Acts in this order, and then repeats the last.
    pub async fn scripted(acts: impl IntoIterator<Item = Act>) -> Self {
        let acts = Mutex::new(acts.into_iter().collect::<VecDeque<_>>());
        Self::new(move |_| {
            let mut acts = acts.lock().unwrap();
            ready(if acts.len() > 1 { acts.pop_front().unwrap() } else { acts[0].clone() })
        })
        .await
    }

    pub async fn new<F>(act: impl Fn(Seen) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Act> + Send,
    {
        let (listener, url) = listen().await;
        let seen = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((Arc::clone(&seen), act));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let shared = Arc::clone(&shared);
                connections.spawn(async move {
                    let mut stream = BufReader::new(stream);
                    while let Some(request) = read(&mut stream).await {
                        shared.0.lock().unwrap().push(request.clone());
                        perform((shared.1)(request).await, stream.get_mut()).await?;
                    }
                    Some(())
                });
            }
        });
        Self { url, seen, task }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn requests(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn charge(&self) -> Request {
        charge_at(&self.url)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// `None` unless a whole request arrives.
pub async fn read(stream: &mut BufReader<TcpStream>) -> Option<Seen> {
    let mut seen = Seen::default();
    stream.read_line(&mut seen.line).await.ok()?;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await.ok()?;
        if line == "\r\n" {
            break;
        }
        let (name, value) = line.split_once(':')?;
        seen.headers.push((name.to_ascii_lowercase(), value.trim().into()));
    }
    let mut body = vec![0; seen.header("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    Some(Seen { body: String::from_utf8(body).unwrap(), ..seen })
}

/// `None` closes the connection.
async fn perform(act: Act, stream: &mut TcpStream) -> Option<()> {
    match &act {
        Act::Answer(text) | Act::AnswerAndClose(text) | Act::AnswerAndHang(text) => {
            stream.write_all(text.as_bytes()).await.ok()?;
        }
        Act::Reset => stream.set_zero_linger().unwrap(),
    }
    if let Act::AnswerAndHang(_) = act {
        let _ = stream.read_to_end(&mut Vec::new()).await;
    }
    matches!(act, Act::Answer(_)).then_some(())
}

pub fn charge_at(url: &str) -> Request {
    Request::post(format!("{url}/charges")).form(&[("amount", 4200)])
}

/// The usual policy, with waits of milliseconds.
pub fn quick() -> Policy {
    Policy::default().backoff(Backoff::new(MS, 5))
}

pub fn keyless() -> Api {
    Api::new("bank").policy(quick())
}

pub fn keyed() -> Api {
    keyless().key_header("Idempotency-Key", 24 * HOUR)
}

pub fn client(store: &Memory, api: Api) -> Client {
    Client::with_reqwest(store.clone(), api, |builder| builder.no_proxy()).unwrap()
}

pub fn id() -> OperationId {
    OperationId::new("bank", "charge")
}

pub async fn history(store: &impl Journal) -> History {
    outbound::history(store, &id()).await.unwrap().unwrap()
}

pub async fn verdicts(store: &impl Journal) -> Vec<Verdict> {
    let notes = history(store).await.entries.into_iter().map(|entry| entry.note);
    notes
        .filter_map(
            |note| if let Note::Answered { verdict, .. } = note { Some(verdict) } else { None },
        )
        .collect()
}

#[track_caller]
pub fn done<T: Debug>(outcome: Outcome<T>) -> T {
    let Outcome::Done(value) = outcome else { panic!("not done: {outcome:?}") };
    value
}

#[track_caller]
pub fn failed<T: Debug>(outcome: Outcome<T>) -> Error {
    let Outcome::Failed(error) = outcome else { panic!("not failed: {outcome:?}") };
    error
}

#[track_caller]
pub fn unknown<T: Debug>(outcome: Outcome<T>) -> Error {
    let Outcome::Unknown(error) = outcome else { panic!("not unknown: {outcome:?}") };
    error
}

/// An API that is called as a function, and the store of its caller.
pub struct Sdk {
    pub store: Memory,
    pub caller: Caller,
    sends: AtomicU32,
}

impl Sdk {
    pub fn new(api: Api) -> Self {
        let store = Memory::new();
        Self { caller: Caller::new(store.clone(), api), store, sends: AtomicU32::new(0) }
    }

    /// The operation `charge`. `send` is told how many tries have been made, this one included.
    pub fn charge<'a, F>(&'a self, send: impl Fn(u32) -> F + Send + 'a) -> Write<'a, u32>
    where
        F: Future<Output = Result<u32, Failure>> + Send + 'a,
    {
        self.caller
            .write("charge", &4200, move |_| send(self.sends.fetch_add(1, Ordering::SeqCst) + 1))
    }

    /// The first try's answer is lost, and any other gives its number.
    pub fn lose_first(&self) -> Write<'_, u32> {
        self.charge(|n| ready(if n == 1 { Err("connection reset".into()) } else { Ok(n) }))
    }

    /// Leaves things as a process does that dies while its try is on the way.
    pub async fn crash(&self) {
        let mut write = self.charge(|_| std::future::pending()).into_future();
        assert!(futures_util::FutureExt::now_or_never(&mut write).is_none());
    }

    pub fn sends(&self) -> u32 {
        self.sends.load(Ordering::SeqCst)
    }

    pub fn advance(&self, by: Duration) {
        oncebox::store::Clocked::clock(&self.store).advance(by);
    }
}
