//! Takes a checkpoint whenever the workspace passes between a turn, an upload and the world outside, and only then.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use tokio::sync::MutexGuard;
use tollgate_model::{Confinement, Error, NewEvent, Result, TurnId, events::CheckpointFailed};
use tollgate_workspace::{Checkpoint, IdlePeriod, Owner, PresentOwner};

use super::{root, run, scope};
use crate::worker::{Activity, LiveSession, Tracker, TrackerState, Worker};

/// The turn of calls made before any was named.
pub const UNNAMED_TURN: &str = "0";

/// The most paths that an attached folder may have to be scanned before a call's result is returned.
const SMALL_FOLDER: u64 = 1000;

/// The longest that a larger folder is left idle before its scan. The wait is ten times the last scan's length.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// How many calls may pass with no checkpoint between them before the next takes one.
const MOST_IDLE_PERIODS: usize = 256;

/// A guard that is held while a call or an upload may change the workspace.
pub struct Changing {
    session: Arc<LiveSession>,
    is_upload: bool,
    /// An upload's. That of a call is held by its attempt.
    _activity: Option<Activity>,
}

/// Gives the workspace to the turn. Call it before every attempt that may change the workspace.
pub async fn before_change(session: &Arc<LiveSession>, turn: Option<&TurnId>) -> Result<Changing> {
    let turn = match session.parent {
        Some(_) => root(session).turn(),
        None => turn.cloned(),
    };
    Ok(begin(session, Owner::Turn(turn.as_ref().map_or(UNNAMED_TURN, TurnId::as_str).to_owned()), None).await)
}

/// Gives the workspace to the backend, whose own writes belong to no turn.
pub async fn before_upload(session: &Arc<LiveSession>) -> Result<Changing> {
    let activity = session.workspace.begin_change("an upload").await?;
    if session.policy().await?.session.setup_pending {
        session.worker.store.note_upload(session.workspace.id).await?;
    }
    Ok(begin(session, Owner::Upload, Some(activity)).await)
}

async fn begin(session: &Arc<LiveSession>, owner: Owner, _activity: Option<Activity>) -> Changing {
    let tracker = &session.workspace.tracker;
    let mut state = tracker.state.lock().await;
    let changing = Changing { session: root(session).clone(), is_upload: owner == Owner::Upload, _activity };
    changing.counter().fetch_add(1, SeqCst);
    if let Owner::Turn(turn) = &owner {
        state.turn = Some(turn.clone());
    }
    if tracker.idle.lock().len() > MOST_IDLE_PERIODS {
        state.owner = None;
    }
    let takes_over = state.owner.as_ref() != Some(&owner);
    tracker.pass_to(&changing.session, &mut state, owner).await;
    if !changing.is_upload {
        tracker.end_idle_period(takes_over);
    }
    changing
}

impl Tracker {
    /// The turn that found the workspace empty, if one did.
    pub async fn empty_start(&self) -> Option<String> {
        if self.first_use.get().is_none() {
            let _ = self.first_use.set(tokio::fs::read_link(self.start_note.as_ref()?).await.ok()?);
        }
        Some(self.first_use.get()?.to_str()?.strip_prefix("turn:")?.to_owned())
    }

    pub fn idle_periods(&self) -> Vec<IdlePeriod> {
        self.idle.lock().clone()
    }

    fn begin_idle_period(&self) {
        let mut idle = self.idle.lock();
        if !self.has_calls() && idle.last().is_none_or(IdlePeriod::has_ended) {
            idle.push(IdlePeriod::begin());
        }
    }

    /// Notes that a call begins. `is_accounted_for` says that a checkpoint has just sorted all changes so far.
    fn end_idle_period(&self, is_accounted_for: bool) {
        let mut idle = self.idle.lock();
        if is_accounted_for {
            idle.clear();
        } else if let Some(last) = idle.last_mut() {
            last.end();
        }
    }

    /// Runs a job that changes the workspace and takes its own checkpoints, while no call or upload does.
    pub async fn run_alone<T>(&self, session: &Arc<LiveSession>, job: impl Future<Output = Result<T>>) -> Result<T> {
        let mut state = self.state.lock().await;
        if self.has_calls() || self.uploads.load(SeqCst) > 0 {
            return Err(Error::Conflict(
                "a call or an upload is changing the workspace; undo once it has ended".into(),
            ));
        }
        state.owner = None;
        note_unsettled(session).await;
        let result = job.await;
        drop(state);
        // If the cell was killed under the job, this also rolls back what it left half done.
        self.settle(session).await;
        result
    }

    pub fn has_calls(&self) -> bool {
        self.calls.load(SeqCst) > 0
    }

