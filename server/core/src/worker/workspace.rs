//! A workspace and its cell, which a session shares with its sub-agents. The cell and its views are made on demand.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::task::TaskTracker;
use tollgate_files::Recover;
use tollgate_model::{Error, Result, Rights, Session, SessionId, TeamName};
use tollgate_sandbox::{
    Access, Cell, CellPaths, CellSpec, FileSystemPolicy, Preset, View, ViewCloser, ViewKind, ViewSpec, limits::Shares,
};

use super::{
    Origin, Tracker, Worker, jobs, network, setup::Setups, sizes::WorkspaceCharge, system::WorkspaceImage,
    volume::Volume,
};
use crate::quota::Account;

/// How many calls that left processes behind are still named in questions and lists.
const MOST_LINGERING: usize = 1024;

/// How long a recovery may take. A command can stall one, and it holds the lock that stopping the cell needs.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);

/// The kinds of view that have a journal of their own.
const JOURNALLED_VIEWS: [ViewKind; 3] = [ViewKind::Service, ViewKind::Normal, ViewKind::Widened];

/// How many rehearsals a workspace runs at once. Each one's cell has the session's limits to itself.
const MOST_REHEARSALS: usize = 4;

/// The files and the cell that a session shares with its sub-agents.
pub struct Workspace {
    pub worker: Arc<Worker>,
    /// The session that owns it.
    pub id: SessionId,
    pub team: TeamName,
    pub paths: CellPaths,
    pub volume: Arc<Volume>,
    /// Held while a patch is applied, so that the workspace takes one at a time.
    pub edits: tokio::sync::Mutex<()>,
    pub(crate) tracker: Arc<Tracker>,
    /// One permit for each rehearsal that may run.
    pub rehearsal_permits: Semaphore,
    /// Counts its open connections through the gate.
    pub(super) connections: TaskTracker,
    pub(super) charge: Arc<WorkspaceCharge>,
    /// What its cells count towards.
    pub(super) shares: Shares,
    pub(super) keyring: network::Keyring,
    /// What waits at the gate.
    pub(super) holdings: tollgate_gate::Holdings,
    /// The calls that its MCP servers are working on, oldest first.
    pub(super) server_calls: Mutex<Vec<Arc<Origin>>>,
    pub(super) setups: Mutex<Setups>,
    pub(super) image: Option<WorkspaceImage>,
    state: tokio::sync::Mutex<State>,
    origins: Mutex<Origins>,
    this: Weak<Self>,
}

#[derive(Default)]
struct State {
    cell: Option<Cell>,
    unsandboxed: Option<Cell>,
    views: Vec<(ViewSpec, Arc<View>)>,
    /// Views with granted rights, replaced ones too: their processes must end with the grant.
    granted: Vec<(SessionId, Rights, ViewCloser)>,
    /// Whether a transaction may have been cut short since the journals were last read.
    unrecovered: bool,
    /// The same for the journal of the `apply_patch` program, which only a command's own view may act on.
    command_patch_unrecovered: bool,
    deleted: bool,
}

impl State {
    /// The cells that are running.
    fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.cell.iter().chain(&self.unsandboxed).filter(|cell| cell.is_alive())
    }

    /// Whether a cell has a process, or cannot say.
    async fn has_processes(&self) -> bool {
        for cell in self.cells().cloned().collect::<Vec<_>>() {
            if !cell.processes().await.is_ok_and(|processes| processes.is_empty()) {
                return true;
            }
        }
        false
    }
}

#[derive(Default)]
struct Origins {
    by_tag: HashMap<u64, Arc<Origin>>,
    lingering: VecDeque<u64>,
}

impl Worker {
    /// The real path of a host folder that may be attached. Its disk may be slow, so other tasks leave this thread.
    pub(super) fn attachable(&self, team: &TeamName, folder: &Path) -> Result<PathBuf> {
        tokio::task::block_in_place(|| self.config.get().attachable(team, folder))
    }

