//! Fills a fork's index from its starting point, as far as changes make that necessary.
//!
//! The starting point is frozen, so it can be read at any later time. A fork therefore begins with an empty index and no
//! bytes. A folder is listed when something in it has changed, and a file is read when it has changed itself.

use std::{io, sync::Arc, time::SystemTime};

use tollgate_files::JobError;

use crate::{
    capture::{Capture, Differing, Priority, prioritise},
    entry::{Entry, Stamp, nanos},
    left_out::Survey,
    outsiders::Outsiders,
    path::RelPath,
    scan::check_count,
    scope::{IdlePeriod, Limits, Scope},
    scratch::{Classifier, Kind},
    store::{Baseline, Identity, Known, Store},
    tree::Tree,
};

fn failed(error: io::Error) -> JobError {
    JobError::io("cannot read the fork's starting point", &error)
}

/// Takes note that folders have new identities, if the workspace has been frozen, restored or moved.
pub(crate) fn follow_move(store: &mut Store, tree: &Tree) -> io::Result<()> {
    let root = Identity::of_root(tree);
    if root == store.state.root {
        return Ok(());
    }
    let outlines = store.state.outlines.iter();
    let outlines = outlines.map(|(folder, outline)| (folder.clone(), outline.clone().in_tree(folder, tree, |_| true)));
    let baseline = Baseline { outlines: outlines.collect(), root, ..Baseline::default() };
    store.learn(baseline)
}

/// Lists the folders in which `tree` may differ from the starting point.
pub(crate) fn open_changed(store: &mut Store, scope: &Scope, tree: &Tree) -> Result<(), JobError> {
    // Before an overlay changes a file, it copies each folder above it, which gives that a new change time.
    open(store, scope, tree, |start, folder| match (start.stamp(folder), tree.stamp(folder)) {
        (Ok(Some(before)), Ok(Some(now))) => folder.is_root() || before != now || !now.has_fine_times(),
        _ => true,
    })
}

/// Lists every folder.
pub(crate) fn open_all(store: &mut Store, scope: &Scope) -> Result<(), JobError> {
    let tree = Tree::open(&scope.workspace).map_err(failed)?;
    follow_move(store, &tree).map_err(failed)?;
    open(store, scope, &tree, |_, _| true)
}

/// Reads the files that came with the fork and that git no longer ignores, which a patch for a clone has to add.
pub(crate) fn keep_unignored(store: &mut Store, scope: &Scope) -> Result<(), JobError> {
    if store.start.is_none() || store.state.original_ignore_files.is_empty() {
        return Ok(());
    }
    open_all(store, scope)?;
    let tree = Tree::open(&scope.workspace).map_err(failed)?;
    let classifier = Classifier::new(scope, store, &tree, None)?;
    let unignored = store.state.missing_from_clones.iter().filter(|path| !classifier.is_ignored(path));
    let unignored = prioritise(borrowed_among(store, unignored), &classifier, store, &scope.limits);
    drop(classifier);
    keep_bytes(store, unignored, &scope.limits).map_err(failed)
}

/// Those of `paths` whose bytes are only in the starting point, with the stamps that they have there.
pub(crate) fn borrowed_among<'a>(store: &Store, paths: impl Iterator<Item = &'a RelPath>) -> Vec<Differing> {
    let Some(start) = &store.start else { return Vec::new() };
    let borrowed = paths.filter(|path| store.state.borrowed.contains(path));
    borrowed.map(|path| (path.clone(), start.stamp(path).ok().flatten())).collect()
}

/// Reads files of the starting point into the store.
pub(crate) fn keep_bytes(store: &mut Store, files: Vec<(Priority, Differing)>, limits: &Limits) -> io::Result<()> {
    let Some(start) = store.start.clone().filter(|_| !files.is_empty()) else { return Ok(()) };
    let (mut capture, mut known, now) = (Capture::new(store, &start, limits), Vec::new(), nanos(SystemTime::now()));
    for (priority, (path, stamp)) in files {
        if let Some(stamp) = stamp
            && let Some(entry) = capture.read(&path, &stamp, priority)?
        {
            known.push((path, Known::new(entry, &stamp, now)));
        }
    }
    let stored = capture.finish();
    store.learn(Baseline { known, stored, ..Baseline::default() })
}

/// Lists the unopened folders that are `wanted`, and those in them that are too.
fn open(
    store: &mut Store,
    scope: &Scope,
    tree: &Tree,
    wanted: impl Fn(&Tree, &RelPath) -> bool,
) -> Result<(), JobError> {
    if store.state.unopened.is_empty() {
        return Ok(());
    }
    let start: Arc<Tree> = store.start.clone().ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let mut pending: Vec<RelPath> = store.state.unopened.iter().filter(|it| wanted(&start, it)).cloned().collect();
    if pending.is_empty() {
        return Ok(());
    }
    let (now, everyone) = (nanos(SystemTime::now()), Outsiders::during(&[IdlePeriod::default()], i64::MIN));
    let mut listing = Listing {
        classifier: Classifier::new(scope, store, &start, None)?,
        survey: Survey { state: &store.state, tree: &start, outsiders: &everyone, now },
        tree,
        found: Baseline::default(),
    };
    while let Some(folder) = pending.pop() {
        for (path, stamp) in start.children(&folder).map_err(failed)? {
            if stamp.is_special()
                || scope.hides(&tree.absolute(&path))
                || !listing.add(&path, &stamp).map_err(failed)?
            {
                continue;
            }
            if wanted(&start, &path) { pending.push(path) } else { listing.found.unopened.push(path) }
        }
        listing.found.opened.push(folder);
        check_count(listing.found.known.len() as u64, scope).map_err(failed)?;
    }
    let Listing { found, classifier, .. } = listing;
    drop(classifier);
    store.learn(found).map_err(failed)
}

/// Sorts paths of the starting point as a first checkpoint would have.
struct Listing<'a> {
    classifier: Classifier<'a>,
    survey: Survey<'a>,
    /// The workspace as it is now.
    tree: &'a Tree,
    found: Baseline,
}

impl Listing<'_> {
    /// Returns whether it is a folder of the index.
    fn add(&mut self, path: &RelPath, stamp: &Stamp) -> io::Result<bool> {
        let kind = self.classifier.kind(path, stamp.is_folder());
        let is_left_out = (path.as_bytes() == b".git" || kind.is_scratch() && !kind.can_be_inherited())
            && !self.survey.state.kept.contains(path);
        if stamp.is_folder() && (is_left_out || path.as_bytes().ends_with(b"/.git")) {
            let outline = self.survey.outline(path, stamp, is_left_out);
            // Once a fork has been copied out of its overlay, nothing tells a folder from one that has replaced it.
            let is_copy = self.tree.stamp(&RelPath::default())?.is_some_and(|root| !root.is_merged());
            self.found.outlines.push((path.clone(), outline.in_tree(path, self.tree, |it| is_copy || it.is_merged())));
        }
        if is_left_out {
            self.found.left_out.push(path.clone());
            return Ok(false);
        }
        if kind == Kind::Tracked {
            self.found.kept.push(path.clone());
        } else if kind.can_be_inherited() {
            self.found.inherited.push(path.clone());
        }
        if !stamp.is_folder() && self.classifier.is_missing_from_clones(path) {
            self.found.missing_from_clones.push(path.clone());
        }
        let entry = self.survey.tree.observe(path, stamp, false)?;
        if matches!(entry, Entry::File { .. }) {
            self.found.borrowed.push(path.clone());
        }
        self.found.known.push((path.clone(), Known::new(entry, stamp, self.survey.now)));
        Ok(stamp.is_folder())
    }
}
