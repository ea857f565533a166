//! The changes that forms ask for. Each ends in a redirect, so that a reload repeats nothing.

use std::time::Duration;

use http::StatusCode;
use http::header::LOCATION;

use super::query::Query;
use super::view::{Fault, Visit};
use crate::retry::ErrorKind;
use crate::store::{ReplayId, StoreError};
use crate::verify::Reply;
use crate::{Step, once};

pub(super) async fn perform(v: &Visit) -> Result<Reply, Fault> {
    let user = v.user.as_deref();
    let user = user.ok_or_else(|| Fault::new(StatusCode::FORBIDDEN, "This page is read-only."))?;
    let (action, operator) = (v.query.text("page"), &v.operator);
    let next = match action {
        "pause" => {
            operator.pause(v.query.text("source")).await.map(|()| Query::page("overview"))?
        }
        "resume" => {
            operator.resume(v.query.text("source")).await.map(|()| Query::page("overview"))?
        }
        "replay" => replay(v, user).await?,
        "cancel" => {
            // Workers go on from this first step, as they do with a new replay.
            let id = ReplayId(v.query.required("replay")?);
            operator.store().cancel_replay(id).await?;
            operator.store().advance_replays().await?;
            Query::page("replays").with("replay", id)
        }
        "discard" => {
            let reason = v.query.get("reason").map(|reason| format!(": {reason}"));
            let note = format!("by {user}{}", reason.unwrap_or_default());
            operator.discard(&v.query.filter(v.now)?, &note).await?;
            Query::page("dead")
        }
        _ => return Err(Fault::not_found("action")),
    };
    tracing::info!(action, user, "changed through the operator's page");
    let redirect = http::Response::builder().status(StatusCode::SEE_OTHER);
    Ok(redirect
        .header(LOCATION, next.to_string())
        .body(Default::default())
        .map_err(StoreError::new)?)
}

async fn replay(v: &Visit, user: &str) -> Result<Query, Fault> {
    let (replay, store) = (v.query.replay(v.now)?.by(user), v.operator.store());
    // Sent twice, the form would redo its steps twice.
    let form = Step::new("admin replay").per(v.query.required::<u64>("token")?);
    let form = form.without_key().keep_for(Duration::from_hours(7 * 24));
    match once(store, form, |_| store.create_replay(&replay)).await {
        Ok(id) => {
            store.advance_replays().await?;
            Ok(Query::page("replays").with("replay", id))
        }
        Err(error) if error.kind() == ErrorKind::Running => Ok(Query::page("replays")),
        Err(error) => Err(StoreError::new(error).into()),
    }
}
