//! The pages, each a question to the operator and a template for the answer.

use askama::Template;

use super::chart::{Chart, RANGES, Range};
use super::query::Query;
use super::view::{Fault, Visit};
use crate::operate::{Health, Preview, readable_body};
use crate::outbound;
use crate::store::{
    Counts, DeadGroup, Filter, History, Operation, OperationId, Record, Rejections, ReplayId,
    ReplayProgress, Serial, Status,
};
use crate::verify::Reply;

const ROWS: usize = 50;
/// A preview counts this many at first, so that it is quick whatever the store holds.
const QUICK_COUNT: usize = 10_000;

type Page = Result<Reply, Fault>;

/// Declares each page's template and its fields. All have the visit as `v`.
macro_rules! templates {
    ($($name:ident in $file:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Template)]
        #[template(config = "src/admin/askama.toml", path = $file)]
        struct $name<'a> { v: &'a Visit, $($field: $type),* }
    )*};
}

templates! {
    Overview in "overview.html" { health: Health, counts: Vec<Counts>, waiting: u64, dead: u64, chart: Chart }
    Events in "events.html" { records: Vec<Record>, older: Option<Query> }
    OneEvent in "event.html" { history: History, body: String }
    Dead in "dead.html" { groups: Vec<DeadGroup>, more: bool }
    NewReplay in "replay.html" { filter: Filter, preview: Preview, partial: bool, action: Query }
    Discard in "discard.html" { filter: Filter, events: u64, action: Query }
    Replays in "replays.html" { replays: Vec<ReplayProgress>, no_workers: bool }
    Refused in "rejections.html" { log: Vec<Rejections> }
    Operations in "operations.html" { unresolved: Vec<Operation>, journal: Option<outbound::History>, more: bool }
}

pub(super) async fn show(v: &Visit) -> Page {
    match v.query.get("page").unwrap_or("overview") {
        "overview" => overview(v).await,
        "events" => events(v).await,
        "event" => event(v).await,
        "dead" => dead(v).await,
        "replay" => new_replay(v).await,
        "discard" => discard(v).await,
        "replays" => replays(v).await,
        "rejections" => Ok(v.page(
            "rejections",
            "Rejections",
            &Refused { v, log: v.operator.rejections(ROWS).await? },
        )),
        "operations" => operations(v).await,
        _ => Err(Fault::not_found("page")),
    }
}

async fn overview(v: &Visit) -> Page {
    let (range, store) = (Range::named(v.query.text("range")), v.operator.store());
    let (counts, workers, minutes) =
        tokio::try_join!(v.operator.counts(), store.workers(), store.activity(range.start(v.now)))?;
    let overview = Overview {
        v,
        health: v.operator.judge(&counts, &workers),
        waiting: counts.iter().map(|source| source.waiting + source.running).sum(),
        dead: counts.iter().map(|source| source.dead).sum(),
        chart: Chart::new(range, v.now, &minutes),
        counts,
    };
    Ok(v.page("overview", "Overview", &overview))
}

async fn events(v: &Visit) -> Page {
    let mut records = v.operator.find(&v.query.filter(v.now)?, ROWS + 1).await?;
    let older = cut(&mut records)
        .then(|| v.query.carry_to("events").with("before", records[ROWS - 1].serial));
    Ok(v.page("events", "Events", &Events { v, records, older }))
}

async fn event(v: &Visit) -> Page {
    let serial = Serial(v.query.required("number")?);
    let history = v.operator.history(serial).await?.ok_or_else(|| Fault::not_found("event"))?;
    let body = history.event.as_ref().map(|event| readable_body(&event.payload()));
    let page = OneEvent { v, history, body: body.unwrap_or_default() };
    Ok(v.page("events", &format!("Event {serial}"), &page))
}

async fn dead(v: &Visit) -> Page {
    let mut groups = v.operator.dead_groups(&v.query.filter(v.now)?, ROWS + 1).await?;
    Ok(v.page("dead", "Dead letters", &Dead { v, more: cut(&mut groups), groups }))
}

async fn new_replay(v: &Visit) -> Page {
    let replay = v.query.replay(v.now)?;
    let limit = if v.query.has("exact") { usize::MAX } else { QUICK_COUNT };
    let preview = v.operator.preview_newest(&replay, limit).await?;
    // One replay for each showing of the form, however often it is sent.
    let action =
        v.query.pinned("replay", &replay.filter, v.now).with("token", rand::random::<u64>());
    let partial = preview.matching() >= limit as u64;
    Ok(v.page(
        "replays",
        "Replay",
        &NewReplay { v, filter: replay.filter, preview, partial, action },
    ))
}

async fn discard(v: &Visit) -> Page {
    let mut filter = v.query.filter(v.now)?;
    filter.status.get_or_insert(Status::Dead);
    let events = v.operator.count(&filter).await?;
    let action = v.query.pinned("discard", &filter, v.now);
    Ok(v.page("dead", "Discard", &Discard { v, filter, events, action }))
}

async fn replays(v: &Visit) -> Page {
    let store = v.operator.store();
    let replays = match v.query.parsed("replay")?.map(ReplayId) {
        Some(id) => {
            vec![store.replay_progress(id).await?.ok_or_else(|| Fault::not_found("replay"))?]
        }
        None => v.operator.replays(20).await?,
    };
    let moving = replays.iter().any(|replay| !replay.is_over());
    let no_workers = moving && store.workers().await?.is_empty();
    Ok(v.live_page("replays", "Replays", moving, &Replays { v, replays, no_workers }))
}

async fn operations(v: &Visit) -> Page {
    let store = v.operator.store();
    let journal = match v.query.get("api").zip(v.query.get("name")) {
        Some((api, name)) => {
            let journal = outbound::history(store, &OperationId::new(api, name)).await?;
            Some(journal.ok_or_else(|| Fault::not_found("operation"))?)
        }
        None => None,
    };
    let api = v.query.get("api").map(Into::into);
    let mut unresolved = store.unresolved(api.as_ref(), None, ROWS + 1).await?;
    let page = Operations { v, more: cut(&mut unresolved), unresolved, journal };
    Ok(v.page("operations", "Operations", &page))
}

/// Cuts a listing to one page, and says whether there was more.
fn cut<T>(rows: &mut Vec<T>) -> bool {
    let more = rows.len() > ROWS;
    rows.truncate(ROWS);
    more
}
