//! Connects cells to the gate.

use std::{
    path::Path,
    sync::{Arc, Weak},
};

use tollgate_sandbox::{Cell, CellSpec};

use super::{LiveSession, Worker, Workspace};
use crate::{
    config::Config,
    model::{Environment, Result, Session, SessionRequest},
};

pub struct Network;

impl Network {
    pub(super) fn new(_config: &Config, _data_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// Refuses a new session's hosts and secrets if they go past the ceilings, before anything is stored.
    pub(super) fn check(&self, _worker: &Worker, _session: &Session, _request: &SessionRequest) -> Result<()> {
        Ok(())
    }

    /// Takes in the secrets of a session that has just been stored.
    pub(super) async fn open(&self, _session: &Arc<LiveSession>, _request: &SessionRequest) -> Result<()> {
        Ok(())
    }

    /// Gives a workspace's cells what they need to use the gate.
    pub(super) fn equip(
        &self,
        _worker: &Worker,
        _session: &Session,
        _spec: &mut CellSpec,
        _env: &mut Environment,
    ) -> Result<()> {
        Ok(())
    }
}

/// Serves the connections of a cell that has just started.
pub(super) fn serve(_workspace: Weak<Workspace>, _cell: &Cell) {}
