//! Copies the top layers of a stack into one, which shows the same files over the rest.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::fd::OwnedFd,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use tollgate_files::{Job, JobError};

use super::{
    build::{Builder, finish_file},
    item::{HardLinks, Item, Kind, next_data},
};
use crate::{entry::Stamp, path::RelPath, tree::Tree};

/// The part that lies over an image, which is no layer.
const SYSTEM: &[u8] = b"system";

/// With one layer on top this copies it, and with all of them it gives plain folders. A descriptor, if there is one, is
/// the root of the image.
#[derive(Debug, Serialize, Deserialize)]
pub struct Combine {
    /// The whole stack, newest first. The first may be a session's state folder, in which commands are running.
    pub stack: Vec<PathBuf>,
    /// How many of them to combine.
    pub count: usize,
    /// The folders in each that count.
    pub parts: Vec<String>,
    /// An empty folder.
    pub target: PathBuf,
    /// Journal folders to lock meanwhile, so that no change is copied half made.
    pub journals: Vec<PathBuf>,
}

impl Job for Combine {
    const NAME: &'static str = "frozen.combine";
    type Output = ();

    fn run(self, fds: Vec<OwnedFd>) -> Result<(), JobError> {
        self.combine(fds.into_iter().next()).map_err(|error| JobError::io("cannot copy the workspace", &error))
    }
}

impl Combine {
    fn combine(&self, image: Option<OwnedFd>) -> io::Result<()> {
        let journals: Vec<File> = self.journals.iter().flat_map(File::open).collect();
        journals.iter().try_for_each(File::lock)?;
        let trees = self.stack.iter().map(|folder| Tree::open(folder)).collect::<io::Result<Vec<_>>>()?;
        let mut copy = Copying {
            trees,
            image,
            count: self.count,
            builder: Builder::new(&self.target)?,
            links: HardLinks::default(),
        };
        let all: Vec<usize> = (0..self.stack.len()).collect();
        let mut pending: Vec<_> =
            self.parts.iter().map(|part| (RelPath::default().join(part.as_bytes()), all.clone())).collect();
        while let Some((path, layers)) = pending.pop() {
            let Some(merged) = copy.add(&path, &layers)? else { continue };
            let mut names = BTreeSet::new();
            for &layer in merged.iter().filter(|&&layer| layer < self.count) {
                match copy.trees[layer].folder(&path).and_then(|folder| folder.names()) {
                    Err(_) if !copy.trees[layer].has_folder(&path) => {}
                    listed => names.extend(listed?),
                }
            }
            pending.extend(names.iter().rev().map(|name| (path.join(name), merged.clone())));
        }
        drop(journals);
        copy.builder.finish().map(drop)
    }
}

struct Copying {
    trees: Vec<Tree>,
    image: Option<OwnedFd>,
    count: usize,
    builder: Builder,
    links: HardLinks,
}

impl Copying {
    /// Copies what `layers` show at `path`. For a folder, returns those of them whose contents show in it.
    fn add(&mut self, path: &RelPath, layers: &[usize]) -> io::Result<Option<Vec<usize>>> {
        let mut found: Vec<(usize, Stamp)> = Vec::new();
        for &layer in layers {
            found.extend(self.trees[layer].stamp(path)?.map(|stamp| (layer, stamp)));
        }
        let Some(&(top, stamp)) = found.first().filter(|(top, _)| *top < self.count) else { return Ok(None) };
        if let Some(link) = self.links.later_name(path, &stamp) {
            return self.builder.add(path, &link).map(|()| None);
        }
        let Some((mut item, file)) = Item::read(&self.trees[top], path, &stamp)? else {
            self.links.forget(&stamp);
            return Ok(None);
        };
        let is_in_rest = found.iter().any(|(layer, _)| *layer >= self.count) || self.is_in_image(path);
        match (&item.kind, file) {
            (&Kind::File { size, .. }, Some(file)) => {
                let copy = self.builder.file(path)?;
                copy_bytes(&file, &copy, size)?;
                finish_file(&copy, &item)?;
            }
            // One that hides nothing would be listed, in a folder that no lower layer has.
            (Kind::Whiteout, _) if !is_in_rest => {}
            (Kind::Folder, _) => {
                let (merged, ended_at) = self.merged(path, &found)?;
                item.set_opaque(is_in_rest && ended_at.is_some_and(|layer| layer < self.count));
                self.builder.add(path, &item)?;
                return Ok(Some(merged));
            }
            _ => self.builder.add(path, &item)?,
        }
        Ok(None)
    }

    /// Whether the image has something at `path`, or the cell does, which keeps a few files of its own in `/etc`.
    fn is_in_image(&self, path: &RelPath) -> bool {
        let inside = path.as_bytes().strip_prefix(SYSTEM).and_then(|rest| rest.strip_prefix(b"/"));
        self.image.as_ref().zip(inside).is_some_and(|(image, inside)| {
            let (folder, flags) = (path.split().0, rustix::fs::AtFlags::SYMLINK_NOFOLLOW);
            folder.as_bytes() == b"system/etc" || rustix::fs::statat(image, inside, flags).is_ok()
        })
    }

    /// The layers whose folders an overlay merges at `path`, and the layer that keeps lower ones out, if one does.
    fn merged(&self, path: &RelPath, found: &[(usize, Stamp)]) -> io::Result<(Vec<usize>, Option<usize>)> {
        let mut merged = Vec::new();
        for (position, &(layer, stamp)) in found.iter().enumerate() {
            if !stamp.is_folder() {
                return Ok((merged, Some(layer)));
            }
            merged.push(layer);
            // An overlay does not look at the attribute on its topmost folders.
            let may_hide = (position + 1 < found.len() || self.is_in_image(path)) && !path.split().0.is_root();
            if may_hide && Item::read(&self.trees[layer], path, &stamp)?.is_some_and(|(item, _)| item.is_opaque()) {
                return Ok((merged, Some(layer)));
            }
        }
        Ok((merged, None))
    }
}

/// Shares the file's blocks where the filesystem can, and otherwise copies all but its holes.
fn copy_bytes(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    if size == 0 || rustix::fs::ioctl_ficlone(to, from).is_ok() {
        return Ok(());
    }
    let mut offset = 0;
    while let Some(data) = next_data(from, offset, size)? {
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(data.end - data.start), &mut to)?;
        offset = data.end;
    }
    Ok(())
}
