//! A cell's init: starts views, serves the gate's capture, and lists and kills commands.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::poll::PollTimeout;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::unistd::Pid;

use super::steward::Steward;
use super::tree::{self, Children};
use super::{Service, confine, view};
use crate::backend::SandboxType;
use crate::error::Step;
use crate::filesystem::Access;
use crate::net::Capture;
use crate::plan::CellPlan;
use crate::plan::view::Expected;
use crate::sys::process::{fork, pidfd};
use crate::sys::ready;
use crate::wire::{Channel, InitOrder, Reply, ViewPlan};

pub(super) struct Init {
    cell: CellPlan,
    /// What `bwrap` has already mounted, for this init's one view.
    mounted: Option<Expected>,
    capture: Option<Capture>,
    steward: Option<Steward>,
    service: Service,
    children: Children,
    views: HashMap<u32, Pid>,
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
        let capture = gate.map(|gate| Capture::new(gate, File::open("/proc")?.into())).transpose();
        let capture = capture.step("capture connections")?;
        let steward =
            (cell.backend == SandboxType::Landlock).then(Steward::new).transpose().step("watch changes of mode")?;
        let children = Children::helpers().step("adopt orphans")?;
        Ok(Self { cell, mounted, capture, steward, service, children, views: HashMap::new() })
    }

    /// Returns when the server hangs up, with nothing left running.
    pub(super) fn serve(mut self, server: &Channel) -> Reply<()> {
        server.answer(&Reply::Ok(()), &[pidfd(Pid::this()).step("open a pidfd")?.as_fd()]);
        let mut had_view = false;
        while !(self.mounted.is_some() && had_view && self.views.is_empty()) {
            had_view = !self.views.is_empty();
            let (capture, steward) = (self.capture.as_ref().map(AsFd::as_fd), self.steward.as_ref().map(AsFd::as_fd));
            let [ordered, died, connecting, changing] =
                ready([Some(server.as_fd()), Some(self.children.as_fd()), capture, steward], PollTimeout::NONE);
            // One caller's failure is its own; the others are still served.
            let _ = self.capture.as_mut().filter(|_| connecting).map(Capture::serve);
            let _ = self.steward.as_mut().filter(|_| changing).map(Steward::serve);
            if ordered {
                let Some(line) = server.accept() else { break };
                if let Ok((order, fds)) = line.receive() {
                    self.obey(order, fds, &line);
                }
            }
            if died {
                self.sweep();
            }
        }
        self.views.clear();
        self.sweep();
        Ok(())
    }

    fn obey(&mut self, order: InitOrder, fds: Vec<OwnedFd>, line: &Channel) {
        match order {
            InitOrder::OpenView(plan) => super::zygote::report(line, self.open_view(&plan, fds, line)),
            InitOrder::CloseView(id) => {
                self.views.remove(&id);
                self.sweep();
                line.answer(&(), &[]);
            }
            InitOrder::Watch(plan) => line.answer(&fds.into_iter().try_for_each(|fd| self.watch(&plan, fd)), &[]),
            InitOrder::Processes => line.answer(&tree::commands(), &[]),
            InitOrder::Kill(pid) => line.answer(&tree::kill_command(pid), &[]),
        }
    }

    fn open_view(&mut self, plan: &ViewPlan, cgroups: Vec<OwnedFd>, line: &Channel) -> Reply<()> {
        let keep: Vec<_> = cgroups.iter().map(AsRawFd::as_raw_fd).chain([line.number()]).collect();
        let run = || view::run(&self.cell, plan, self.mounted.as_ref(), cgroups, line, self.service);
        self.views.insert(plan.id, fork(CloneFlags::empty(), &keep, run).step("start a view")?);
        Ok(())
    }

    fn watch(&mut self, plan: &ViewPlan, listener: OwnedFd) -> Reply<()> {
        let watched = match (&mut self.capture, &mut self.steward) {
            (Some(capture), _) => capture.watch(listener),
            (_, Some(steward)) => {
                let granted = confine::granted(&self.cell, plan)?.into_iter();
                let writable = granted.filter(|(_, access)| *access == Access::Write).map(|(path, _)| path);
                let scratch = self.views.get(&plan.id).map(|pid| view::host_scratch(&self.cell, *pid));
                steward.watch(listener, writable.chain(scratch).collect())
            }
            (None, None) => Ok(()),
        };
        watched.step("watch the view's system calls")
    }

    /// Whatever is not under a live view is killed, so no process outlives the view that gave it its rights.
    fn sweep(&mut self) {
        let views = self.views.values().copied().collect();
        let alive = self.children.kill_all_but(views, |pid| view::clean_up(&self.cell, pid));
        self.views.retain(|_, pid| alive.contains(pid));
    }
}