    /// Locks the state. No change begins until the guard is dropped.
    pub async fn lock(&self) -> MutexGuard<'_, TrackerState> {
        self.state.lock().await
    }

    /// Makes `next` the owner of the coming changes, with a checkpoint. If that fails it is only reported, since a call
    /// is worth more than its undo and may be the one that frees the disk.
    async fn pass_to(&self, session: &Arc<LiveSession>, state: &mut TrackerState, next: Owner) {
        if state.owner.as_ref() == Some(&next) {
            return;
        }
        let enabled = session.worker.config.get().effects.checkpoints;
        if next != Owner::Outside {
            note_unsettled(session).await;
        }
        // Unknown meanwhile, in case this future is dropped.
        let previous = state.owner.take();
        let is_first_use =
            previous.is_none() && self.note_first_use(if enabled { &next } else { &Owner::Outside }).await;
        let is_missed = matches!(&state.missed, Some((turn, _)) if Some(turn) == state.turn.as_ref());
        if enabled && !is_first_use && !is_missed {
            let started = Instant::now();
            match run(session, Checkpoint { scope: scope(session).await, next: next.clone() }).await {
                Ok(scanned) => (state.paths, state.cost, state.missed) = (scanned.paths, started.elapsed(), None),
                Err(error) => {
                    // What follows will be counted to the previous turn, so neither can be trusted any more.
                    let previous = match previous {
                        None => run(session, PresentOwner { scope: scope(session).await }).await.ok(),
                        known => known,
                    };
                    let previous_turn_id = previous.as_ref().and_then(Owner::turn).map(str::to_owned);
                    let (turn_id, reason) = (state.turn.clone(), error.to_string());
                    let event = NewEvent::new(&CheckpointFailed { turn_id, previous_turn_id, reason });
                    let _ = session.worker.store.append(session.id, &[event]).await;
                    state.missed = state.turn.clone().map(|turn| (turn, error));
                }
            }
        }
        // A session that is being deleted may have been cut short, and its deletion goes by the note.
        if next == Owner::Outside && !session.ended.is_cancelled() {
            let _ = tokio::fs::remove_file(session.worker.unsettled_note(session.id)).await;
        }
        state.owner = Some(next);
    }

    /// Notes who uses the workspace first. Returns true if it is still empty, so that there is nothing to look at.
    async fn note_first_use(&self, by: &Owner) -> bool {
        let text = match by {
            Owner::Turn(turn) => format!("turn:{turn}"),
            Owner::Upload | Owner::Outside | Owner::Unattended(_) => "used".to_owned(),
        };
        let Some(note) = self.start_note.clone() else { return false };
        write_note(note, text.into()).await.is_ok()
    }

    /// After a change, gives the workspace to whoever may write next. In an attached folder that is the people on the
    /// host, who share it with the turn while that has processes. True while they do not have it to themselves.
    async fn settle(&self, session: &Arc<LiveSession>) -> bool {
        let mut state = self.state.lock().await;
        if self.uploads.load(SeqCst) > 0 || session.ended.is_cancelled() {
            return false;
        }
        let at_work = self.has_calls() || session.processes().await.is_ok_and(|processes| !processes.is_empty());
        match state.turn.clone() {
            Some(turn) if at_work && is_attached(session) && !self.has_calls() => {
                self.pass_to(session, &mut state, Owner::Unattended(turn)).await;
            }
            Some(turn) if at_work => self.pass_to(session, &mut state, Owner::Turn(turn)).await,
            _ if is_attached(session) => self.pass_to(session, &mut state, Owner::Outside).await,
            _ => {}
        }
        at_work && is_attached(session)
    }
}

/// Notes which attached folder may be left half changed, for whoever must recover it after a kill.
async fn note_unsettled(session: &LiveSession) {
    if let Some(folder) = &session.settings().workspace.path {
        let _ = write_note(session.worker.unsettled_note(session.id), folder.clone()).await;
    }
}

/// Makes `note` a link to `text`. Fails if it exists.
async fn write_note(note: PathBuf, text: PathBuf) -> io::Result<()> {
    let write = move || match symlink(&text, &note) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(note.with_file_name("")).and_then(|()| symlink(&text, &note))
        }
        written => written,
    };
    tokio::task::spawn_blocking(write).await?
}

/// Recovers the attached folders that were being changed when the worker stopped, and gives them back to the host.
pub async fn settle_after_restart(worker: &Arc<Worker>) {
    for id in worker.sessions_named_in(&worker.unsettled_folder()).await {
        if let Ok(session) = worker.session(id, crate::quota::Priority::Recovered).await {
            // Opening this view finishes or rolls back every kind of interrupted change.
            let _ = session.view(&Confinement::Normal).await;
            session.workspace.tracker.settle(&session).await;
        }
    }
}

fn is_attached(session: &LiveSession) -> bool {
    session.settings().workspace.path.is_some()
}

impl Changing {
    fn counter(&self) -> &AtomicUsize {
        if self.is_upload { &self.session.workspace.tracker.uploads } else { &self.session.workspace.tracker.calls }
    }

    /// Ends the change. Unlike a drop, it tells an edit on the host that follows at once from the call's own.
    pub async fn end(self) {
        let (session, tracker) = (self.session.clone(), self.session.workspace.tracker.clone());
        drop(self);
        if is_attached(&session) && tracker.lock().await.paths <= SMALL_FOLDER {
            tracker.settle(&session).await;
        }
    }
}

impl Drop for Changing {
    fn drop(&mut self) {
        self.counter().fetch_sub(1, SeqCst);
        if is_attached(&self.session) {
            self.session.workspace.tracker.begin_idle_period();
        } else if !self.is_upload {
            return;
        }
        let (session, tracker) = (self.session.downgrade(), self.session.workspace.tracker.clone());
        let (ended, at_once) = (tracker.ended.fetch_add(1, SeqCst) + 1, self.is_upload && tracker.has_calls());
        tokio::spawn(async move {
            if !at_once {
                let idle = (10 * tracker.lock().await.cost).min(LONGEST_IDLE);
                tokio::time::sleep(idle).await;
            }
            while let Some(session) = session.upgrade().filter(|_| tracker.ended.load(SeqCst) == ended)
                && tracker.settle(&session).await
            {
                drop(session);
                tokio::time::sleep(LONGEST_IDLE).await;
            }
        });
    }
}
