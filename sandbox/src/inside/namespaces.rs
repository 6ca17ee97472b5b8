//! The `namespaces` backend: makes a cell's namespaces and its root, in one straight sequence.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, chdir, getegid, geteuid, pivot_root, sethostname};

use super::{mounts, overlay, zygote};
use crate::blocker::Blocker;
use crate::error::Step;
use crate::plan::{CellPlan, HOST_NAME, INSIDE_ID, Mount, Root, RootKind, What, system};
use crate::sys::mount::{attach, clone_tree, identify_fd, locate, map_owners, mount_point};
use crate::sys::process::{become_user, fork};
use crate::wire::Reply;

/// Where the init keeps every root. Each view binds what its policy names from here, and then covers it.
pub(super) const STAGE: &str = "/run/tollgate/stage";
/// The new root is assembled over this folder, in the cell's own mount namespace.
const BUILD_SITE: &str = "/dev";
/// Cells that start within this time share one look at the host's system.
const HOST_LASTS: Duration = Duration::from_secs(1);
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS);

pub(super) struct Launcher {
    /// Root in a container usually may not.
    may_mount: bool,
    /// A user namespace per (owner, group, cell user), for showing that owner's folders as the cell's own.
    owners: HashMap<(u32, u32, u32), OwnedFd>,
    /// The host's system, and when it was looked at.
    host: (Vec<Mount>, Instant),
}

impl Launcher {
    pub(super) fn new() -> Self {
        Self {
            may_mount: locate(Path::new("/dev/null")).and_then(clone_tree).is_ok(),
            owners: HashMap::new(),
            host: (system::host_mounts(), Instant::now()),
        }
    }

    /// Runs `init` as process 1 of a new cell, with the plan's roots moved to the stage.
    pub(super) fn launch(&mut self, cell: CellPlan, keep: &[i32], init: impl FnOnce(Reply<CellPlan>)) -> Reply<()> {
        // Root opens the roots before it gives anything up; anyone else needs the new namespaces to do so.
        let trees = cell
            .user
            .filter(|_| self.may_mount)
            .map(|user| cell.roots.iter().map(|root| self.open_as_root(root, user)).collect::<Reply<Vec<_>>>());
        let trees = trees.transpose()?;
        let (mut mapped, mut tell_mapped) = io::pipe().step("make a pipe")?;
        let inherited = trees.iter().flatten().map(AsRawFd::as_raw_fd).chain([mapped.as_raw_fd()]);
        let keep: Vec<_> = inherited.chain(keep.iter().copied()).collect();
        if self.host.1.elapsed() > HOST_LASTS {
            self.host = (system::host_mounts(), Instant::now());
        }
        let (user, host) = (cell.user, &self.host.0);
        let pid = fork(NAMESPACES, &keep, move || {
            if mapped.read_exact(&mut [0]).is_ok() {
                drop(mapped);
                init(build(cell, trees, host));
            }
        })
        .blocked(Blocker::UserNamespace)?;
        match user {
            Some(id) => write_maps(pid, (INSIDE_ID, id), (INSIDE_ID, id)).step(format_args!("run cells as user {id}")),
            None => fs::write(format!("/proc/{pid}/setgroups"), "deny")
                .and_then(|()| write_maps(pid, (INSIDE_ID, geteuid().as_raw()), (INSIDE_ID, getegid().as_raw())))
                .blocked(Blocker::UserNamespace),
        }?;
        tell_mapped.write_all(&[0]).step("start the cell's init")
    }

    fn open_as_root(&mut self, root: &Root, user: u32) -> Reply<OwnedFd> {
        let tree = mounts::open(&root.source, root.kind != RootKind::Readable)?;
        if matches!(root.kind, RootKind::Attached | RootKind::Grantable) {
            let status = nix::sys::stat::fstat(&tree).step("find a folder's owner")?;
            let key = (status.st_uid, status.st_gid, user);
            let ids = match self.owners.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(owner_namespace(key).blocked(Blocker::UserNamespace)?),
            };
            // Where the filesystem cannot do this the folder keeps its owner, and `check_attached` says if that matters.
            let _ = map_owners(&tree, ids);
        }
        Ok(tree)
    }
}

fn owner_namespace((owner, group, user): (u32, u32, u32)) -> io::Result<OwnedFd> {
    let holder = fork(CloneFlags::CLONE_NEWUSER, &[], nix::unistd::pause)?;
    let namespace =
        write_maps(holder, (owner, user), (group, user)).and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    kill(holder, Signal::SIGKILL)?;
    Ok(namespace?.into())
}

/// Each pair is an id inside the namespace, then outside it.
fn write_maps(pid: Pid, user: (u32, u32), group: (u32, u32)) -> io::Result<()> {
    fs::write(format!("/proc/{pid}/uid_map"), format!("{} {} 1", user.0, user.1))?;
    fs::write(format!("/proc/{pid}/gid_map"), format!("{} {} 1", group.0, group.1))
}

fn build(mut cell: CellPlan, trees: Option<Vec<OwnedFd>>, host: &[Mount]) -> Reply<CellPlan> {
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).blocked(Blocker::Mount)?;
    let open = |root: &Root| mounts::open(&root.source, root.kind != RootKind::Readable);
    let trees = trees.map_or_else(|| cell.roots.iter().map(open).collect(), Ok)?;
    let plan = system::mounts(&cell, host).step("read the root filesystem")?;
    let system = mounts::Opened::new(&plan)?;
    // Until here a root server's id still opens its own closed folders, such as /root.
    if cell.user.is_some() {
        become_user(INSIDE_ID).step("give up root")?;
    }
    let site = Path::new(BUILD_SITE);
    mounts::Opened::new(&[What::Memory { mode: 0o755, bytes: 64 << 20 }.at(site)])?.apply(Path::new("/"))?;
    system.apply(site)?;
    chdir(site).and_then(|()| pivot_root(".", ".")).step("change the root")?;
    umount2(".", MntFlags::MNT_DETACH).and_then(|()| chdir("/")).step("let go of the host's root")?;
    for (number, (root, tree)) in cell.roots.iter_mut().zip(trees).enumerate() {
        root.source = Path::new(STAGE).join(number.to_string());
        identify_fd(&tree)
            .and_then(|identity| attach(&tree, mount_point(&root.source, identity.is_folder)?))
            .step(format_args!("mount {}", root.inside.display()))?;
    }
    zygote::check_attached(&cell)?;
    if let Some(layer) = &cell.rehearsal {
        overlay::cover(&cell, layer)?;
    }
    sethostname(HOST_NAME).step("set the host name")?;
    crate::sys::raise_loopback().step("bring up loopback")?;
    Ok(cell)
}
