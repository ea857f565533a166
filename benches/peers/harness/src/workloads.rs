//! The measurements. An event counts as handled only once the database holds it as finished.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{
    Contestant, Latencies, Load, Messages, Options, Probe, Report, Sender, Store, closed_loop,
    stripe_signature,
};

/// Time for workers to connect and fall idle.
const START_UP: Duration = Duration::from_millis(500);

pub async fn ingest(contestant: &Arc<impl Contestant>, options: Options) -> Result<Report> {
    let load = send(contestant, options).await?;
    let (acked, stored) = (contestant.stored(load.calls), contestant.unfinished().await?);
    ensure!(stored == acked, "{acked} events were acked, but {stored} are stored");
    Ok(load.report())
}

pub async fn drain(
    contestant: &Arc<impl Contestant>,
    store: &Store,
    options: Options,
) -> Result<Report> {
    fill(contestant, options).await?;
    store.rest()?;
    work_off(&**contestant, contestant.stored(options.backlog)).await
}

pub async fn mixed(contestant: &Arc<impl Contestant>, options: Options) -> Result<Report> {
    handled_under(&**contestant, send(contestant, options)).await
}

pub async fn http(
    contestant: &Arc<impl Contestant>,
    server: SocketAddr,
    options: Options,
) -> Result<Report> {
    let signature = |body: &str| ("stripe-signature", stripe_signature(body));
    handled_under(&**contestant, post(server, signature, options)).await
}

pub async fn pickup(contestant: &Arc<impl Contestant>, options: Options) -> Result<Report> {
    let (messages, probe) = (Messages::new(options.body_bytes), Probe::default());
    let (from_ack, from_send) = (Latencies::default(), Latencies::default());
    working(&**contestant, &probe, async {
        sleep(START_UP).await;
        let started = Instant::now();
        while started.elapsed().as_secs_f64() < options.seconds {
            // Uneven, so as not to fall into step with a poll.
            sleep(Duration::from_millis(rand::random_range(10..30))).await;
            let (contestant, message) = (contestant.clone(), messages.make());
            let handled = probe.expect(1);
            let sender = tokio::spawn(async move {
                let sent = Instant::now();
                contestant.enqueue(message).await.map(|()| (sent, Instant::now()))
            });
            let (sent, acked) = sender.await??;
            let handled = handled.await?;
            from_ack.record(handled.saturating_duration_since(acked));
            from_send.record(handled - sent);
        }
        let report = Report::default().with_latencies(&from_ack);
        Ok(report.with("from_send_p50_ms", from_send.millis(0.5)))
    })
    .await
}

/// Enqueues one event a call.
pub async fn send(contestant: &Arc<impl Contestant>, options: Options) -> Result<Load> {
    let (contestant, messages) = (contestant.clone(), Messages::new(options.body_bytes));
    closed_loop(options, move |_| {
        let (contestant, message) = (contestant.clone(), messages.make());
        async move { contestant.enqueue(message).await }
    })
    .await
}

/// Posts one event a request, with the header that `header` makes from its body.
pub async fn post(
    server: SocketAddr,
    header: fn(&str) -> (&'static str, String),
    options: Options,
) -> Result<Load> {
    let (mut senders, messages) = (Vec::new(), Messages::new(options.body_bytes));
    for _ in 0..options.senders {
        senders.push(Arc::new(Mutex::new(Sender::connect(server).await?)));
    }
    closed_loop(options, move |index| {
        let (sender, body) = (senders[index].clone(), messages.make().body);
        let (name, value) = header(&body);
        async move { sender.lock().await.post((name, &value), &body).await }
    })
    .await
}

/// Stores a backlog.
pub async fn fill(contestant: &Arc<impl Contestant>, options: Options) -> Result<()> {
    let messages = Messages::new(options.body_bytes);
    let at_once = ((2 << 20) / options.body_bytes.max(1)).clamp(1, 1000);
    for done in (0..options.backlog).step_by(at_once) {
        let part = (done..options.backlog).take(at_once).map(|_| messages.make()).collect();
        let singly = contestant.enqueue_many(part).await?.into_iter().map(|message| {
            let contestant = contestant.clone();
            async move { contestant.enqueue(message).await }
        });
        JoinSet::from_iter(singly).join_all().await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

/// Starts workers, and times them until the `backlog` is finished.
pub async fn work_off(contestant: &impl Contestant, backlog: u64) -> Result<Report> {
    let (probe, started) = (Probe::default(), Instant::now());
    let handled = probe.expect(backlog);
    working(contestant, &probe, async {
        handled.await?;
        // The database is asked only now, so that asking slows nobody down.
        let finished = all_finished(contestant).await?;
        ensure!(probe.count() == backlog, "{backlog} events ran {} handlers", probe.count());
        Ok(Report::rate(backlog, finished - started))
    })
    .await
}

/// The time at which the database was first seen to hold nothing unfinished.
pub async fn all_finished(contestant: &impl Contestant) -> Result<Instant> {
    loop {
        let asked = Instant::now();
        if contestant.unfinished().await? == 0 {
            return Ok(asked);
        }
        sleep(Duration::from_millis(2)).await;
    }
}

/// The rate at which events are finished while `load` lasts. What is left then does not count.
pub async fn handled_under(
    contestant: &impl Contestant,
    load: impl Future<Output = Result<Load>>,
) -> Result<Report> {
    let probe = Probe::default();
    working(contestant, &probe, async {
        sleep(START_UP).await;
        let load = load.await?;
        // Workers go on while the database is asked, so its answer alone could flatter them.
        let (handled, stored) = (probe.count(), contestant.stored(load.calls));
        let finished = handled.min(stored.saturating_sub(contestant.unfinished().await?));
        let report = Report::rate(finished, load.took).with_latencies(&load.latencies);
        Ok(report.with("acked", load.report().get("rate")))
    })
    .await
}

/// Runs workers for as long as `measurement` takes.
pub async fn working<T>(
    contestant: &impl Contestant,
    probe: &Probe,
    measurement: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        result = measurement => result,
        stopped = contestant.work(probe.clone()) => bail!("the workers stopped: {stopped:?}"),
    }
}
