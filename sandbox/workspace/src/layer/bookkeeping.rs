//! Git's own files in a rehearsal. A reviewer is shown refs and commits, and not the files that hold them.
//!
//! What git obeys or runs, such as its configuration and its hooks, is no bookkeeping. Nor is the loss of an object.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
};

use flate2::read::ZlibDecoder;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::compare::{Class, Touched};
use crate::{
    commit::{Commit, CommitLine},
    entry::{Changes, Entry},
    path::RelPath,
    tree::Tree,
};

/// The files and folders in which git keeps its place, besides those that end in `_HEAD` or `MSG`.
const NOTES: [&str; 12] = [
    "AUTO_MERGE",
    "MERGE_MODE",
    "MERGE_RR",
    "gc.log",
    "gc.pid",
    "index",
    "logs",
    "rebase-apply",
    "rebase-merge",
    "rr-cache",
    "sequencer",
    "shallow",
];
const MOST_COMMITS: usize = 100;
const MOST_REFS: usize = 1000;
const LONGEST_FILE: u64 = 64 << 20;
const LONGEST_COMMIT: u64 = 64 << 10;

/// A ref that a command made, moved or deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RefMove {
    /// The repository's git folder.
    pub repository: String,
    #[serde(rename = "ref")]
    pub name: String,
    /// An object's id, or the name of another ref. Null if it did not exist.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The commits that the command made on it, newest first. At most a hundred.
    pub commits: Vec<CommitLine>,
}

impl RefMove {
    /// Whether it is worth a question by itself: it makes a commit, or a ref of the workspace's own lets go of one.
    pub fn matters(&self) -> bool {
        let is_own = self.name.contains("refs/") && !self.name.contains("refs/remotes/");
        !self.commits.is_empty() || is_own && self.old.is_some()
    }
}

/// A path in a git folder.
struct Place<'a> {
    /// The `.git`, or a submodule's folder in it.
    repository: RelPath,
    /// The path from there.
    within: &'a str,
    /// The same, but from a linked worktree's folder if it is in one.
    own: &'a str,
}

impl<'a> Place<'a> {
    fn of(path: &'a RelPath) -> Option<Self> {
        let mut repository = path.git_folder()?;
        let mut within = str::from_utf8(path.as_bytes().get(repository.as_bytes().len() + 1..)?).ok()?;
        while let Some((name, rest)) = within.strip_prefix("modules/").and_then(|rest| rest.split_once('/')) {
            (repository, within) = (repository.join(b"modules").join(name.as_bytes()), rest);
        }
        let own =
            within.strip_prefix("worktrees/").and_then(|rest| rest.split_once('/')).map_or(within, |(_, own)| own);
        Some(Self { repository, within, own })
    }

    fn holds_refs(&self) -> bool {
        matches!(self.own, "HEAD" | "packed-refs") || self.own.starts_with("refs/")
    }
}

/// How a change to git's bookkeeping is treated. `None` for any other change.
pub(super) fn class(Touched { path, old, new }: &Touched) -> Option<Class> {
    let place = Place::of(path)?;
    let is_plain = |stamp: &crate::entry::Stamp| stamp.is_folder() || stamp.kind() == rustix::fs::FileType::RegularFile;
    let top = place.own.split('/').next()?;
    let is_note = NOTES.contains(&top) || top.ends_with("_HEAD") || top.ends_with("MSG") || top.starts_with("BISECT_");
    let is_object = matches!(top, "objects" | "lfs") && !place.own.starts_with("objects/info/");
    let is_folder_of_refs = top == "refs" && old.iter().chain(new).all(|side| side.is_folder());
    let is_quiet = is_note || is_object && old.is_none() || is_folder_of_refs;
    (is_quiet && old.iter().chain(new).all(is_plain)).then_some(Class::Scratch)
}