    /// Finishes or undoes whatever patch, upload or undo a kill cut short in views of this kind.
    async fn recover(&self, spec: &CellSpec, cell: &Cell, kind: ViewKind) -> Result<()> {
        // The grant that it ran under may be gone. No command can write a journal, so it may be trusted with every root.
        let narrow = self.sandbox.policy(spec, Preset::WorkspaceWrite);
        let wide = spec.grantable_roots.iter().fold(narrow.clone(), |policy, root| policy.with(root, Access::Write));
        let policy = if self.sandbox.check(spec, &wide).is_ok() { wide } else { narrow };
        let view = cell.view(ViewSpec { kind, policy });
        let job = jobs::try_run(&view, Recover { journal: self.sandbox.paths(spec).journal(kind) }, Vec::new());
        let late = |_| Error::Unavailable("an interrupted change is still being recovered; try again".into());
        if let Err(error) = timeout(RECOVERY_TIMEOUT, job).await.map_err(late)?? {
            // The next patch tries again, and is refused if that fails. The files must stay within reach meanwhile.
            tracing::warn!(session = %spec.name, %error, "cannot recover an interrupted change");
        }
        Ok(())
    }

    /// Recovers a deleted session's attached folder, which outlives the journals, if it was being changed.
    pub(super) async fn recover_attached_folder(&self, id: SessionId) -> Result<()> {
        // A deletion can be noticed twice at once, and neither may remove the journals while the other reads them.
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let note = self.unsettled_note(id);
        if tokio::fs::symlink_metadata(&note).await.is_err() {
            return Ok(());
        }
        let _turn = ONE_AT_A_TIME.lock().await;
        let Ok(folder) = tokio::fs::read_link(&note).await else { return Ok(()) };
        let team = self.store.team_of_session(id).await?;
        let spec = CellSpec {
            workspace: tollgate_sandbox::Workspace::Attached(self.attachable(&team, &folder)?),
            grantable_roots: self.config.get().given(&team).grantable_roots.to_vec(),
            ..CellSpec::new(id.to_string())
        };
        let cell = self.sandbox.open_cell(spec.clone()).await?;
        let mut recovered = Ok(());
        for kind in JOURNALLED_VIEWS {
            recovered = recovered.and(self.recover(&spec, &cell, kind).await);
        }
        cell.close().await;
        let _ = tokio::fs::remove_file(note).await;
        recovered
    }
}

impl Workspace {
    /// Prepares a workspace, and starts no cell yet. `used` is false only if no cell has ever had it.
    pub(super) fn new(worker: Arc<Worker>, session: &Session, used: bool) -> Result<Arc<Self>> {
        let (setups, account) = (Setups::new(&worker, session)?, Account::of_session(session));
        let (volume, charge) = (worker.volume_of(session)?, worker.sizes.of(session.id, &account));
        Ok(Arc::new_cyclic(|this| Self {
            id: session.id,
            team: session.team.clone(),
            paths: worker.sandbox.paths(&setups.current.spec),
            edits: tokio::sync::Mutex::new(()),
            tracker: Arc::new(Tracker::new(&worker, session)),
            rehearsal_permits: Semaphore::new(MOST_REHEARSALS),
            connections: TaskTracker::new(),
            shares: Shares { group: Some(worker.groups.of(&account)), disk: Some(charge.clone()) },
            charge,
            volume,
            keyring: network::Keyring::default(),
            holdings: tollgate_gate::Holdings::default(),
            server_calls: Mutex::default(),
            setups: Mutex::new(setups),
            image: WorkspaceImage::of(&session.settings),
            state: State { unrecovered: used, ..State::default() }.into(),
            origins: Mutex::default(),
            this: this.clone(),
            worker,
        }))
    }

    /// Changes what cells are built from. With none running, the next setup is taken up at once.
    pub(super) async fn change_setups(&self, change: impl FnOnce(&mut Setups)) {
        let state = self.state.lock().await;
        let limits = {
            let mut setups = self.setups.lock();
            change(&mut setups);
            if state.cells().next().is_none() {
                setups.advance();
            }
            setups.current.spec.limits
        };
        for cell in state.cells() {
            if let Err(error) = cell.lower_limits(limits).await {
                tracing::warn!(session = %self.id, %error, "cannot lower the limits of a running cell");
            }
        }
    }

    /// Gives up a cell that has an outdated setup, if it has no process and `is_unused` holds. `renewed` is called
    /// before anything can use the new setup.
    pub(super) async fn renew(&self, is_unused: impl FnOnce() -> bool, renewed: impl FnOnce()) {
        // Whatever begins to use the workspace after the checks waits for this lock.
        let state = &mut *self.state.lock().await;
        if !is_unused() {
            return;
        }
        if state.has_processes().await {
            return;
        }
        self.close_cells(state).await;
        self.setups.lock().advance();
        renewed();
    }

