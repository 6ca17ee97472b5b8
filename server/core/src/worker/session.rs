//! A session that is not suspended.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, OnceLock, Weak, atomic::Ordering},
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use tollgate_model::{
    Approval, CallId, Confinement, Error, Result, Session, SessionId, SessionSettings, TeamName, ToolCallId,
};
use tollgate_sandbox::{View, ViewKind};
use tollgate_store::{
    bus::{Generation, SessionSignals},
    retry_while_unavailable,
};
use uuid::Uuid;

use super::{
    FoundCall, LiveCall, SessionPolicy, Worker, Workspace,
    admission::{CurrentTurn, KnownCalls},
    ceiling::NEEDS_SANDBOX,
    network::{ConnectionLog, PendingHostApprovals, PendingWrites},
    policy::WidenedView,
    spool::Spool,
};
use crate::quota::{Account, Permit};

/// How many notes wait for a session's next call.
const MOST_NOTES: usize = 32;

/// A session in use. It is not suspended while one of these lives, and every request, call, connection and sub-agent
/// holds one. Work that must not keep the session live holds a [`WeakSession`].
pub struct LiveSession {
    pub(super) state: Arc<SessionState>,
    _in_use: TaskTrackerToken,
}

impl Deref for LiveSession {
    type Target = SessionState;

    fn deref(&self) -> &SessionState {
        &self.state
    }
}

/// A reference to a session that lets it be suspended.
#[derive(Clone)]
pub struct WeakSession(Weak<SessionState>);

impl WeakSession {
    /// The session, unless it has been suspended or deleted.
    pub fn upgrade(&self) -> Option<Arc<LiveSession>> {
        self.0.upgrade().as_ref().map(LiveSession::using)
    }
}

/// What a worker keeps of a session until it is suspended or deleted.
pub struct SessionState {
    pub id: SessionId,
    /// Tells this state from the one that the same session had before a suspension.
    pub instance: Uuid,
    pub team: TeamName,
    /// The principal that owns it.
    pub principal: String,
    /// Whom all that it holds is charged to.
    pub account: Account,
    /// Its place among the live sessions, while it is listed.
    pub(super) place: Mutex<Option<Permit>>,
    pub(super) settings: Mutex<Arc<SessionSettings>>,
    pub worker: Arc<Worker>,
    pub workspace: Arc<Workspace>,
    pub parent: Option<Arc<LiveSession>>,
    pub signals: Arc<SessionSignals>,
    /// Advances when the backend posts the result of one of its calls.
    pub client_results: Generation,
    /// Held while a pending command is previewed, since a session has one preview at a time.
    pub preview: tokio::sync::Mutex<()>,
    /// Cancelled when the session is deleted or suspended.
    pub ended: CancellationToken,
    pub(super) policy: tokio::sync::Mutex<Option<Arc<SessionPolicy>>>,
    pub(super) widened_views: Mutex<Vec<WidenedView>>,
    pub spool: Arc<Spool>,
    pub(super) host_approvals: Arc<PendingHostApprovals>,
    pub(super) write_approvals: Arc<PendingWrites>,
    pub(super) connection_log: OnceLock<Arc<ConnectionLog>>,
    /// Counts the [`LiveSession`] guards.
    pub(super) uses: TaskTracker,
    pub(super) provisioning: tokio::sync::Mutex<()>,
    pub(super) used_at: Mutex<Instant>,
    /// Cancelled, and replaced, when the agent is told to stop.
    uninterrupted: Mutex<CancellationToken>,
    /// Locked while a call is taken in, so that two posts of one call cannot both start it.
    pub known_calls: tokio::sync::Mutex<KnownCalls>,
    pub(super) turn: Mutex<CurrentTurn>,
    notes: Mutex<Vec<String>>,
    pub(super) calls: Mutex<HashMap<CallId, Arc<LiveCall>>>,
    _end_on_drop: DropGuard,
}

