//! Operations for a program that stands in for an agent's own file system and processes, and so sees what commands see.

use std::time::Duration;

use tokio::time::Instant;
use tollgate_files::{ReadFile, Stat, Stated};
use tollgate_model::{
    Confinement,
    Permission::{Intervene, Submit},
    Result,
};

use super::SessionOps;
use crate::{
    handlers::TerminalState,
    worker::{Download, TransferLog, jobs},
};

impl SessionOps {
    /// Describes a path, absolute or from the workspace, and what is in it to `depth` levels.
    pub async fn stat(&self, path: &str, depth: u8) -> Result<Stated> {
        let session = self.authorize(Submit)?;
        session.ready().await?;
        let job = Stat { path: session.workspace.paths.workspace.join(path).components().collect(), depth };
        jobs::run(&*session.view(&Confinement::Normal).await?, job, Vec::new()).await
    }

    /// Streams a file that the session's commands can read. The log records who took what.
    pub async fn read_as_command(&self, path: String) -> Result<Download> {
        let session = self.authorize(Submit)?;
        session.ready().await?;
        let absolute = session.workspace.paths.workspace.join(&path).to_string_lossy().into_owned();
        let view = session.view(&Confinement::Normal).await?;
        let download = session.download_in(view, ReadFile { workspace: "/".into(), path: absolute }).await?;
        Ok(self.stay_for(TransferLog::new(&session, &self.ops.caller, Some(path)).follow(download)))
    }

    /// Waits until a process that `exec_command` left running ends, or has had unread output for `linger`.
    pub async fn watch_terminal(&self, id: u32, linger: Duration, deadline: Instant) -> Result<TerminalState> {
        let (node, session) = (&self.ops.node, self.live()?);
        self.visit().end();
        node.cluster.orchestrator()?.registry.watch_terminal(session, id, linger, node.sleep_until(deadline)).await
    }

    /// Kills a process that `exec_command` left running, with its descendants. It needs no database.
    pub async fn kill_terminal(&self, id: u32) -> Result<()> {
        self.perform(Intervene, async move |ops, session| {
            ops.node.cluster.orchestrator()?.registry.kill_terminal(&session, id).await
        })
        .await
    }
}
