//! The little that is kept of a folder that checkpoints leave out: enough to notice that it was replaced or emptied.
//!
//! These types are stored inside others, so they cannot gain fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{entry::Stamp, path::RelPath, tree::Tree};

/// A folder's inode and birth time. The inode alone would not do, since a new folder often gets that of the last one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity(u64, Option<i64>);

impl Identity {
    pub fn of(tree: &Tree, folder: &RelPath, stamp: &Stamp) -> Self {
        // An overlay gives a folder a new birth time when it first merges it with one of a lower layer. That folder's
        // inode is not free to be used again.
        Self(stamp.inode, if stamp.is_merged() { None } else { tree.birth(folder) })
    }

    /// That of the top of `tree`. It changes whenever the other folders may have got new ones.
    pub fn of_root(tree: &Tree) -> Option<Self> {
        let root = RelPath::default();
        Some(Self(tree.stamp(&root).ok()??.inode, tree.birth(&root)))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.zip(other.1).is_none_or(|(one, other)| one == other)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub identity: Identity,
    /// While the folder has this stamp it has the same members.
    pub stamp: Option<Stamp>,
    /// What is directly in it, by name.
    pub members: BTreeMap<Vec<u8>, Member>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// `None` unless it is a folder. A file that is written anew is still the same member.
    pub identity: Option<Identity>,
    /// Whether someone other than the session made it.
    pub by_outsiders: bool,
}

impl Outline {
    /// What has been removed or replaced by the time of `later`: `folder` itself, or some of its members.
    pub fn losses(&self, folder: &RelPath, later: &Self) -> Vec<RelPath> {
        if self.identity != later.identity {
            return vec![folder.clone()];
        }
        let lost = self.members.iter().filter(|(name, member)| later.member(name, member.identity).is_none());
        lost.map(|(name, _)| folder.join(name)).collect()
    }

    /// The same outline, in which each folder for which `is_same` holds has the identity that it has in `tree`.
    pub fn in_tree(mut self, folder: &RelPath, tree: &Tree, is_same: impl Fn(&Stamp) -> bool) -> Self {
        let identify = |path: &RelPath, known: Identity| match tree.stamp(path) {
            Ok(Some(stamp)) if stamp.is_folder() && is_same(&stamp) => Identity::of(tree, path, &stamp),
            _ => known,
        };
        (self.identity, self.stamp) = (identify(folder, self.identity), None);
        for (name, member) in &mut self.members {
            member.identity = member.identity.map(|known| identify(&folder.join(name), known));
        }
        self
    }

    pub fn member(&self, name: &[u8], identity: Option<Identity>) -> Option<&Member> {
        self.members.get(name).filter(|member| member.identity == identity)
    }
}
