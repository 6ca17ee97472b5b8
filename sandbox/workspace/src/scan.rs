//! Finds the paths that differ from the index, with one `stat` for each path that does not.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
};

use crate::{
    capture::Differing,
    entry::{Entry, Stamp},
    outsiders::Outsiders,
    path::RelPath,
    scope::Scope,
    scratch::{Classifier, Kind},
    store::{Known, State},
    tree::Tree,
};

/// With fewer paths than this to look at, a thread costs more than it saves.
const PATHS_PER_THREAD: usize = 1000;
const MAX_THREADS: usize = 8;

pub(crate) struct Scanner<'a> {
    scope: &'a Scope,
    classifier: &'a Classifier<'a>,
    tree: &'a Tree,
    state: &'a State,
    /// By folder, the names that the last checkpoint left out. They are judged again, since the rules may have changed.
    left_out: HashMap<RelPath, Vec<&'a [u8]>>,
    /// Paths that are about to join `state.inherited`.
    inherited: HashSet<RelPath>,
    seen: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Scan {
    pub differing: Vec<Differing>,
    /// Folders whose names were read, with their stamps from just before.
    pub listed: Vec<(RelPath, Stamp)>,
    /// New paths that look like scratch, but that git tracks.
    pub tracked: Vec<RelPath>,
    /// New scratch that the session did not make, with the folders that lead to it.
    pub inherited: HashSet<RelPath>,
    /// The outermost paths that checkpoints do not cover.
    pub left_out: Vec<(RelPath, Stamp)>,
    /// The `.git` folders of nested repositories.
    pub nested: Vec<(RelPath, Stamp)>,
    /// The folders that are still to be visited.
    folders: Vec<RelPath>,
}

impl Scan {
    fn absorb(&mut self, other: Self) {
        self.differing.extend(other.differing);
        self.listed.extend(other.listed);
        self.tracked.extend(other.tracked);
        self.left_out.extend(other.left_out);
        self.nested.extend(other.nested);
        self.folders.extend(other.folders);
    }
}

impl<'a> Scanner<'a> {
    pub fn new(scope: &'a Scope, classifier: &'a Classifier<'a>, tree: &'a Tree, state: &'a State) -> Self {
        let mut left_out: HashMap<_, Vec<_>> = HashMap::new();
        for (folder, name) in state.left_out.keys().map(RelPath::split) {
            left_out.entry(folder).or_default().push(name);
        }
        Self { scope, classifier, tree, state, left_out, inherited: HashSet::new(), seen: 0.into() }
    }

    pub fn run(mut self, outsiders: &Outsiders) -> io::Result<Scan> {
        let scan = self.scan()?;
        self.inherited = self.find_inherited(&scan.left_out, outsiders)?;
        if self.inherited.is_empty() {
            return Ok(scan);
        }
        let scan = self.scan()?;
        Ok(Scan { inherited: self.inherited, ..scan })
    }

    /// The files that `outsiders` have put in ignored scratch paths, and the folders that lead to them.
    fn find_inherited(&self, left_out: &[(RelPath, Stamp)], outsiders: &Outsiders) -> io::Result<HashSet<RelPath>> {
        let mut inherited = HashSet::new();
        if outsiders.are_absent() {
            return Ok(inherited);
        }
        // Each with whether a folder round it was moved there.
        let mut pending: Vec<_> = left_out.iter().map(|(path, stamp)| (path.clone(), *stamp, false)).collect();
        while let Some((path, stamp, was_moved)) = pending.pop() {
            if !self.classifier.kind(&path, stamp.is_folder()).can_be_inherited() || self.is_hidden(&path) {
                continue;
            }
            if stamp.is_folder() {
                let was_moved = was_moved || outsiders.moved(&stamp);
                let children = self.tree.children(&path).unwrap_or_default();
                pending.extend(children.into_iter().map(|(path, stamp)| (path, stamp, was_moved)));
            } else if !stamp.is_special() && (was_moved || outsiders.changed(&stamp)) {
                inherited.extend(path.parents().filter(|parent| self.classifier.kind(parent, true).is_scratch()));
                inherited.insert(path);
                check_count(inherited.len() as u64, self.scope)?;
            }
        }
        inherited.retain(|path| !self.state.inherited.contains(path) && self.state.index.get(path).is_none());
        Ok(inherited)
    }

