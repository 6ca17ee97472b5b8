//! A child process that cannot outlive the tests.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};

const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    child: Child,
    /// The parent-death signal follows the spawning thread, which lives until this is dropped.
    _keeper: mpsc::Sender<()>,
}

impl Server {
    /// A command for [`Self::spawn`]. It runs under `account`, if there is one, and gets `last` when the tests end.
    pub(crate) fn command(account: Option<&User>, last: Signal, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", last.as_str()]).arg(program).current_dir("/").stdin(Stdio::null());
        if let Some(account) = account {
            command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
        }
        command
    }

    pub(crate) fn spawn(mut command: Command, log: &Path) -> Self {
        command.stderr(File::options().create(true).append(true).open(log).expect("a log file"));
        let (keeper, dropped) = mpsc::channel();
        let (started, child) = mpsc::channel();
        thread::spawn(move || {
            let _ = started.send(command.spawn());
            let _ = dropped.recv();
        });
        Self { child: child.recv().expect("the keeper answers").expect("setpriv runs"), _keeper: keeper }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("our own child");
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our own child")
    }

    /// Sends `signal`, and kills the process if it is still there a moment later.
    pub(crate) fn end(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            self.signal(signal);
        }
        let deadline = Instant::now() + GRACE;
        while self.exit_status().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(Signal::SIGTERM);
    }
}

/// The account to switch to, or none when the tests already run as an ordinary user.
pub(crate) fn unprivileged(name: &str) -> Option<User> {
    geteuid().is_root().then(|| User::from_name(name).ok().flatten().unwrap_or_else(|| panic!("no `{name}` account")))
}

pub(crate) fn give(path: &Path, account: Option<&User>) {
    if let Some(account) = account {
        nix::unistd::chown(path, Some(account.uid), Some(account.gid)).expect("root may give a folder away");
    }
}