/// Takes the files that hold refs out of `changes`, and gives what happened to the refs. Files that cannot be read as
/// refs stay, and so do all of them if there are too many.
pub(super) fn take_refs(changes: &mut Changes, lower: &Tree, upper: &Tree, prefix: &str) -> Vec<RefMove> {
    let mut by_repository = BTreeMap::<RelPath, Vec<RelPath>>::new();
    for (path, change) in changes.iter() {
        let is_file = change.old.iter().chain(&change.new).all(|entry| matches!(entry, Entry::File { .. }));
        if let Some(place) = Place::of(path).filter(|place| is_file && place.holds_refs()) {
            by_repository.entry(place.repository).or_default().push(path.clone());
        }
    }
    let mut all = Vec::new();
    for (folder, paths) in by_repository {
        let repository = Repository { folder, changes, lower, upper };
        if let Some(moves) = repository.moves(&paths, prefix).filter(|moves| all.len() + moves.len() <= MOST_REFS) {
            all.extend(moves);
            for path in &paths {
                changes.remove(path);
            }
        }
    }
    all
}

struct Repository<'a> {
    folder: RelPath,
    changes: &'a Changes,
    lower: &'a Tree,
    upper: &'a Tree,
}

impl Repository<'_> {
    fn moves(&self, paths: &[RelPath], prefix: &str) -> Option<Vec<RefMove>> {
        let packed = [false, true].map(|is_after| self.packed(is_after));
        let mut names: BTreeSet<&str> = paths.iter().filter_map(|path| Some(Place::of(path)?.within)).collect();
        if names.remove("packed-refs") {
            names.extend(packed.iter().flat_map(BTreeMap::keys).map(String::as_str));
        }
        let mut moves = Vec::new();
        for name in names {
            let value = |is_after: bool| match self.read(name, is_after) {
                Some(text) => Some(text.trim().trim_start_matches("ref: ").to_owned()),
                None => packed[usize::from(is_after)].get(name).cloned(),
            };
            let (old, new) = (value(false), value(true));
            let is_value = |value: &String| is_id(value) || value.starts_with("refs/") && !value.contains('\n');
            // Without its `HEAD`, a folder is no repository.
            if !old.iter().chain(&new).all(is_value) || name == "HEAD" && new.is_none() {
                return None;
            }
            if old != new {
                let (repository, commits) = (format!("{prefix}{}", self.folder), self.new_commits(new.as_deref()));
                moves.push(RefMove { repository, name: name.to_owned(), old, new, commits });
            }
        }
        Some(moves)
    }

    /// A file of the git folder, before or after the rehearsal.
    fn read(&self, name: &str, is_after: bool) -> Option<String> {
        let path = self.folder.join(name.as_bytes());
        let tree = match self.changes.get(&path) {
            Some(change) if is_after => change.new.as_ref().map(|_| self.upper)?,
            _ => self.lower,
        };
        let mut bytes = Vec::new();
        tree.file(&path).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn packed(&self, is_after: bool) -> BTreeMap<String, String> {
        let text = self.read("packed-refs", is_after).unwrap_or_default();
        let refs = text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_id(id));
        refs.map(|(id, name)| (name.to_owned(), id.to_owned())).collect()
    }

    /// The commits from `tip` on, by first parents, that the rehearsal wrote.
    fn new_commits(&self, tip: Option<&str>) -> Vec<CommitLine> {
        let commits = std::iter::successors(tip.and_then(|id| self.new_commit(id)), |commit| {
            self.new_commit(commit.parents.first()?)
        });
        commits.take(MOST_COMMITS).map(|commit| commit.line).collect()
    }

    fn new_commit(&self, id: &str) -> Option<Commit> {
        let (start, rest) = id.split_at_checked(2).filter(|_| is_id(id))?;
        let path = self.folder.join(format!("objects/{start}/{rest}").as_bytes());
        if self.lower.has(&path) {
            return None;
        }
        let mut bytes = Vec::new();
        ZlibDecoder::new(self.upper.file(&path).ok()?).take(LONGEST_COMMIT).read_to_end(&mut bytes).ok()?;
        let after_kind = bytes.strip_prefix(b"commit ")?;
        Commit::parse(id, &after_kind[after_kind.iter().position(|byte| *byte == 0)? + 1..])
    }
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