    fn scan(&self) -> io::Result<Scan> {
        self.seen.store(0, Relaxed);
        let mut scan = Scan::default();
        self.visit(&RelPath::default(), &mut scan)?;
        while !scan.folders.is_empty() {
            let level = std::mem::take(&mut scan.folders);
            scan.absorb(self.visit_level(&level));
            check_count(self.seen.load(Relaxed), self.scope)?;
        }
        check_count(self.seen.load(Relaxed), self.scope).map(|()| scan)
    }

    fn visit_level(&self, level: &[RelPath]) -> Scan {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut scan = Scan::default();
            while let Some(path) = level.get(next.fetch_add(1, Relaxed))
                && self.seen.load(Relaxed) <= self.scope.limits.max_files
            {
                // A folder that cannot be read, or has just gone, stays as it was last seen.
                let _ = self.visit(path, &mut scan);
            }
            scan
        };
        let paths: usize = level.iter().filter_map(|path| self.state.index.folder(path)).map(|it| it.names.len()).sum();
        let threads = match (paths / PATHS_PER_THREAD).min(level.len()).min(MAX_THREADS) {
            0 | 1 => 1,
            useful => useful.min(thread::available_parallelism().map_or(1, usize::from)),
        };
        thread::scope(|scope| {
            // The session may be at its limit of processes; this thread then does all the work.
            let helpers: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
            let mut scan = work();
            for helper in helpers {
                scan.absorb(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            scan
        })
    }

    fn visit(&self, path: &RelPath, scan: &mut Scan) -> io::Result<()> {
        let folder = self.tree.folder(path)?;
        let stamp = folder.stamp()?;
        if path.as_bytes().ends_with(b"/.git") {
            scan.nested.push((path.clone(), stamp));
        }
        let indexed = self.state.index.folder(path);
        let mut count = 0;
        for (name, known) in indexed.iter().flat_map(|indexed| &indexed.names) {
            let found = folder.stamp_of(name)?;
            count += u64::from(found.is_some());
            if found.is_none() || found != known.stamp {
                self.compare(path.join(name), Some(known), found, scan);
            }
        }
        let before = scan.differing.len();
        if indexed.is_none_or(|indexed| indexed.listed != Some(stamp)) {
            for name in folder.names()? {
                if indexed.is_none_or(|indexed| !indexed.names.contains_key(&name)) {
                    self.compare(path.join(&name), None, folder.stamp_of(&name)?, scan);
                }
            }
            scan.listed.push((path.clone(), stamp));
        } else {
            for name in self.left_out.get(path).into_iter().flatten() {
                self.compare(path.join(name), None, folder.stamp_of(name)?, scan);
            }
        }
        count += (scan.differing.len() - before) as u64;
        self.seen.fetch_add(count, Relaxed);
        Ok(())
    }

    fn compare(&self, path: RelPath, known: Option<&Known>, found: Option<Stamp>, scan: &mut Scan) {
        let was_folder = known.map(|known| known.entry.is_folder());
        let found = found.filter(|stamp| {
            !stamp.is_special() && (was_folder == Some(stamp.is_folder()) || self.admit(&path, stamp, scan))
        });
        match found {
            Some(stamp) if stamp.is_folder() => {
                if !self.state.unopened.contains(&path) {
                    scan.folders.push(path.clone());
                }
                if known.is_some_and(|known| known.entry == Entry::Folder { mode: stamp.mode() }) {
                    return;
                }
            }
            None if known.is_none() => return,
            _ => scan.differing.extend(self.state.index.beneath(&path).into_iter().map(|path| (path, None))),
        }
        scan.differing.push((path, found));
    }

    /// Whether a path that is new to the index belongs in it.
    fn admit(&self, path: &RelPath, stamp: &Stamp, scan: &mut Scan) -> bool {
        if self.is_hidden(path) {
            return false;
        }
        if [&self.state.kept, &self.state.inherited, &self.inherited].iter().any(|paths| paths.contains(path)) {
            return true;
        }
        let kind = self.classifier.kind(path, stamp.is_folder());
        if kind.is_scratch() || path.as_bytes() == b".git" {
            scan.left_out.push((path.clone(), *stamp));
            return false;
        }
        if kind == Kind::Tracked {
            scan.tracked.push(path.clone());
        }
        true
    }

    fn is_hidden(&self, path: &RelPath) -> bool {
        !self.scope.hidden.is_empty() && self.scope.hides(&self.tree.absolute(path))
    }
}

pub(crate) fn check_count(count: u64, scope: &Scope) -> io::Result<()> {
    let limit = scope.limits.max_files;
    if count <= limit {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("there are more than {limit} paths (effects.max_files)")))
}
