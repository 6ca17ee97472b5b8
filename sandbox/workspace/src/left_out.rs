//! Follows the paths that checkpoints leave out: who made them, and what a turn has destroyed of them.

use std::collections::{BTreeMap, HashSet};

use crate::{
    entry::Stamp,
    outsiders::Outsiders,
    path::RelPath,
    store::{Identity, Member, Outline, Record, State},
    tree::Tree,
};

/// The members of the workspace's own `.git` that git never removes. The others come and go.
const LASTING_IN_GIT: &[&str] = &["HEAD", "config", "logs", "objects", "packed-refs", "refs"];

/// One checkpoint's look at what it leaves out.
pub(crate) struct Survey<'a> {
    pub state: &'a State,
    pub tree: &'a Tree,
    pub outsiders: &'a Outsiders,
    /// A moment before the stamps were taken.
    pub now: i64,
}

impl Survey<'_> {
    /// `found` are the outermost paths that are left out now, and `nested` the `.git` folders of nested repositories.
    pub fn note(&self, record: &mut Record, found: &[(RelPath, Stamp)], nested: &[(RelPath, Stamp)]) {
        let state = self.state;
        let mut left_out = BTreeMap::new();
        for (path, stamp) in found {
            let outline = self.changed_outline(path, stamp, true);
            let is_replaced =
                state.outlines.get(path).zip(outline.as_ref()).is_some_and(|(old, new)| old.identity != new.identity);
            let known = state.is_by_outsiders(path).filter(|_| !is_replaced);
            left_out.insert(path.clone(), known.unwrap_or_else(|| self.outsiders.changed(stamp)));
            record.outlines.extend(outline.map(|outline| (path.clone(), Some(outline))));
        }
        for (path, stamp) in nested {
            record.outlines.extend(self.changed_outline(path, stamp, false).map(|it| (path.clone(), Some(it))));
        }
        let folders: HashSet<_> = found.iter().chain(nested).filter(|it| it.1.is_folder()).map(|it| &it.0).collect();
        let dropped = state.outlines.keys().filter(|path| !folders.contains(path));
        record.outlines.extend(dropped.map(|path| (path.clone(), None)));
        if state.owner.is_call() {
            let gone = state.left_out.keys().filter(|path| !left_out.contains_key(*path) && !self.tree.has(path));
            let lost = record.outlines.iter().flat_map(|(path, outline)| self.losses(path, outline.as_ref()));
            record.destroyed = gone.cloned().chain(lost).collect();
        }
        if left_out != state.left_out || !state.lists_left_out {
            record.left_out = Some(left_out);
        }
    }

    /// What a folder has lost since the last checkpoint. `outline` is `None` if it is gone, or is no longer left out.
    fn losses(&self, folder: &RelPath, outline: Option<&Outline>) -> Vec<RelPath> {
        let Some(earlier) = self.state.outlines.get(folder) else { return Vec::new() };
        if let Some(outline) = outline {
            return earlier.losses(folder, outline);
        }
        match self.tree.stamp(folder) {
            Ok(Some(stamp)) if stamp.is_folder() => earlier.losses(folder, &self.outline(folder, &stamp, true)),
            _ => vec![folder.clone()],
        }
    }

    /// `None` if `path` is no folder, or its outline is as before.
    fn changed_outline(&self, path: &RelPath, stamp: &Stamp, with_members: bool) -> Option<Outline> {
        let earlier = self.state.outlines.get(path);
        if !stamp.is_folder() || earlier.is_some_and(|earlier| earlier.stamp == Some(*stamp)) {
            return None;
        }
        Some(self.outline(path, stamp, with_members)).filter(|outline| Some(outline) != earlier)
    }

    pub fn outline(&self, folder: &RelPath, stamp: &Stamp, with_members: bool) -> Outline {
        let identity = Identity::of(self.tree, folder, stamp);
        let mut outline = Outline { identity, stamp: stamp.settled(self.now), members: BTreeMap::new() };
        if !with_members {
            return outline;
        }
        let earlier = self.state.outlines.get(folder);
        // The members of a folder that is seen for the first time may have come with it, whatever their own times.
        let came_whole = match earlier {
            Some(earlier) => earlier.identity != identity && self.outsiders.moved(stamp),
            None => self.state.is_by_outsiders(folder).unwrap_or_else(|| self.outsiders.moved(stamp)),
        };
        let earlier = earlier.filter(|earlier| earlier.identity == identity);
        let Ok(children) = self.tree.children(folder) else {
            // A folder that cannot be read stays as it was last seen.
            return earlier.cloned().unwrap_or(outline);
        };
        for (path, stamp) in children {
            let name = path.split().1;
            if folder.as_bytes() == b".git" && !LASTING_IN_GIT.iter().any(|lasting| lasting.as_bytes() == name) {
                continue;
            }
            let identity = stamp.is_folder().then(|| Identity::of(self.tree, &path, &stamp));
            let new = Member { identity, by_outsiders: came_whole || self.outsiders.changed(&stamp) };
            let known = earlier.and_then(|earlier| earlier.member(name, identity));
            outline.members.insert(name.to_vec(), known.copied().unwrap_or(new));
        }
        outline
    }
}
