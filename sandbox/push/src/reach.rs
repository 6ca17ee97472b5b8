//! Makes sure that a pack holds nothing but what its updates lead to. Anything else would leave without being shown.

use std::collections::HashSet;

use anyhow::{Result, bail};

use crate::{
    history::{History, tagged},
    objects::{Id, Kind},
    trees::{self, FOLDER, SUBMODULE},
};

/// How many objects from outside the pack are looked into, for a client that sends more than it needs to.
const MOST_OUTSIDE: usize = 100_000;

pub fn check(history: &mut History, tips: &[Id], sent: &HashSet<Id>) -> Result<()> {
    let (mut unreached, mut seen) = (sent.clone(), HashSet::new());
    let (mut inside, mut outside): (Vec<Id>, Vec<Id>) = tips.iter().partition(|id| sent.contains(*id));
    let mut outside_read = 0;
    while let Some(&stray) = unreached.iter().next().filter(|_| inside.is_empty()).or(inside.last()) {
        let id = match inside.pop() {
            Some(id) => id,
            None => match outside.get(outside_read).filter(|_| outside_read < MOST_OUTSIDE) {
                Some(&id) => {
                    outside_read += 1;
                    id
                }
                None => bail!("its pack has objects that the pushed refs do not reach, such as {stray}"),
            },
        };
        unreached.remove(&id);
        let (containers, blobs) = named_by(history, id)?;
        for blob in blobs {
            unreached.remove(&blob);
        }
        for next in containers.into_iter().filter(|next| seen.insert(*next)) {
            if sent.contains(&next) { &mut inside } else { &mut outside }.push(next);
        }
    }
    Ok(())
}

/// The objects that one names: those that can name more, and its blobs.
fn named_by(history: &mut History, id: Id) -> Result<(Vec<Id>, Vec<Id>)> {
    let (mut containers, mut blobs) = (Vec::new(), Vec::new());
    match history.objects.read(id)? {
        Some((Kind::Commit, _)) => {
            let commit = history.need(id)?;
            containers.extend(commit.parents.iter().chain([&commit.tree]));
        }
        Some((Kind::Tag, bytes)) => containers.extend(tagged(&bytes)),
        Some((Kind::Tree, bytes)) => {
            for (_, entry) in trees::entries(id, &bytes)? {
                match entry.kind() {
                    FOLDER => containers.push(entry.id),
                    // It names a commit of another repository.
                    SUBMODULE => {}
                    _ => blobs.push(entry.id),
                }
            }
        }
        Some((Kind::Blob, _)) | None => {}
    }
    Ok((containers, blobs))
}
