//! What a handler may use of its call's session, and what the built-in tools keep between calls.

use std::{os::fd::OwnedFd, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tokio_util::sync::CancellationToken;
use tollgate_files::Located;
use tollgate_model::{CallId, CommandAction, Confinement, Environment, Result, Rights, SessionId, config::Config};
use tollgate_sandbox::{CellPaths, Io, View};
use tollgate_store::retry_while_unavailable;
use tollgate_tools::{Outcome, ToolOutput, ToolRegistryPlan, build_tool_registry_plan};

use super::{
    agents::Family,
    bash::ShellSnapshot,
    extensions::{Catalog, ExternalState},
    terminal::Terminals,
};
use crate::{
    code_mode::Scripts,
    worker::{LiveCall, LiveSession, Origin, PolicySnapshot, Progress, SessionPolicy, SpawnedCommand, Spool},
};

/// What the tools keep for one session, until it is suspended or deleted. Nothing here may keep the session in use.
pub(super) struct ToolState {
    built_in_plan: Mutex<Arc<ToolRegistryPlan>>,
    /// The latest whole plan, and the generation of `external` that it was built in.
    pub latest_plan: Mutex<Option<(u64, Arc<ToolRegistryPlan>)>>,
    /// The dynamic tools and MCP servers, which a session shares with its sub-agents.
    pub external: Arc<ExternalState>,
    pub terminals: Terminals,
    pub scripts: Scripts,
    pub shell: Mutex<Option<ShellSnapshot>>,
}

impl ToolState {
    pub fn new(session: &LiveSession, external: Arc<ExternalState>) -> Self {
        Self {
            built_in_plan: build_tool_registry_plan(&session.settings().tools, &Default::default()).into(),
            latest_plan: Mutex::default(),
            external,
            terminals: Terminals::default(),
            scripts: Scripts::default(),
            shell: Mutex::default(),
        }
    }

    /// The plan without the external tools, which is all that a call of most built-in tools needs.
    pub fn built_in_plan(&self, session: &LiveSession) -> Arc<ToolRegistryPlan> {
        let (settings, mut plan) = (session.settings(), self.built_in_plan.lock());
        if *plan.settings() != settings.tools {
            *plan = build_tool_registry_plan(&settings.tools, &Default::default());
        }
        plan.clone()
    }
}

/// A call's session as its handler sees it, with the place where this attempt's commands run.
#[derive(Clone)]
pub struct SessionContext {
    live: Arc<LiveSession>,
    pub(super) tools: Arc<ToolState>,
    config: Arc<Config>,
    /// In a rehearsal, the view of its throwaway cell.
    rehearsal: Option<Arc<View>>,
}

impl SessionContext {
    pub(super) async fn save_shell_state(&self, state: Vec<u8>) -> Result<()> {
        self.live.save_shell_state(state).await
    }

    pub(super) fn new(live: Arc<LiveSession>, tools: Arc<ToolState>) -> Self {
        Self { config: live.worker.config.get(), live, tools, rehearsal: None }
    }

    pub(crate) fn rehearse_in(&mut self, view: Arc<View>) {
        self.rehearsal = Some(view);
    }

    pub fn id(&self) -> SessionId {
        self.live.id
    }

    /// The configuration that the call was prepared under.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The workspace, `HOME` and `/tmp`, as commands see them.
    pub fn paths(&self) -> &CellPaths {
        &self.live.workspace.paths
    }

    /// Whether this attempt is a rehearsal, which must keep nothing for later calls.
    pub fn is_rehearsal(&self) -> bool {
        self.rehearsal.is_some()
    }

    pub async fn policy(&self) -> Result<Arc<SessionPolicy>> {
        retry_while_unavailable(|| self.live.policy()).await
    }

    pub(super) async fn policy_snapshot(&self) -> Result<PolicySnapshot> {
        self.live.policy_snapshot().await
    }

    /// What `require_escalated` asks for.
    pub(super) async fn widest_rights(&self) -> Result<Rights> {
        Ok(self.live.widest_rights(&*self.policy().await?))
    }

    pub(super) fn grantable_roots(&self) -> Vec<PathBuf> {
        self.live.workspace.grantable_roots()
    }

    /// Where paths really lead, and how much of each exists.
    pub(super) async fn locate(&self, paths: Vec<PathBuf>) -> Result<Vec<Option<Located>>> {
        self.live.locate(paths).await
    }

    /// The variables that every command starts with.
    pub(super) fn environment(&self) -> Arc<Environment> {
        self.live.workspace.env()
    }

    /// The sandbox's own variables, without the session's.
    pub(super) fn base_environment(&self) -> Environment {
        self.live.worker.sandbox.environment(&self.live.workspace.spec())
    }

    pub(super) fn spool(&self) -> &Arc<Spool> {
        &self.live.spool
    }

    /// A token that is cancelled when the session is deleted or suspended.
    pub(super) fn ended(&self) -> CancellationToken {
        self.live.ended.child_token()
    }

    /// A token that is cancelled when the agent is told to stop, for work that outlives its call.
    pub(super) fn until_interrupted(&self) -> CancellationToken {
        self.live.until_interrupted()
    }

    /// Records the `end` of a process that `call` leaves running, once both have ended. It keeps no session in use.
    pub(super) fn record_end_of(&self, call: &LiveCall, end: impl Future<Output = Option<Outcome>> + Send + 'static) {
        let (store, session, id) = (self.live.worker.store.clone(), self.id(), call.id);
        let mut progress = call.progress.subscribe();
        tokio::spawn(async move {
            drop(progress.wait_for(Progress::has_ended).await);
            drop(progress);
            let Some(outcome) = end.await else { return };
            if let Err(error) = retry_while_unavailable(|| store.end_process(session, id, outcome)).await {
                tracing::debug!(%error, %session, "cannot record the end of a process");
            }
        });
    }

    /// Waits for the backend to post the result of a call.
    pub(super) async fn client_result(&self, call: CallId) -> Result<ToolOutput> {
        let mut posted = self.live.client_results.watch();
        loop {
            if let Some(output) =
                retry_while_unavailable(|| self.live.worker.store.call_result(self.id(), call)).await?
            {
                return Ok(output);
            }
            let _ = posted.changed().await;
        }
    }

    pub(super) async fn family(&self) -> Result<Family<'_>> {
        Family::of(&self.live).await
    }

    pub(super) async fn catalog(&self) -> Result<Catalog<'_>> {
        Catalog::new(&self.live, self.tools.clone()).await
    }

    /// Waits for the workspace's other edits, and lets checkpoints keep what is about to be overwritten.
    /// Returns `None` if the call is cancelled first.
    pub(super) async fn begin_edit(&self, paths: &[PathBuf], cancel: &CancellationToken) -> Option<MutexGuard<'_, ()>> {
        let alone = cancel.run_until_cancelled(self.live.workspace.edits.lock()).await?;
        crate::effects::before_patch(&self.live, paths).await;
        Some(alone)
    }

    /// The view in which this attempt acts with the rights of `confinement`.
    pub async fn view(&self, confinement: &Confinement) -> Result<Arc<View>> {
        match &self.rehearsal {
            Some(view) => Ok(view.clone()),
            None => self.live.view(confinement).await,
        }
    }

    /// Starts a command in the sandbox. It gets `extra` as its descriptors from 3 on.
    pub async fn spawn(
        &self,
        origin: &Arc<Origin>,
        action: &CommandAction,
        confinement: &Confinement,
        io: Io,
        extra: Vec<OwnedFd>,
    ) -> Result<SpawnedCommand> {
        *origin.started_with.lock() = Some((self.policy().await?, confinement.clone()));
        let mut process = self.live.spawn(self.view(confinement).await?, origin, action, io, extra).await?;
        process.in_normal_view = *confinement == Confinement::Normal;
        process.is_widened = matches!(confinement, Confinement::Widened(_));
        Ok(process)
    }
}
