//! Carries out a mount plan with the kernel's own calls.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::mount::{MsFlags, mount};

use crate::blocker::Blocker;
use crate::error::Step;
use crate::plan::system::DEVICES;
use crate::plan::{Mount, What, beneath};
use crate::sys::mount::{attach, clone_tree, identify_fd, locate, make_folder, mount_point, restrict_tree, seal};
use crate::wire::Reply;

/// Where the files that cover others are.
const COVERS: &str = "/run/tollgate/covers";
const MAX_TERMINALS: u32 = 128;
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Makes a detached mount of `source`, with no devices and no setuid programs.
pub(super) fn open(source: &Path, writable: bool) -> Reply<OwnedFd> {
    open_with(source, MOUNT_ATTR_NODEV | if writable { 0 } else { MOUNT_ATTR_RDONLY })
}

fn open_with(source: &Path, attributes: u64) -> Reply<OwnedFd> {
    let opened = locate(source).and_then(clone_tree);
    let restricted = opened.and_then(|tree| restrict_tree(&tree, attributes | MOUNT_ATTR_NOSUID).map(|()| tree));
    restricted.step(format_args!("open {} for mounting", source.display()))
}

/// A plan whose sources are all open, so that no mount can hide the source of a later one.
pub(super) struct OpenedMounts<'a>(Vec<(&'a Mount, Vec<OwnedFd>)>);

impl<'a> OpenedMounts<'a> {
    pub(super) fn new(plan: &'a [Mount]) -> Reply<Self> {
        let sources = |mount: &Mount| match &mount.what {
            What::Bind { source, writable } => Ok(vec![open(source, *writable)?]),
            What::MaskFile => Ok(vec![open(Path::new("/dev/null"), false)?]),
            What::EmptyFile => Ok(vec![open_with(Path::new("/dev/null"), MOUNT_ATTR_RDONLY)?]),
            What::Devices => DEVICES.iter().map(|device| open_with(Path::new(device), MOUNT_ATTR_RDONLY)).collect(),
            _ => Ok(Vec::new()),
        };
        plan.iter().map(|mount| Ok((mount, sources(mount)?))).collect::<Reply<_>>().map(Self)
    }

    /// Mounts everything, with `root` before each target.
    pub(super) fn apply(self, root: &Path) -> Reply<()> {
        for (mount, trees) in self.0 {
            match (apply(&mount.what, root, &beneath(root, &mount.target), &trees), &mount.what) {
                (done, What::Proc) => done.blocked(Blocker::Proc)?,
                (done, _) => done.step(format_args!("mount {}", mount.target.display()))?,
            }
        }
        Ok(())
    }
}

fn apply(what: &What, root: &Path, target: &Path, trees: &[OwnedFd]) -> io::Result<()> {
    let parent = || target.parent().map(make_folder).transpose();
    match what {
        What::Bind { .. } | What::MaskFile | What::EmptyFile => trees.iter().try_for_each(|tree| bind(tree, target)),
        What::Memory { mode, bytes } => {
            mount_new("tmpfs", target, MsFlags::MS_NODEV, &format!("mode={mode:o},size={bytes}"))
        }
        What::Seal => seal(locate(target)?),
        What::File(content) => parent().and_then(|_| fs::write(target, content)),
        What::Script(content) => {
            parent().and_then(|_| fs::write(target, content))?;
            fs::set_permissions(target, fs::Permissions::from_mode(0o755))
        }
        What::Cover(content) => {
            let covers = beneath(root, Path::new(COVERS));
            let file = covers.join(target.file_name().unwrap_or_default());
            make_folder(&covers).and_then(|_| fs::write(&file, content))?;
            let tree = locate(&file).and_then(clone_tree)?;
            restrict_tree(&tree, MOUNT_ATTR_RDONLY).and_then(|()| bind(&tree, target))
        }
        What::Folder => make_folder(target).map(drop),
        What::Link(to) => parent().and_then(|_| symlink(to, target)),
        What::Proc => mount_new("proc", target, MsFlags::MS_NODEV | MsFlags::MS_NOEXEC, ""),
        What::Devices => {
            for (device, tree) in DEVICES.iter().zip(trees) {
                bind(tree, &target.join(device.trim_start_matches("/dev/")))?;
            }
            DEVICE_LINKS.iter().try_for_each(|(name, to)| symlink(to, target.join(name)))?;
            let options = format!("newinstance,ptmxmode=666,mode=600,max={MAX_TERMINALS}");
            mount_new("devpts", &target.join("pts"), MsFlags::MS_NOEXEC, &options)
        }
    }
}

fn bind(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    attach(tree, mount_point(target, identify_fd(tree)?.is_folder)?)
}

/// Mounts a new filesystem of the type `kind`.
fn mount_new(kind: &str, target: &Path, flags: MsFlags, options: &str) -> io::Result<()> {
    mount_point(target, true)?;
    Ok(mount(Some(kind), target, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))?)
}
