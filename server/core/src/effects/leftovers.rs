//! Removes the layers of rehearsals that a kill or a move has left without a call.

use std::sync::Arc;

use tollgate_model::SessionId;

use super::Layer;
use crate::{quota::Priority, worker::Worker};

/// The layers that some workspaces had at a moment when no rehearsal ran in them.
pub struct LayersOnDisk(Vec<(SessionId, String)>);

impl LayersOnDisk {
    pub async fn of(worker: &Worker, workspaces: Vec<SessionId>) -> Self {
        let mut found = Vec::new();
        for id in workspaces {
            found.extend(worker.sandbox.rehearsals(&id.to_string()).await.into_iter().map(|layer| (id, layer)));
        }
        Self(found)
    }

    /// Takes out a layer that a call needs.
    pub fn keep(&mut self, layer: &str) {
        self.0.retain(|(_, found)| found != layer);
    }

    /// Deletes the others in the background.
    pub async fn discard(self, worker: &Arc<Worker>) {
        for (workspace, id) in self.0 {
            if let Ok(session) = worker.session(workspace, Priority::Recovered).await {
                Layer { id }.discard(&session);
            }
        }
    }
}
