//! The `namespaces` backend: makes a cell's namespaces and its root, in one straight sequence.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, chdir, getegid, geteuid, pivot_root, sethostname};

use super::{layers, mounts, overlay, system_root, zygote};
use crate::blocker::Blocker;
use crate::error::Step;
use crate::plan::{CellPlan, HOST_NAME, INSIDE_ID, Mount, Root, RootKind, What, system};
use crate::stack::START_DIR;
use crate::sys::mount::{attach, clone_tree, identify_fd, locate, map_owners, mount_point};
use crate::sys::process::{become_user, fork};
use crate::wire::Reply;

/// Where the init keeps every root. Each view binds what its policy names from here, and then covers it.
pub(super) const STAGE: &str = "/run/tollgate/stage";
/// The folder over which the new root is assembled, in the cell's own mount namespace.
const NEW_ROOT: &str = "/dev";
/// How long one listing of the host's system folders is reused for new cells.
const HOST_MOUNTS_TTL: Duration = Duration::from_secs(1);
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS);

/// Starts cells from the zygote, and caches what they have in common.
pub(super) struct Launcher {
    /// Whether this process may make mounts without a user namespace. Root in a container usually may not.
    may_mount: bool,
    /// A user namespace per (owner, group, cell user), for showing that owner's folders as the cell's own.
    owners: HashMap<(u32, u32, u32), OwnedFd>,
    /// The mounts that show the host's system folders.
    host_mounts: Vec<Mount>,
    host_mounts_read_at: Instant,
}

impl Launcher {
    pub(super) fn new() -> Self {
        Self {
            may_mount: locate(Path::new("/dev/null")).and_then(clone_tree).is_ok(),
            owners: HashMap::new(),
            host_mounts: system::host_mounts(),
            host_mounts_read_at: Instant::now(),
        }
    }

    /// Runs `init` as process 1 of a new cell, with the plan's roots moved to the stage.
    ///
    /// # Safety
    ///
    /// The calling process must have one thread, and `keep` must name every descriptor that `init` uses or drops.
    #[expect(unsafe_code)]
    pub(super) unsafe fn launch(
        &mut self,
        cell: CellPlan,
        keep: &[RawFd],
        init: impl FnOnce(Reply<CellPlan>),
    ) -> Reply<()> {
        // Root opens the roots before it gives anything up; anyone else needs the new namespaces to do so.
        let trees = match cell.user {
            Some(user) if self.may_mount => {
                Some(cell.roots.iter().map(|root| self.open_as_root(root, user)).collect::<Reply<Vec<_>>>()?)
            }
            _ => None,
        };
        let (mut mapped, mut tell_mapped) = io::pipe().step("make a pipe")?;
        let inherited = trees.iter().flatten().map(AsRawFd::as_raw_fd).chain([mapped.as_raw_fd()]);
        let keep: Vec<_> = inherited.chain(keep.iter().copied()).collect();
        if self.host_mounts_read_at.elapsed() > HOST_MOUNTS_TTL {
            self.host_mounts = system::host_mounts();
            self.host_mounts_read_at = Instant::now();
        }
        let (user, host) = (cell.user, &self.host_mounts);
        let child = move || {
            // The child can do nothing until the parent has written its id maps.
            if mapped.read_exact(&mut [0]).is_ok() {
                drop(mapped);
                init(build(cell, trees, host));
            }
        };
        // SAFETY: the caller has one thread, and keeps what `init` uses. `mapped` and `trees` are kept too.
        let pid = unsafe { fork(NAMESPACES, &keep, child) }.blocked(Blocker::UserNamespace)?;
        match user {
            Some(id) => write_maps(pid, (INSIDE_ID, id), (INSIDE_ID, id)).step(format_args!("run cells as user {id}")),
            None => fs::write(format!("/proc/{pid}/setgroups"), "deny")
                .and_then(|()| write_maps(pid, (INSIDE_ID, geteuid().as_raw()), (INSIDE_ID, getegid().as_raw())))
                .blocked(Blocker::UserNamespace),
        }?;
        tell_mapped.write_all(&[0]).step("start the cell's init")
    }

    /// Opens a root for mounting, and makes a host folder's owner look like the cell's `user`.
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

/// Makes a user namespace that maps a folder's `owner` and `group` to the cell's `user`.
#[expect(unsafe_code)]
fn owner_namespace((owner, group, user): (u32, u32, u32)) -> io::Result<OwnedFd> {
    // SAFETY: this runs only within `launch`, so there is one thread. The child uses no descriptor.
    let child = unsafe { fork(CloneFlags::CLONE_NEWUSER, &[], nix::unistd::pause) }?;
    let namespace =
        write_maps(child, (owner, user), (group, user)).and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    kill(child, Signal::SIGKILL)?;
    Ok(namespace?.into())
}

/// Writes a user namespace's id maps. Each pair is an id inside the namespace, then outside it.
fn write_maps(pid: Pid, user: (u32, u32), group: (u32, u32)) -> io::Result<()> {
    fs::write(format!("/proc/{pid}/uid_map"), format!("{} {} 1", user.0, user.1))?;
    fs::write(format!("/proc/{pid}/gid_map"), format!("{} {} 1", group.0, group.1))
}

/// Builds the cell's root filesystem and enters it. Returns the plan with its roots' new places.
fn build(mut cell: CellPlan, trees: Option<Vec<OwnedFd>>, host: &[Mount]) -> Reply<CellPlan> {
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).blocked(Blocker::Mount)?;
    let open = |root: &Root| mounts::open(&root.source, root.kind != RootKind::Readable);
    let mut trees = match trees {
        Some(trees) => trees,
        None => cell.roots.iter().map(open).collect::<Reply<_>>()?,
    };
    let mut plan = system::mounts(&cell, host);
    plan.extend(system_root::parts(&cell).step("read the root filesystem")?);
    let system = mounts::OpenedMounts::new(&plan)?;
    chdir(&cell.state.with_file_name("")).step("enter the sessions' folder")?;
    // Until here a root server's id still opens its own closed folders, such as /root.
    if cell.user.is_some() {
        become_user(INSIDE_ID).step("give up root")?;
    }
    let start = layers::cover(&cell, &mut trees)?;
    let new_root = Path::new(NEW_ROOT);
    mounts::OpenedMounts::new(&[What::Memory { mode: 0o755, bytes: 64 << 20 }.at(new_root)])?.apply(Path::new("/"))?;
    system.apply(new_root)?;
    chdir(new_root).and_then(|()| pivot_root(".", ".")).step("change the root")?;
    umount2(".", MntFlags::MNT_DETACH).and_then(|()| chdir("/")).step("let go of the host's root")?;
    for (number, (root, tree)) in cell.roots.iter_mut().zip(trees).enumerate() {
        root.source = Path::new(STAGE).join(number.to_string());
        identify_fd(&tree)
            .and_then(|identity| attach(&tree, mount_point(&root.source, identity.is_folder)?))
            .step(format_args!("mount {}", root.inside.display()))?;
    }
    if let Some(start) = start {
        let place = mount_point(&cell.source_of(&cell.paths.store).join(START_DIR), true);
        place.and_then(|place| attach(start, place)).step("show the fork's starting point")?;
    }
    zygote::check_attached(&cell)?;
    if let Some(layer) = &cell.rehearsal {
        overlay::cover(&cell, layer)?;
    }
    system_root::assemble(&cell)?;
    sethostname(HOST_NAME).step("set the host name")?;
    crate::sys::raise_loopback().step("bring up loopback")?;
    // The network is the cell's own, so a web server may have port 80. A container may refuse this setting.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    Ok(cell)
}
