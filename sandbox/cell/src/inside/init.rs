//! A cell's init: starts views, serves the gate's capture, and lists and kills commands.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::poll::PollTimeout;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::unistd::Pid;

use super::chmod_proxy::ChmodProxy;
use super::tree::{self, Children};
use super::{Service, confine, folder_renames, ports, view};
use crate::emulation::Emulation;
use crate::error::Step;
use crate::filesystem::Access;
use crate::net::{Capture, FolderRename};
use crate::plan::CellPlan;
use crate::plan::view::Expected;
use crate::sys::process::{fork, pidfd};
use crate::sys::ready;
use crate::sys::seccomp::Answer;
use crate::wire::{Channel, InitOrder, Reply, ViewPlan};

pub(super) struct Init {
    cell: CellPlan,
    /// What `bwrap` has already mounted, for this init's one view.
    mounted: Option<Expected>,
    capture: Option<Capture>,
    chmod_proxy: Option<ChmodProxy>,
    service: Service,
    children: Children,
    views: HashMap<u32, Pid>,
    /// The children that are renaming a folder.
    renaming: HashMap<Pid, FolderRename>,
}

impl Init {
    pub(super) fn new(
        cell: CellPlan,
        mounted: Option<Expected>,
        gate: Option<OwnedFd>,
        service: Service,
    ) -> Reply<Self> {
        // Inherited by views and runners: no command may trace them, or open their descriptors or memory.
        prctl::set_dumpable(false).step("shield the cell's init")?;
        let _ = prctl::set_name(c"tollgate-init");
        let capture = gate.map(|gate| Capture::new(gate, File::open("/proc")?.into()));
        let mut capture = capture.transpose().step("capture connections")?;
        let mut chmod_proxy = None;
        match &mut capture {
            Some(capture) => {
                capture.emulation = Some(Emulation::of(&cell));
                capture.folder_renames = cell.writes_over_layers().then(Vec::new);
            }
            None => chmod_proxy = Some(ChmodProxy::new(Emulation::of(&cell)).step("watch changes of mode")?),
        }
        let children = Children::helpers().step("adopt orphans")?;
        Ok(Self {
            cell,
            mounted,
            capture,
            chmod_proxy,
            service,
            children,
            views: HashMap::new(),
            renaming: HashMap::new(),
        })
    }

    /// Serves the server's orders until it hangs up, and then ends every view.
    pub(super) fn serve(mut self, server: &Channel) -> Reply<()> {
        server.answer(&Reply::Ok(()), &[pidfd(Pid::this()).step("open a pidfd")?.as_fd()]);
        let mut had_view = false;
        while !(self.mounted.is_some() && had_view && self.views.is_empty()) {
            had_view = !self.views.is_empty();
            let (capture, chmod_proxy) =
                (self.capture.as_ref().map(AsFd::as_fd), self.chmod_proxy.as_ref().map(AsFd::as_fd));
            let [ordered, died, connecting, changing] =
                ready([Some(server.as_fd()), Some(self.children.as_fd()), capture, chmod_proxy], PollTimeout::NONE);
            // One caller's failure is its own; the others are still served.
            if connecting && let Some(capture) = &mut self.capture {
                let _ = capture.serve();
                for rename in capture.folder_renames.as_mut().map(std::mem::take).unwrap_or_default() {
                    self.start_rename(rename);
                }
            }
            if changing && let Some(chmod_proxy) = &mut self.chmod_proxy {
                let _ = chmod_proxy.serve();
            }
            if ordered {
                let Some(channel) = server.accept() else { break };
                if let Ok((order, fds)) = channel.receive() {
                    self.handle(order, fds, &channel);
                }
            }
            if died {
                self.kill_strays();
            }
        }
        self.views.clear();
        self.renaming.clear();
        self.kill_strays();
        Ok(())
    }

    fn handle(&mut self, order: InitOrder, fds: Vec<OwnedFd>, channel: &Channel) {
        match order {
            InitOrder::OpenView(plan) => super::zygote::send_failure(channel, self.open_view(&plan, fds, channel)),
            InitOrder::CloseView(id) => {
                self.views.remove(&id);
                self.kill_strays();
                channel.answer(&(), &[]);
            }
            InitOrder::Watch(plan) => channel.answer(&fds.into_iter().try_for_each(|fd| self.watch(&plan, fd)), &[]),
            InitOrder::Processes => channel.answer(&tree::commands(), &[]),
            InitOrder::Ports => channel.answer(&ports::listening(), &[]),
            InitOrder::Sockets => {
                let sockets = ports::sockets();
                channel.answer(&(), &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>());
            }
            InitOrder::Kill(pid) => channel.answer(&tree::kill_command(pid), &[]),
        }
    }

    #[expect(unsafe_code)]
    fn open_view(&mut self, plan: &ViewPlan, cgroups: Vec<OwnedFd>, channel: &Channel) -> Reply<()> {
        let keep: Vec<_> = cgroups.iter().map(AsRawFd::as_raw_fd).chain([channel.raw_fd()]).collect();
        let run = || view::run(&self.cell, plan, self.mounted.as_ref(), cgroups, channel, self.service);
        // SAFETY: the init starts no thread. The view uses only `cgroups` and `channel`, which are kept.
        let pid = unsafe { fork(CloneFlags::empty(), &keep, run) }.step("start a view")?;
        self.views.insert(plan.id, pid);
        Ok(())
    }

    #[expect(unsafe_code)]
    fn start_rename(&mut self, rename: FolderRename) {
        let keep = [rename.call.raw_fd(), rename.mounts.as_raw_fd()];
        // SAFETY: the init starts no thread. The child uses only the rename's two descriptors, which are kept.
        match unsafe { fork(CloneFlags::empty(), &keep, || folder_renames::carry_out(&self.cell, &rename)) } {
            Ok(pid) => drop(self.renaming.insert(pid, rename)),
            Err(_) => rename.call.answer(Answer::Proceed),
        }
    }

    /// Starts to answer the system calls that a view's filter intercepts.
    fn watch(&mut self, plan: &ViewPlan, listener: OwnedFd) -> Reply<()> {
        let watched = match (&mut self.capture, &mut self.chmod_proxy) {
            (Some(capture), _) => capture.watch(listener),
            (_, Some(chmod_proxy)) => {
                let granted = confine::granted(&self.cell, plan)?.into_iter();
                let writable = granted.filter(|(_, access)| *access == Access::Write).map(|(path, _)| path);
                let scratch = self.views.get(&plan.id).map(|pid| view::host_scratch(&self.cell, *pid));
                chmod_proxy.watch(listener, writable.chain(scratch).collect())
            }
            (None, None) => Ok(()),
        };
        watched.step("watch the view's system calls")
    }

    /// Kills whatever is not under a live view, so that no process outlives the view that gave it its rights.
    fn kill_strays(&mut self) {
        let spared = self.views.values().chain(self.renaming.keys()).copied().collect();
        let alive = self.children.kill_all_but(spared, |pid| view::clean_up(&self.cell, pid));
        self.views.retain(|_, pid| alive.contains(pid));
        for (_, rename) in self.renaming.extract_if(|pid, _| !alive.contains(pid)) {
            // It has been answered, unless the child was killed.
            rename.call.answer(Answer::Proceed);
        }
    }
}
