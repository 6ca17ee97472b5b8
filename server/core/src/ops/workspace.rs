//! Operations on what a session holds: its files, its processes, their output and its secrets.

use std::time::Duration;

use serde_json::Value;
use tollgate_files::{Browsed, ListFolder, Pack, ReadFile, Unpacked, Written};
use tollgate_model::{
    Error, NewEvent, OutputStream,
    Permission::{Intervene, Submit},
    Result, ToolCallId, TurnId,
    effect::UndoResult,
    events::ProcessKilled,
};
use tollgate_store::retry_while_unavailable;
use tollgate_workspace::Force;

use super::{Ops, SessionOps};
use crate::{
    effects::{self, UndoRefused},
    worker::{Download, FoundCall, Slice, TransferLog, Upload, jobs},
};

/// How long a request that has killed a process waits for that to be logged.
const LOG_TIMEOUT: Duration = Duration::from_secs(1);

impl SessionOps {
    /// Lists `limit` entries of a folder of the workspace, after the first `skip`.
    pub async fn list_folder(&self, path: String, skip: usize, limit: usize) -> Result<Browsed> {
        let session = self.live()?;
        session.cloned().await?;
        let job = ListFolder { workspace: session.workspace.paths.workspace.clone(), path, skip, limit };
        jobs::run(&*session.workspace.service_view().await?, job, Vec::new()).await
    }

    /// Streams a file or, with no path, the workspace as a tar archive. The log records who took what.
    pub async fn download(&self, path: Option<String>) -> Result<Download> {
        let session = self.live()?;
        session.cloned().await?;
        let workspace = session.workspace.paths.workspace.clone();
        let download = match path.clone() {
            Some(path) => session.download(ReadFile { workspace, path }).await?,
            None => session.download(Pack { workspace }).await?,
        };
        Ok(self.stay_for(TransferLog::new(session, &self.ops.caller, path).follow(download)))
    }

    /// Writes a file, whole or not at all. If the request is dropped, its body ends early and nothing is written.
    pub async fn write_file(&self, path: String, body: Upload) -> Result<Written> {
        self.perform(Submit, async move |ops, session| {
            session.cloned().await?;
            let _changing = effects::before_upload(&session).await?;
            session.write_file(path, body, &ops.caller).await
        })
        .await
    }

    /// Unpacks an archive over the workspace, whole or not at all.
    pub async fn unpack(&self, body: Upload) -> Result<Unpacked> {
        self.perform(Submit, async move |ops, session| {
            session.cloned().await?;
            let _changing = effects::before_upload(&session).await?;
            session.unpack(body, &ops.caller).await
        })
        .await
    }

    /// Takes back what a turn changed.
    pub async fn undo(&self, turn: &TurnId, force: Force) -> Result<Result<UndoResult, UndoRefused>> {
        if let Some(before) = self.snapshot_before(turn).await? {
            if let Some(refused) = effects::check_undo_of_restore(&self.authorize(Intervene)?, turn, &force).await? {
                return Ok(Err(refused));
            }
            let turn_id = self.restore(before.to_string()).await?.turn_id;
            return effects::changes_of_restore(self.live()?, turn_id).await.map(Ok);
        }
        effects::undo(&self.authorize(Intervene)?, turn, force, &self.ops.caller.name).await
    }

    /// Kills a process and its descendants. It needs no database, and is logged once that answers.
    pub async fn kill_process(&self, pid: i32) -> Result<()> {
        self.perform(Intervene, async move |Ops { node, caller }, session| {
            let found = session.processes().await?.into_iter().find(|process| process.pid == pid);
            session.kill(pid).await?;
            let (id, command) = (session.id, found.map(|process| process.command).unwrap_or_default());
            let killed = [NewEvent::new(&ProcessKilled { pid, command: &command, by: &caller.name })];
            let logged = tokio::spawn(async move { retry_while_unavailable(|| node.store.append(id, &killed)).await });
            drop(tokio::time::timeout(LOG_TIMEOUT, logged).await);
            Ok(())
        })
        .await
    }

    /// Gives a new value to a secret that was supplied with the session.
    pub async fn renew_secret(&self, name: String, value: String) -> Result<()> {
        self.perform(Submit, async move |_, session| session.worker.network.renew_secret(&session, &name, value).await)
            .await
    }

    /// Reads up to `limit` bytes of what a call printed, from the spool or, if it was short, from the call itself.
    pub async fn read_output(&self, name: &ToolCallId, which: OutputStream, offset: u64, limit: u64) -> Result<Slice> {
        let session = self.live()?;
        let call = session.call_named(name).await?;
        // Read before the spool is looked for, since output moves from here to there as it grows.
        let mut whole = match &call {
            FoundCall::Live(call) => call.output.unspooled(which),
            FoundCall::Stored(_) => Vec::new(),
        };
        if let Some(slice) = session.spool.read(call.id(), which, offset, limit).await.map_err(Error::internal)? {
            return Ok(slice);
        }
        if let FoundCall::Stored(call) = call {
            let result: Value = call.result.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
            if result.get(format!("{which}_omitted_bytes")).is_some() {
                let why = "only the ends of this output are kept: the rest has made way for newer output \
                    (limits.session_output_bytes), or a post hook was not shown it";
                return Err(Error::NotFound(why.into()));
            }
            whole = result[which.as_str()].as_str().unwrap_or_default().into();
        }
        let bytes = whole.iter().copied().skip(offset as usize).take(limit as usize).collect();
        Ok(Slice { bytes, kept: whole.len() as u64 })
    }
}