impl LiveSession {
    pub(super) fn new(workspace: Arc<Workspace>, record: &Session, parent: Option<Arc<Self>>) -> Arc<Self> {
        let worker = workspace.worker.clone();
        let ended = CancellationToken::new();
        let state = Arc::new(SessionState {
            id: record.id,
            instance: Uuid::now_v7(),
            team: record.team.clone(),
            principal: record.principal.clone(),
            account: Account::of_session(record),
            place: Mutex::default(),
            settings: Mutex::new(Arc::new(record.settings.clone())),
            signals: worker.store.bus.session(record.id),
            client_results: Generation::default(),
            preview: tokio::sync::Mutex::default(),
            widened_views: Mutex::default(),
            host_approvals: Arc::default(),
            write_approvals: Arc::default(),
            connection_log: OnceLock::new(),
            uses: TaskTracker::new(),
            policy: None.into(),
            spool: Spool::new(worker.clone(), record.id),
            provisioning: tokio::sync::Mutex::new(()),
            used_at: Mutex::new(Instant::now()),
            known_calls: KnownCalls::default().into(),
            turn: CurrentTurn::of(record).into(),
            notes: Mutex::default(),
            uninterrupted: Mutex::default(),
            calls: Mutex::default(),
            _end_on_drop: ended.clone().drop_guard(),
            ended,
            worker,
            workspace,
            parent,
        });
        let session = Self::using(&state);
        tokio::spawn(session.ended.clone().run_until_cancelled_owned(follow_changes(&session)));
        session
    }

    pub(super) fn using(state: &Arc<SessionState>) -> Arc<Self> {
        Arc::new(Self { _in_use: state.uses.token(), state: state.clone() })
    }

    pub fn downgrade(&self) -> WeakSession {
        WeakSession(Arc::downgrade(&self.state))
    }

    /// Its settings, which a reload may narrow.
    pub fn settings(&self) -> Arc<SessionSettings> {
        self.settings.lock().clone()
    }

    /// Fills the caches of a new session, so that it need not read back what it has just stored.
    pub(super) async fn prime(&self, mut record: Session) {
        let config = self.workspace.config();
        config.narrow(&mut record);
        let policy = SessionPolicy::new(&self.workspace, config, record, Arc::default(), self.signals.changed.get());
        *self.policy.lock().await = Some(Arc::new(policy));
        *self.known_calls.lock().await = KnownCalls::none();
    }

    /// The view that has the rights of `confinement`, under the session's present policy.
    pub async fn view(&self, confinement: &Confinement) -> Result<Arc<View>> {
        let mut policy = retry_while_unavailable(|| self.policy()).await?;
        loop {
            let granted = Some((self.id, &policy.grants.rights));
            let view = match confinement {
                Confinement::ReadOnly => {
                    self.workspace.shared_view(ViewKind::ReadOnly, &policy.file_system, granted).await
                }
                Confinement::Repositories => {
                    let narrow = self.repositories_only(&policy.file_system).await?;
                    self.workspace.shared_view(ViewKind::Normal, &narrow, granted).await
                }
                Confinement::Normal => self.workspace.shared_view(ViewKind::Normal, &policy.file_system, granted).await,
                Confinement::Widened(rights) if rights.unsandboxed && !policy.config.sandbox.allow_unsandboxed => {
                    Err(Error::Forbidden(NEEDS_SANDBOX.into()))
                }
                Confinement::Widened(rights) => {
                    let view = self.workspace.widened_view(policy.widened(rights), rights.unsandboxed).await;
                    view.inspect(|view| self.tie_to_grants(&policy, rights, view))
                }
            }?;
            // A revocation in between did not know of this view.
            let now = retry_while_unavailable(|| self.policy()).await?;
            if Arc::ptr_eq(&now, &policy) {
                return Ok(view);
            }
            self.workspace.end_rights_beyond(self.id, &now.grants.rights).await;
            policy = now;
        }
    }

    /// The call with this id, unless it has ended.
    pub fn call(&self, id: CallId) -> Option<Arc<LiveCall>> {
        self.calls.lock().get(&id).cloned()
    }

    /// The call that a client means by `name`: the one with that id, or else the newest with that `call_id`.
    /// An unfinished call is found without the database.
    pub async fn call_named(&self, name: &ToolCallId) -> Result<FoundCall> {
        let by_id = name.as_str().parse().ok().and_then(|id| self.call(id));
        let is_newest = |call: &Arc<LiveCall>| call.call_id == *name && !call.is_superseded.load(Ordering::Relaxed);
        if let Some(call) = by_id.or_else(|| self.calls().into_iter().find(is_newest)) {
            return Ok(FoundCall::Live(call));
        }
        let id = self.worker.store.call_named(self.id, name).await?;
        match self.call(id) {
            Some(call) => Ok(FoundCall::Live(call)),
            None => Ok(FoundCall::Stored(Box::new(self.worker.store.call(self.id, id).await?))),
        }
    }

