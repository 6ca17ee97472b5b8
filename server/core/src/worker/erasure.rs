//! A worker's part in erasure and retention: the files on its disk.

use std::{
    fs, io,
    path::Path,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep_until};
use tollgate_model::{Error, Result, SessionId};

use super::{Worker, spool::SHELL_STATE};

/// How long the calls of a session that is being erased get to store their ends.
const CALLS_END_WITHIN: Duration = Duration::from_secs(5);

/// The folders of the data directory in which the name of whatever belongs to a session begins with its id.
const SESSION_FOLDERS: [&str; 5] = ["sessions", "output", "starts", "unsettled", "catalogs"];

impl Worker {
    /// Deletes a session, and waits until its calls have ended, so that the log has their ends and none writes a file later.
    pub async fn delete_and_let_calls_end(&self, id: SessionId, by: &str) -> Result<()> {
        let family = self.live(id).map(|session| session.family()).unwrap_or_default();
        self.delete(id, by).await?;
        let deadline = Instant::now() + CALLS_END_WITHIN;
        for member in family {
            for call in member.calls() {
                let _ = call.wait_for_end(sleep_until(deadline)).await;
            }
            member.spool.flush().await;
        }
        Ok(())
    }

    /// Removes all that this node has of deleted sessions, and makes sure that it is gone.
    pub async fn remove_every_file(&self, sessions: &[SessionId]) -> Result<()> {
        for &id in sessions.iter().rev() {
            self.discard(id).await;
        }
        let _no_backup = self.hold_off_backups()?;
        self.collect_layers().await?;
        self.collect_objects().await?;
        // Such as the files of an MCP server that is no longer configured.
        for name in self.names_of(sessions, &["sessions"]).await? {
            self.sandbox.remove_state(&name).await?;
        }
        match self.names_of(sessions, &SESSION_FOLDERS).await?.first() {
            Some(name) => Err(Error::Internal(format!("{name} cannot be removed from the worker's data directory"))),
            None => Ok(()),
        }
    }

    /// The names in these folders of the data directory that belong to one of the sessions.
    async fn names_of(&self, sessions: &[SessionId], folders: &[&str]) -> Result<Vec<String>> {
        let ids: Vec<String> = sessions.iter().map(SessionId::to_string).collect();
        let folders: Vec<_> = folders.iter().map(|folder| self.data_dir.join(folder)).collect();
        let list = move || {
            let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            names.filter(|name| ids.iter().any(|id| name.starts_with(id))).collect()
        };
        tokio::task::spawn_blocking(list).await.map_err(Error::internal)
    }

    /// Removes the spooled output that is older than `age`, of sessions that are still in use.
    pub async fn remove_old_output(&self, age: Duration) -> Result<()> {
        let (output, cutoff) = (self.data_dir.join("output"), SystemTime::now() - age);
        let remove = move || {
            for spool in fs::read_dir(output).into_iter().flatten().flatten() {
                // The session may be deleted meanwhile, and what stays is found by the next sweep.
                let _ = remove_older(&spool.path(), cutoff);
            }
        };
        tokio::task::spawn_blocking(remove).await.map_err(Error::internal)
    }
}

fn remove_older(spool: &Path, cutoff: SystemTime) -> io::Result<()> {
    for file in fs::read_dir(spool)? {
        let file = file?;
        if file.path().file_stem().is_some_and(|name| name != SHELL_STATE) && file.metadata()?.modified()? < cutoff {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