    /// Gives up the cell and runs `work`, unless anything is using that. Returns whether it did.
    pub(super) async fn if_idle(&self, work: impl Future<Output = tollgate_sandbox::Result<()>>) -> Result<bool> {
        let state = &mut *self.state.lock().await;
        if !self.volume.lent_views.is_empty() || state.has_processes().await {
            return Ok(false);
        }
        // Nothing in it can write any more, so it ends in its own time.
        for cell in state.cell.take().into_iter().chain(state.unsandboxed.take()) {
            tokio::spawn(async move { cell.close().await });
        }
        (state.views, state.granted) = Default::default();
        work.await?;
        Ok(true)
    }

    /// Kills every process, and starts no cell until `work` has ended.
    pub(super) async fn while_stopped(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let state = &mut *self.state.lock().await;
        self.close_cells(state).await;
        work.await
    }

    /// A handle to a view, whose holder counts as using the cell.
    fn lend(&self, view: &View) -> Arc<View> {
        Arc::new(view.holding(self.volume.lent_views.token()))
    }

    /// Brings one more host folder into later cells.
    pub(super) async fn attach(&self, folder: &Path) {
        self.setups.lock().current.spec.attached.push(folder.to_owned());
        self.stop().await;
    }

    /// The cells that are running.
    pub(super) async fn cells(&self) -> Vec<Cell> {
        self.state.lock().await.cells().cloned().collect()
    }

    /// Starts the cell ahead of the first call, which reports any failure.
    pub(super) async fn warm(&self) {
        if self.provide_image().await.is_ok() {
            let _ = self.open(&mut *self.state.lock().await).await;
        }
    }

    async fn open(&self, state: &mut State) -> Result<Cell> {
        if self.volume.moved.is_cancelled() {
            return Err(self.volume.found_moved());
        }
        if state.deleted {
            return Err(Error::no_such("session", self.id));
        }
        self.check_allowed()?;
        if let Some(cell) = state.cell.clone().filter(Cell::is_alive) {
            return Ok(cell);
        }
        if let Some(old) = state.cell.take() {
            old.close().await;
            (state.views, state.granted, state.unrecovered) = (Vec::new(), Vec::new(), true);
        }
        self.flatten_unless_overlaid().await?;
        let cell = self.worker.sandbox.open_cell(self.spec()).await?;
        network::serve(self.this.clone(), &cell);
        if state.unrecovered {
            for kind in JOURNALLED_VIEWS {
                self.recover(&cell, kind).await?;
            }
            (state.unrecovered, state.command_patch_unrecovered) = (false, true);
        }
        Ok(state.cell.insert(cell).clone())
    }

    async fn recover(&self, cell: &Cell, kind: ViewKind) -> Result<()> {
        self.worker.recover(&self.spec(), cell, kind).await
    }

    /// A view that calls share. `granted` names the session and the grants' part of `policy`.
    pub(super) async fn shared_view(
        &self,
        kind: ViewKind,
        policy: &FileSystemPolicy,
        granted: Option<(SessionId, &Rights)>,
    ) -> Result<Arc<View>> {
        self.provide_image().await?;
        let state = &mut *self.state.lock().await;
        let cell = self.open(state).await?;
        if let Some(at) = state.views.iter().position(|(spec, _)| spec.kind == kind && spec.policy == *policy) {
            if state.views[at].1.is_current() {
                return Ok(self.lend(&state.views[at].1));
            }
            state.views.remove(at);
            // It may have died in the middle of a patch.
            if kind == ViewKind::Normal {
                state.command_patch_unrecovered = true;
                self.recover(&cell, kind).await?;
            }
        }
        // Sub-agents may each have a policy; beyond that many, a view is for a policy that has been replaced.
        if state.views.len() > 2 * (self.worker.config.get().limits.agents_per_session + 2) {
            state.views.remove(0);
        }
        let spec = ViewSpec { kind, policy: policy.clone() };
        let view = Arc::new(cell.view(spec.clone()));
        state.views.push((spec, view.clone()));
        if let Some((session, rights)) = granted.filter(|(_, rights)| !rights.is_empty()) {
            state.granted.retain(|(_, _, view)| !view.is_finished());
            state.granted.push((session, rights.clone(), view.closer()));
        }
        let writes_home = policy.access(&self.paths.home) == Access::Write;
        if kind == ViewKind::Normal && writes_home && std::mem::take(&mut state.command_patch_unrecovered) {
            let _ = timeout(RECOVERY_TIMEOUT, self.recover_command_patch(&view)).await;
        }
        Ok(self.lend(&view))
    }

