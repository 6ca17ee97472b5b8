//! Walks commits by their true parents.

use std::{
    collections::{BinaryHeap, HashMap},
    rc::Rc,
};

use anyhow::{Context, Result, bail};
use tollgate_workspace::{Commit, CommitLine};

use crate::objects::{Id, Kind, Objects, lacking};

/// How many commits a walk goes on after their times say that it is done, since clocks can be wrong.
const SLACK: usize = 32;
const MOST_NESTED_TAGS: usize = 32;

pub struct Node {
    pub tree: Id,
    pub parents: Vec<Id>,
    pub time: i64,
    pub line: CommitLine,
}

/// What an object leads to through any tags.
pub struct Peeled {
    pub tags: Vec<Id>,
    pub target: Id,
    pub kind: Kind,
}

/// The commits that some tips have and others lack.
#[derive(Default)]
pub struct Difference {
    /// Newest first.
    pub commits: Vec<Id>,
    /// Those that could not be read, and so hide their parents.
    pub unreadable: Vec<Id>,
}

pub struct History {
    pub objects: Objects,
    commits: HashMap<Id, Option<Rc<Node>>>,
}

/// The object that a tag names.
pub fn tagged(tag: &[u8]) -> Option<Id> {
    Id::parse(str::from_utf8(tag.strip_prefix(b"object ")?.split(|byte| *byte == b'\n').next()?).ok()?)
}

impl History {
    pub fn new(objects: Objects) -> Self {
        Self { objects, commits: HashMap::new() }
    }

    /// `None` if there is no such object, or it is no commit.
    pub fn commit(&mut self, id: Id) -> Result<Option<Rc<Node>>> {
        if let Some(known) = self.commits.get(&id) {
            return Ok(known.clone());
        }
        let parse = |bytes: &[u8]| {
            let Commit { tree, parents, time, line } = Commit::parse(&id.to_string(), bytes)?;
            let parents = parents.iter().map(|parent| Id::parse(parent)).collect::<Option<_>>()?;
            Some(Rc::new(Node { tree: Id::parse(&tree)?, parents, time, line }))
        };
        let node = match self.objects.read(id)? {
            Some((Kind::Commit, bytes)) => Some(parse(&bytes).with_context(|| format!("commit {id} is malformed"))?),
            _ => None,
        };
        self.commits.insert(id, node.clone());
        Ok(node)
    }

    pub fn need(&mut self, id: Id) -> Result<Rc<Node>> {
        self.commit(id)?.with_context(|| lacking(id))
    }

    /// `None` if an object on the way cannot be read.
    pub fn try_peel(&mut self, mut target: Id) -> Result<Option<Peeled>> {
        let mut tags = Vec::new();
        while tags.len() <= MOST_NESTED_TAGS {
            if self.commit(target)?.is_some() {
                return Ok(Some(Peeled { tags, target, kind: Kind::Commit }));
            }
            match self.objects.read(target)? {
                None => return Ok(None),
                Some((Kind::Tag, bytes)) => {
                    tags.push(target);
                    target = tagged(&bytes).with_context(|| format!("tag {target} is malformed"))?;
                }
                Some((kind, _)) => return Ok(Some(Peeled { tags, target, kind })),
            }
        }
        bail!("its tags are nested more than {MOST_NESTED_TAGS} deep")
    }

    pub fn peel(&mut self, id: Id) -> Result<Peeled> {
        self.try_peel(id)?.with_context(|| lacking(id))
    }

    /// The commits that these objects are or name. One that cannot be read is taken for a commit.
    pub fn commits_among<'a>(&mut self, ids: impl IntoIterator<Item = &'a Id>) -> Result<Vec<Id>> {
        let mut commits = Vec::new();
        for &id in ids {
            match self.try_peel(id)? {
                Some(peeled) if peeled.kind == Kind::Commit => commits.push(peeled.target),
                Some(_) => {}
                None => commits.push(id),
            }
        }
        Ok(commits)
    }

    /// The commits that `tips` reach and `others` do not. Wrong clocks can only add to them.
    pub fn only_in(&mut self, tips: &[Id], others: &[Id]) -> Result<Difference> {
        let mut walk = Walk::default();
        for (ids, is_excluded) in [(others, true), (tips, false)] {
            for &id in ids {
                walk.reach(self, id, is_excluded)?;
            }
        }
        let (mut oldest, mut slack) = (i64::MAX, SLACK);
        while let Some((time, is_excluded, id)) = walk.queue.pop() {
            if !is_excluded {
                walk.open -= 1;
                if walk.is_excluded[&id] {
                    continue;
                }
                walk.found.commits.push(id);
                oldest = oldest.min(time);
            } else if walk.open == 0 && time < oldest && walk.found.unreadable.iter().all(|id| walk.is_excluded[id]) {
                if slack == 0 {
                    break;
                }
                slack -= 1;
            }
            for &parent in &self.need(id)?.parents {
                walk.reach(self, parent, is_excluded)?;
            }
        }
        let Walk { mut found, is_excluded, .. } = walk;
        found.commits.retain(|id| !is_excluded[id]);
        found.unreadable.retain(|id| !is_excluded[id]);
        Ok(found)
    }
}

#[derive(Default)]
struct Walk {
    /// Every commit that has been reached.
    is_excluded: HashMap<Id, bool>,
    /// Those whose parents have not, the newest on top.
    queue: BinaryHeap<(i64, bool, Id)>,
    /// How many in the queue were not excluded when they joined it.
    open: usize,
    found: Difference,
}

impl Walk {
    fn reach(&mut self, history: &mut History, id: Id, is_excluded: bool) -> Result<()> {
        if self.is_excluded.get(&id).is_some_and(|was_excluded| *was_excluded || !is_excluded) {
            return Ok(());
        }
        self.is_excluded.insert(id, is_excluded);
        match history.commit(id)? {
            Some(commit) => {
                self.queue.push((commit.time, is_excluded, id));
                self.open += usize::from(!is_excluded);
            }
            None if is_excluded => {}
            None => self.found.unreadable.push(id),
        }
        Ok(())
    }
}
