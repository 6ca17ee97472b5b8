//! Rehearsal and checkpoints.

use std::sync::Arc;

use crate::{
    model::{Result, TurnId},
    worker::{LiveSession, jobs::Server},
};

pub const JOBS: &[(&str, Server)] = &[];

/// Held while the workspace may change.
pub struct Changing;

/// Comes before every attempt that may change the workspace.
pub async fn before_change(_session: &Arc<LiveSession>, _turn: Option<&TurnId>) -> Result<Changing> {
    Ok(Changing)
}

/// Comes before the backend's own writes, which belong to no turn.
pub async fn before_upload(_session: &Arc<LiveSession>) -> Result<Changing> {
    Ok(Changing)
}
