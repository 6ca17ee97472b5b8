//! Starts a command in a session's cell, and remembers which call each process came from.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use tollgate_sandbox::{Child, Command, Exit, Io, View};

use super::{LiveCall, LiveSession, Workspace};
use crate::model::{CallId, CommandAction, Confinement, Result, SessionId};

const MOST_DENIALS: usize = 32;

/// The call behind a process. It lasts as long as the process, which may be longer than the call.
pub struct Origin {
    pub tag: u64,
    pub session_id: SessionId,
    pub call_id: CallId,
    pub submitted_by: String,
    pub command_line: Mutex<String>,
    call: Weak<LiveCall>,
    denials: Mutex<Vec<(Value, String)>>,
}

impl Origin {
    pub fn new(tag: u64, session_id: SessionId, call_id: CallId, submitted_by: String, call: Weak<LiveCall>) -> Self {
        Self { tag, session_id, call_id, submitted_by, command_line: Mutex::default(), call, denials: Mutex::default() }
    }

    /// The call, unless it has ended.
    pub fn call(&self) -> Option<Arc<LiveCall>> {
        self.call.upgrade().filter(|call| !call.is_final())
    }

    /// Notes something that was blocked: `fact` goes into `result.denials`, and `text` to the model.
    pub fn deny(&self, fact: Value, text: String) {
        let mut denials = self.denials.lock();
        if denials.len() < MOST_DENIALS && denials.iter().all(|(known, _)| *known != fact) {
            denials.push((fact, text));
        }
    }

    pub fn take_denials(&self) -> Vec<(Value, String)> {
        std::mem::take(&mut self.denials.lock())
    }
}

/// Dropped before it exits, its whole tree is killed.
pub struct Process {
    pub child: Child,
    pub origin: Arc<Origin>,
    /// A widened view dies with its last holder.
    pub view: Arc<View>,
    workspace: Weak<Workspace>,
    leaves_processes: bool,
}

impl Process {
    /// Cancel-safe.
    pub async fn wait(&mut self) -> Result<Exit> {
        let exit = self.child.wait().await?;
        self.leaves_processes = exit.processes_remain;
        Ok(exit)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(workspace) = self.workspace.upgrade() {
            workspace.forget_origin(self.origin.tag, self.leaves_processes);
        }
    }
}

impl LiveSession {
    pub async fn spawn(
        &self,
        origin: &Arc<Origin>,
        action: &CommandAction,
        confinement: &Confinement,
        io: Io,
        extra: Vec<OwnedFd>,
    ) -> Result<Process> {
        self.spawn_in(self.view(confinement).await?, origin, action, io, extra).await
    }

    pub async fn spawn_in(
        &self,
        view: Arc<View>,
        origin: &Arc<Origin>,
        action: &CommandAction,
        io: Io,
        extra: Vec<OwnedFd>,
    ) -> Result<Process> {
        let inherited = self.workspace.env.iter().filter(|(name, _)| !action.env.contains_key(*name));
        let env = inherited.chain(&action.env).map(|(name, value)| (name.clone(), value.clone())).collect();
        let command =
            Command { argv: action.command.clone(), cwd: action.cwd.clone(), env, io, extra, tag: origin.tag };
        action.command_line.clone_into(&mut origin.command_line.lock());
        // Before the spawn, since the process may connect at once.
        self.workspace.remember_origin(origin);
        let child = view.spawn(command).await.inspect_err(|_| self.workspace.forget_origin(origin.tag, false))?;
        let workspace = Arc::downgrade(&self.workspace);
        Ok(Process { child, origin: origin.clone(), view, workspace, leaves_processes: false })
    }
}
