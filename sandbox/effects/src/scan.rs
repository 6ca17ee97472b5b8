//! Finds the paths that differ from the index, with one `stat` for each path that does not.

use std::{
    collections::HashSet,
    io,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
};

use crate::{
    entry::{Entry, Stamp},
    host_files::HostFiles,
    path::RelPath,
    scope::{Scope, Scratch},
    store::{Known, State},
    tree::Tree,
};

/// With fewer paths than this to look at, a thread costs more than it saves.
const PATHS_PER_THREAD: usize = 1000;
const MAX_THREADS: usize = 8;

pub(crate) struct Scanner<'a> {
    pub scope: &'a Scope,
    pub scratch: &'a Scratch,
    pub tree: &'a Tree,
    pub state: &'a State,
    /// Paths that have only just joined `state.kept`.
    pub adopted: &'a HashSet<RelPath>,
    pub host_files: Option<&'a HostFiles<'a>>,
    pub seen: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Scan {
    /// `None` where the path is gone.
    pub differing: Vec<(RelPath, Option<Stamp>)>,
    /// Folders whose names were read, with their stamps from just before.
    pub listed: Vec<(RelPath, Stamp)>,
    folders: Vec<RelPath>,
}

impl Scan {
    fn absorb(&mut self, other: Self) {
        self.differing.extend(other.differing);
        self.listed.extend(other.listed);
        self.folders.extend(other.folders);
    }
}

impl Scanner<'_> {
    pub fn run(&self) -> io::Result<Scan> {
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
        let indexed = self.state.index.folder(path);
        let mut count = 0;
        for (name, known) in indexed.iter().flat_map(|indexed| &indexed.names) {
            let found = folder.stamp_of(name)?;
            count += u64::from(found.is_some());
            if found.is_none() || found != known.stamp {
                self.compare(path.join(name), Some(known), found, scan);
            }
        }
        if indexed.is_none_or(|indexed| indexed.listed != Some(stamp)) {
            let before = scan.differing.len();
            for name in folder.names()? {
                if indexed.is_none_or(|indexed| !indexed.names.contains_key(&name)) {
                    self.compare(path.join(&name), None, folder.stamp_of(&name)?, scan);
                }
            }
            count += (scan.differing.len() - before) as u64;
            scan.listed.push((path.clone(), stamp));
        }
        self.seen.fetch_add(count, Relaxed);
        Ok(())
    }

    fn compare(&self, path: RelPath, known: Option<&Known>, found: Option<Stamp>, scan: &mut Scan) {
        let was_folder = known.map(|known| known.entry.is_folder());
        let found = found.filter(|stamp| {
            !stamp.is_special() && (was_folder == Some(stamp.is_folder()) || self.tracks(&path, stamp))
        });
        match found {
            Some(stamp) if stamp.is_folder() => {
                scan.folders.push(path.clone());
                if known.is_some_and(|known| known.entry == Entry::Folder { mode: stamp.mode() }) {
                    return;
                }
            }
            None if known.is_none() => return,
            _ => scan.differing.extend(self.state.index.beneath(&path).into_iter().map(|path| (path, None))),
        }
        scan.differing.push((path, found));
    }

    fn tracks(&self, path: &RelPath, stamp: &Stamp) -> bool {
        let came_with_it = || {
            self.state.kept.contains(path)
                || self.adopted.contains(path)
                || self.host_files.is_some_and(|host| host.is_source(path, stamp))
        };
        !is_excluded(self.scope, self.tree, path) && (!self.scratch.covers(path, stamp.is_folder()) || came_with_it())
    }
}

/// The paths that a scratch pattern covers and that arrived at or after `since`, with the folders that lead to them.
pub(crate) fn arrivals(scope: &Scope, scratch: &Scratch, tree: &Tree, since: i64) -> io::Result<HashSet<RelPath>> {
    let mut arrived = HashSet::new();
    let mut folders = vec![RelPath::default()];
    while let Some(folder) = folders.pop() {
        for (path, stamp) in tree.children(&folder).unwrap_or_default() {
            if is_excluded(scope, tree, &path) {
                continue;
            }
            if stamp.is_folder() {
                folders.push(path);
            } else if stamp.changed >= since && scratch.covers(&path, false) {
                arrived.extend(path.parents().filter(|parent| scratch.covers(parent, true)));
                arrived.insert(path);
            }
        }
        check_count(arrived.len() as u64, scope)?;
    }
    Ok(arrived)
}

fn is_excluded(scope: &Scope, tree: &Tree, path: &RelPath) -> bool {
    let name = path.split().1;
    let staged_by_a_patch =
        name.strip_prefix(b".tollgate-").is_some_and(|id| id.len() == 16 && id.iter().all(u8::is_ascii_hexdigit));
    name == b".git" || staged_by_a_patch || !scope.hidden.is_empty() && scope.hides(&tree.absolute(path))
}

pub(crate) fn check_count(count: u64, scope: &Scope) -> io::Result<()> {
    let limit = scope.limits.max_files;
    if count <= limit {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("there are more than {limit} paths (effects.max_files)")))
}
