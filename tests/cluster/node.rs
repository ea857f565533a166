//! A process that receives and handles events: this test binary, run again in another role.

use std::future::pending;
use std::process::Stdio;
use std::time::Duration;

use oncebox::postgres::sqlx;
use oncebox::store::Queue;
use oncebox::{Context, Event, Inbox, Order, Postgres, State};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::fixtures::event;

pub const LEDGER: &str = "CREATE TABLE ledger (id TEXT, node TEXT)";
const LEASE: Duration = Duration::from_secs(3);

pub struct Node {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Node {
    /// It handles the event types in `kinds`. One named `slow` dawdles inside each transaction.
    pub async fn start(url: &str, name: &str, kinds: &str) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "node::serve", "--ignored", "--nocapture"])
            .envs([("NODE_URL", url), ("NODE_NAME", name), ("NODE_KINDS", kinds)])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut node = Self { process, output };
        assert_eq!(node.says().await, "ready");
        node
    }

    /// Hands over one delivery of these events, without waiting for `acked` or `refused`.
    pub async fn send(&mut self, kind: &str, ids: impl IntoIterator<Item = u32>) {
        let ids: Vec<_> = ids.into_iter().map(|id| id.to_string()).collect();
        let line = format!("{kind} {}\n", ids.join(" "));
        self.process.stdin.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
    }

    pub async fn says(&mut self) -> String {
        loop {
            let line = tokio::time::timeout(Duration::from_secs(90), self.output.next_line());
            let line = line.await.expect("the node is silent").unwrap().expect("the node ended");
            if let Some((_, said)) = line.split_once("node: ") {
                return said.to_owned();
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), signal).unwrap();
    }
}

fn setting(name: &str) -> String {
    std::env::var(name).expect("only `Node::start` runs this")
}

async fn book(State(store): State<Postgres>, ctx: Context, event: Event) -> anyhow::Result<()> {
    let name = setting("NODE_NAME");
    let booking = store.transaction(&ctx, "book", async |tx| {
        let insert = sqlx::query("INSERT INTO ledger VALUES ($1, $2)");
        insert.bind(event.id.as_deref()).bind(&name).execute(&mut **tx).await?;
        if name == "slow" {
            println!("node: inside");
            tokio::time::sleep(LEASE).await;
        }
        anyhow::Ok(())
    });
    Ok(booking.await?)
}

#[test]
#[ignore = "not a test: the program that `Node::start` runs"]
fn serve() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let store = runtime.block_on(Postgres::open(&setting("NODE_URL"))).unwrap();
    let mut inbox = Inbox::builder(store.clone()).state(store.clone()).lease(LEASE).concurrency(4);
    for kind in setting("NODE_KINDS").split(' ') {
        inbox = inbox.on("shop", kind, book);
    }
    let inbox = inbox.build().unwrap();
    runtime.spawn(async move { inbox.run_workers(pending::<()>()).await });
    println!("node: ready");

    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (kind, ids) = line.split_once(' ').unwrap();
        let item = |id: &str| {
            let (mut event, number) = (event("shop", id, kind), id.parse::<i64>().unwrap());
            let key = (number % 14).to_string().into();
            event.order = (number % 2 == 1).then_some(Order { key, version: Some(-number) });
            event
        };
        let (store, events) = (store.clone(), ids.split(' ').map(item).collect());
        runtime.spawn(async move {
            let stored = store.enqueue(events).await;
            println!("node: {}", if stored.is_ok() { "acked" } else { "refused" });
        });
    }
}
