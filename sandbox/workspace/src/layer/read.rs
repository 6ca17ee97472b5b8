//! Reads a finished rehearsal's layers into the effect that a reviewer sees.

use std::{os::fd::OwnedFd, path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};
use tollgate_patch::{COMMAND_JOURNAL, JOURNAL_LOG};

use super::{
    Layer, PREFIXES, Saved,
    bookkeeping::{self, RefMove},
    classify::WorkspaceClasses,
    compare::{Class, Overlay, Stop, Touched},
    file_diff::loader,
    sources::Fingerprint,
};
use crate::{
    diff::{self, Summary},
    entry::nanos,
    path::RelPath,
    scope::Scope,
    scratch::Scratch,
    start,
    store::Store,
    tree::Tree,
    turns::DiffStyle,
};

/// The layers are `<store>/layers/<id>/<n>/upper`, for the workspace, `home` and `tmp` in that order. Every process
/// of the rehearsal must be dead.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadLayer {
    pub scope: Scope,
    pub id: String,
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// A moment before the overlays were mounted.
    pub started: SystemTime,
    /// Folders that the command tried to rename, which leaves no trace in a layer. `/` stands for any.
    pub renamed_folders: Vec<PathBuf>,
    pub max_diff_bytes: u64,
    /// The command's result, which is kept with the layer and handed back when it is applied.
    pub result: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    Effect(Effect),
    /// Why running the command directly might have gone otherwise.
    Unfaithful(String),
    /// A path that the command touched, and that someone else changed while it ran.
    Stale(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    /// Paths in `HOME` begin with `~/`.
    pub changes: Summary,
    pub diff: String,
    /// What happened to git's refs. It is empty unless there is something to ask about.
    pub refs: Vec<RefMove>,
    /// Changes that need no question: to scratch paths, to `/tmp`, to git's bookkeeping and to modification times.
    pub quiet: u64,
}

impl Effect {
    pub fn needs_approval(&self) -> bool {
        self.changes.total > 0 || !self.refs.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.needs_approval() && self.quiet == 0
    }
}

impl Job for ReadLayer {
    const NAME: &'static str = "effects.read_layer";
    type Output = Reading;

    fn run(self, _: Vec<OwnedFd>) -> Result<Reading, JobError> {
        let scratch = Scratch::compile(&self.scope.scratch)?;
        Store::with(&self.scope, |store| {
            start::open_all(store, &self.scope)?;
            Ok(match self.read(store, &scratch) {
                Ok(effect) => Reading::Effect(effect),
                Err(Stop::Unfaithful(reason)) => Reading::Unfaithful(reason),
                Err(Stop::Stale(path)) => Reading::Stale(path),
            })
        })
    }
}

impl ReadLayer {
    fn read(&self, store: &Store, scratch: &Scratch) -> Result<Effect, Stop> {
        let layer = Layer::new(&self.scope.store, &self.id);
        let (mut effect, mut text, mut plans) = (Effect::default(), Vec::new(), Vec::new());
        let roots = [&self.scope.workspace, &self.home, &self.tmp];
        for (index, (root, prefix)) in roots.into_iter().zip(PREFIXES).enumerate() {
            let (upper, lower) = (layer.upper(index)?, Tree::open(root)?);
            self.check_renames(&lower)?;
            if root == &self.home {
                check_journal(&upper)?;
            }
            let workspace =
                (index == 0).then(|| WorkspaceClasses::new(&self.scope, store, &lower, &upper)).transpose()?;
            // `HOME` and `/tmp` have no ignore files, so there the patterns alone decide.
            let by_place = |it: &Touched| match &workspace {
                Some(workspace) => workspace.class(it),
                None if it.old.iter().chain(&it.new).all(|side| scratch.covers(&it.path, side.is_folder())) => {
                    Class::Scratch
                }
                None if root == &self.tmp => Class::Temporary,
                None => Class::Shown,
            };
            let classify = |it: &Touched| bookkeeping::class(it).unwrap_or_else(|| by_place(it));
            let started = nanos(self.started);
            let overlay =
                Overlay { scope: &self.scope, upper: &upper, lower: &lower, prefix, started, classify: &classify };
            let plan = overlay.plan()?;

            let load = loader(&self.scope, &lower, &upper);
            let style = DiffStyle::Review { max_bytes: self.max_diff_bytes.saturating_sub(text.len() as u64) };
            let mut files = plan.shown.clone();
            effect.refs.extend(bookkeeping::take_refs(&mut files, &lower, &upper, prefix));
            effect.quiet += (plan.shown.len() - files.len()) as u64;
            diff::write(&files, prefix, style, load, &mut text, &mut effect.changes)?;
            let unchanged = |path| !plan.shown.contains_key(path) && !plan.quiet.contains_key(path);
            effect.quiet += (plan.quiet.len() + plan.times.iter().filter(|time| unchanged(&time.path)).count()) as u64;
            plans.push((root.clone(), plan));
        }
        effect.diff = String::from_utf8_lossy(&text).into_owned();
        if effect.changes.total == 0 && !effect.refs.iter().any(RefMove::matters) {
            effect.refs.clear();
        }
        if effect.needs_approval()
            && let Ok(sources) = Fingerprint::take(&self.scope, store, &self.home)
            && sources.latest_change < layer.mounted_at()?
        {
            std::fs::write(layer.fingerprint_path(), sources.digest())?;
        }
        if !effect.is_empty() {
            layer.save(&Saved { plans, result: self.result.clone(), read_at: nanos(SystemTime::now()) })?;
        }
        Ok(effect)
    }

    /// An overlay answers `EXDEV`, and there is no telling what the command made of that.
    fn check_renames(&self, lower: &Tree) -> Result<(), Stop> {
        for folder in &self.renamed_folders {
            let existed = match RelPath::beneath(&lower.absolute(&RelPath::default()), folder) {
                Some(path) => lower.stamp(&path)?.is_some_and(|stamp| stamp.is_folder()),
                None => folder.parent().is_none(),
            };
            if existed {
                let reason =
                    format!("an overlay cannot rename an existing folder, and it renames {}", folder.display());
                return Err(Stop::Unfaithful(reason));
            }
        }
        Ok(())
    }
}

/// The `apply_patch` program's log is played back on the real files, and lies where changes need no question.
fn check_journal(home: &Tree) -> Result<(), Stop> {
    let mut path = RelPath::default();
    for name in COMMAND_JOURNAL.split('/').chain([JOURNAL_LOG]) {
        path = path.join(name.as_bytes());
        match home.stamp(&path)? {
            Some(stamp) if stamp.is_folder() => {}
            Some(stamp) if !stamp.is_special() => return Err(Stop::Unfaithful(format!("it leaves ~/{path} behind"))),
            _ => break,
        }
    }
    Ok(())
}
