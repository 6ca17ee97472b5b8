//! Starts a command in a session's cell.

use std::{
    fs::File,
    os::{fd::OwnedFd, unix::fs::FileExt},
    sync::{Arc, Weak},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tollgate_files::Recover;
use tollgate_model::{CommandAction, Error, Result};
use tollgate_patch::{COMMAND_JOURNAL, JOURNAL_LOG};
use tollgate_sandbox::{Child, Command, Exit, Io, View};

use super::{LiveSession, Origin, Workspace, jobs};

/// The length at which Linux refuses an argument.
const ARGUMENT_LIMIT: usize = 128 << 10;

/// A command that has been started. If this is dropped before it exits, its whole tree is killed.
pub struct SpawnedCommand {
    pub child: Child,
    pub origin: Arc<Origin>,
    /// The view that it runs in. A widened one ends with its last holder.
    pub view: Arc<View>,
    workspace: Weak<Workspace>,
    leaves_processes: bool,
    running: Option<TaskTrackerToken>,
    pub(crate) in_normal_view: bool,
    /// Whether it has wider rights, so that what it leaves in the background ends with it.
    pub is_widened: bool,
}

impl SpawnedCommand {
    /// Waits for the command to exit. Cancel-safe.
    pub async fn wait(&mut self) -> Result<Exit> {
        let exit = self.child.wait().await?;
        self.running = None;
        self.leaves_processes = exit.processes_remain;
        Ok(exit)
    }

    /// Finishes or undoes an `apply_patch` within the command, if a signal cut one short.
    pub async fn recover_patch_after(&self, exit: &Exit) {
        if self.in_normal_view
            && exit.found
            && let Some(workspace) = self.workspace.upgrade()
        {
            workspace.recover_command_patch(&self.view).await;
        }
    }
}

impl Drop for SpawnedCommand {
    fn drop(&mut self) {
        if let Some(workspace) = self.workspace.upgrade() {
            workspace.forget_origin(self.origin.tag, self.leaves_processes);
        }
    }
}

impl Workspace {
    /// Recovers the journal of the `apply_patch` program. Commands can write it, so `view` must be no wider than theirs.
    pub(super) async fn recover_command_patch(&self, view: &View) {
        let journal = self.paths.home.join(COMMAND_JOURNAL);
        if let Err(error) = jobs::run(view, Recover { journal }, Vec::new()).await {
            tracing::debug!(session = %self.id, %error, "cannot recover the apply_patch command's journal");
        }
    }
}

impl LiveSession {
    /// Starts an action's command in `view`, with the session's variables. It gets `extra` as its descriptors from 3 on.
    pub async fn spawn(
        &self,
        view: Arc<View>,
        origin: &Arc<Origin>,
        action: &CommandAction,
        io: Io,
        extra: Vec<OwnedFd>,
    ) -> Result<SpawnedCommand> {
        let inherited = self.workspace.env_in(view.kind());
        let inherited = inherited.iter().filter(|(name, _)| !action.env.contains_key(*name));
        let env = inherited.chain(&action.env).map(|(name, value)| (name.clone(), value.clone())).collect();
        let look_for = Some(self.workspace.paths.home.join(COMMAND_JOURNAL).join(JOURNAL_LOG));
        let (argv, cwd) = (action.command.clone(), action.cwd.clone());
        action.command_line.clone_into(&mut origin.command_line.lock());
        let command = fitted(Command { argv, cwd, env, io, extra, tag: origin.tag, look_for })?;
        // The origin is known before the spawn, since the process may connect at once.
        self.workspace.remember_origin(origin);
        let running = Some(origin.running.token());
        let child = view.spawn(command).await.inspect_err(|_| self.workspace.forget_origin(origin.tag, false))?;
        let workspace = Arc::downgrade(&self.workspace);
        Ok(SpawnedCommand {
            child,
            origin: origin.clone(),
            view,
            workspace,
            leaves_processes: false,
            running,
            in_normal_view: false,
            is_widened: false,
        })
    }
}

/// A nameless file that a command can read from its start.
pub fn memory_file(content: &[u8]) -> Result<File> {
    let file = File::from(memfd_create("tollgate", MFdFlags::MFD_CLOEXEC).map_err(Error::internal)?);
    file.write_all_at(content, 0).map_err(Error::internal)?;
    Ok(file)
}

/// Hands a shell a script that is too long for an argument on a descriptor.
fn fitted(mut command: Command) -> Result<Command> {
    if let [shell, flag, script, ..] = &mut command.argv[..]
        && script.len() >= ARGUMENT_LIMIT
        && matches!(shell.rsplit('/').next(), Some("bash" | "sh" | "dash" | "zsh"))
        && matches!(flag.as_str(), "-c" | "-lc")
    {
        let number = 3 + command.extra.len();
        command.extra.push(memory_file(script.as_bytes())?.into());
        *script = format!(r#"eval "$(cat <&{number})" {number}<&-"#);
    }
    Ok(command)
}
