//! Starting replays.

use crate::store::{Archive, Replay, ReplayProgress, StoreError, StoreResult};

/// Records a replay and sees its selection through. If this is cut short, workers finish it.
pub(crate) async fn start(archive: &dyn Archive, replay: &Replay) -> StoreResult<ReplayProgress> {
    let id = archive.create_replay(replay).await?;
    loop {
        archive.advance_replays().await?;
        let progress = archive.replay_progress(id).await?;
        let progress = progress.ok_or_else(|| StoreError::new(format!("replay {id} is gone")))?;
        if !progress.selecting {
            tracing::info!(replay = id.0, events = progress.selected, "replay started");
            return Ok(progress);
        }
    }
}
