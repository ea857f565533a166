//! Makes one kind of write and exits the moment that it may rely on it, before any other write
//! could flush it by the way: `last_write DATABASE_URL KIND`.

#[path = "../rig/book.rs"]
mod book;
#[path = "../fixtures.rs"]
mod fixtures;

use std::process::exit;

use oncebox::outbound::{Api, Caller};
use oncebox::store::{Next, Queue, Settlement, Tally};
use oncebox::{Database, once};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let (store, kind) = (Database::open(&arguments[1]).await?, &*arguments[2]);
    let halt = async || -> anyhow::Result<()> { exit(0) };
    match kind {
        "ack" => drop(store.enqueue(vec![fixtures::event("acked")]).await?),
        "settlement" => {
            let lease = store.claim(&fixtures::demand("bank", 1)).await?[0].lease;
            let next = Next::Wait { delay: fixtures::HOUR * 9, step_aside: false, attempt: None };
            let tally = Tally { failures: 7, ..Tally::default() };
            store.settle(vec![Settlement { lease, tally, next }]).await?;
        }
        "step start" => once(&store, kind, |_| halt()).await?,
        "step result" => drop(once(&store, kind, async |_| anyhow::Ok(7)).await?),
        "outbound try" => {
            let caller = Caller::new(store, Api::new("bank"));
            caller.write("charge", &4200, |_| halt()).await.into_result()?;
        }
        "transaction" => {
            let book = async |ctx| {
                book::book(&store, &ctx, "debit", 1, 7).await.unwrap();
                exit(0)
            };
            fixtures::in_handler(&store, book).await;
        }
        _ => anyhow::bail!("there is no write of the kind {kind:?}"),
    }
    exit(0)
}