    /// The view for uploads, clones and checkpoints. No command of an agent's runs in it.
    pub async fn service_view(&self) -> Result<Arc<View>> {
        self.shared_view(ViewKind::Service, &self.preset(Preset::WorkspaceWrite), None).await
    }

    /// A view for one call, which dies with its last holder.
    pub(super) async fn widened_view(&self, policy: FileSystemPolicy, unsandboxed: bool) -> Result<Arc<View>> {
        self.provide_image().await?;
        let state = &mut *self.state.lock().await;
        // A cell from before a reload may still have layers, which the next one copies.
        if unsandboxed
            && state.cell.is_some()
            && !self.worker.sandbox.stack(&self.id.to_string()).await?.layers.is_empty()
        {
            if !self.volume.lent_views.is_empty() || state.has_processes().await {
                let why = "this fork must be copied before a command runs outside the sandbox; end its processes first";
                return Err(Error::Conflict(why.into()));
            }
            self.close_cells(state).await;
        }
        let mut cell = self.open(state).await?;
        if unsandboxed {
            cell = match state.unsandboxed.clone().filter(Cell::is_alive) {
                Some(cell) => cell,
                None => state.unsandboxed.insert(self.worker.sandbox.open_unsandboxed(self.spec()).await?).clone(),
            };
        }
        Ok(self.lend(&cell.view(ViewSpec { kind: ViewKind::Widened, policy })))
    }

    /// Kills whatever runs with rights that `session` no longer has.
    pub(super) async fn end_rights_beyond(&self, session: SessionId, current: &Rights) {
        let state = &mut *self.state.lock().await;
        let ended = state.granted.extract_if(.., |(owner, rights, _)| *owner == session && !current.includes(rights));
        let ended: Vec<_> = ended.collect();
        for (_, _, view) in &ended {
            view.close().await;
        }
        // That may have cut a patch short.
        if let Some(cell) = state.cell.as_ref().filter(|_| !ended.is_empty())
            && let Err(error) = self.recover(cell, ViewKind::Normal).await
        {
            tracing::warn!(session = %self.id, %error, "cannot look for an interrupted change");
        }
    }

    /// Kills every process. The next call starts a new cell.
    pub async fn stop(&self) {
        self.close_cells(&mut *self.state.lock().await).await;
    }

    async fn close_cells(&self, state: &mut State) {
        let stopped = std::mem::take(state);
        (state.deleted, state.unrecovered) = (stopped.deleted, stopped.unrecovered || stopped.cell.is_some());
        for cell in stopped.cell.iter().chain(&stopped.unsandboxed) {
            cell.close().await;
        }
        *self.origins.lock() = Origins::default();
    }

    pub(super) async fn stop_for_good(&self) {
        self.state.lock().await.deleted = true;
        self.stop().await;
    }

    pub fn origin(&self, tag: u64) -> Option<Arc<Origin>> {
        self.origins.lock().by_tag.get(&tag).cloned()
    }

    pub(super) fn remember_origin(&self, origin: &Arc<Origin>) {
        self.origins.lock().by_tag.insert(origin.tag, origin.clone());
    }

    /// Forgets the origin of a command that has ended. If it `lingers` in the background, it is kept for a while.
    pub(super) fn forget_origin(&self, tag: u64, lingers: bool) {
        let Origins { by_tag, lingering } = &mut *self.origins.lock();
        if lingering.back() == Some(&tag) {
            return;
        }
        if !lingers {
            by_tag.remove(&tag);
            return;
        }
        lingering.push_back(tag);
        if lingering.len() > MOST_LINGERING
            && let Some(oldest) = lingering.pop_front()
        {
            by_tag.remove(&oldest);
        }
    }
}