    pub fn calls(&self) -> Vec<Arc<LiveCall>> {
        self.calls.lock().values().cloned().collect()
    }

    /// Refuses a new call if the session has as many unfinished ones as it may.
    pub fn check_room_for_call(&self) -> Result<()> {
        let most = self.worker.config.get().limits.calls_per_session;
        if self.calls.lock().len() >= most {
            return Err(Error::TooMany(format!("this session has {most} unfinished calls (limits.calls_per_session)")));
        }
        Ok(())
    }

    pub fn add_call(&self, call: &Arc<LiveCall>) {
        let mut calls = self.calls.lock();
        for older in calls.values().filter(|older| older.call_id == call.call_id) {
            older.is_superseded.store(true, Ordering::Relaxed);
        }
        calls.insert(call.id, call.clone());
    }

    pub fn remove_call(&self, id: CallId) {
        self.calls.lock().remove(&id);
        self.touch();
    }

    /// Keeps a reviewer's note that no result of its own can carry to the model.
    pub fn note_for_next_call(&self, text: String) {
        let mut notes = self.notes.lock();
        if notes.len() < MOST_NOTES {
            notes.push(text);
        }
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }

    /// What the model has yet to be told of a restore, a move or a loss. It stays stored until it is taken.
    pub async fn take_notice(&self) -> Option<String> {
        let notice = self.policy().await.ok()?.session.notice.clone()?;
        // If this fails, the model is told again.
        let _ = self.worker.store.notice_told(self.id, &notice).await;
        self.signals.changed.advance();
        Some(notice)
    }

    pub fn touch(&self) {
        *self.used_at.lock() = Instant::now();
    }

    /// This session and its live sub-agents.
    pub fn family(&self) -> Vec<Arc<Self>> {
        let mut sessions = self.worker.live_sessions();
        sessions.retain(|it| std::iter::successors(Some(it), |it| it.parent.as_ref()).any(|it| it.id == self.id));
        sessions
    }

    /// A token that is cancelled when the agent is told to stop, for work that outlives its call.
    pub fn until_interrupted(&self) -> CancellationToken {
        self.uninterrupted.lock().child_token()
    }

    pub(super) fn interrupt(&self) {
        std::mem::take(&mut *self.uninterrupted.lock()).cancel();
    }

    /// Cancels its calls at once. The future gives them once they have ended, or have had ample time to.
    pub fn cancel_calls(&self) -> impl Future<Output = Vec<Arc<LiveCall>>> + use<> {
        self.interrupt();
        let calls = self.calls();
        calls.iter().for_each(|call| call.cancel.cancel());
        async move {
            let deadline = Instant::now() + std::time::Duration::from_secs(30);
            for call in &calls {
                let _ = call.wait_for_end(tokio::time::sleep_until(deadline)).await;
            }
            calls
        }
    }

    /// Cancels the calls that were unfinished when a reviewer answered `abort`. The one that asked is rejected
    /// instead, unless it is running.
    pub fn abort(&self, approval: &Approval) {
        self.interrupt();
        let running = approval.question.is_about_a_connection();
        for call in self.calls() {
            let earlier = approval.decided_at.is_none_or(|at| call.progress.borrow().call.created_at <= at);
            if earlier && (running || Some(call.id) != approval.call) {
                call.cancel.cancel();
            }
        }
    }
}

/// Acts on a revocation or a deletion at once, even if no call comes to notice it.
fn follow_changes(session: &LiveSession) -> impl Future<Output = ()> + use<> {
    let (weak, mut changes) = (session.downgrade(), session.signals.changed.watch());
    async move {
        while changes.changed().await.is_ok()
            && let Some(session) = weak.upgrade()
        {
            if let Err(Error::NotFound(_)) = retry_while_unavailable(|| session.policy()).await {
                let worker = session.worker.clone();
                tokio::spawn(async move { worker.discard(session.id).await });
                return;
            }
        }
    }
}
