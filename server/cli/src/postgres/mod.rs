//! The private PostgreSQL cluster that `serve` runs in its data directory when it is given no database.
//!
//! Both sides reach the cluster's folder through an open descriptor, never by its path. The path may pass through a
//! folder that PostgreSQL's account cannot enter, such as `/root`, and may be too long for a socket address.

mod dump;
mod processes;
mod programs;

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

pub use self::dump::{Database, with_cluster};
pub use self::programs::{Choice, Programs, version_of};

/// The cluster's folder in a data directory.
pub const CLUSTER: &str = "postgres";
/// The cluster's folder, as PostgreSQL's own processes see it.
const FOLDER: &str = "/proc/self/fd/9";
/// A script that moves the folder from standard input to that descriptor, and makes our death a "fast shutdown".
const LAUNCHER: &str = r#"exec setpriv --pdeathsig INT "$@" 9<&0 </dev/null"#;
const ROLE: &str = "tollgate";
const DATABASE: &str = "postgres";
const PORT: u16 = 5432;
const POLL: Duration = Duration::from_millis(10);
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// How long a shutdown may take before the processes are killed. That loses nothing: the next start replays the log.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_LINES_KEPT: usize = 20;
/// Settings for the command line, so that an edit of `postgresql.conf` can neither open a port nor weaken a commit.
const SETTINGS: [&str; 6] = [
    "listen_addresses=",
    "unix_socket_permissions=0700",
    "fsync=on",
    "synchronous_commit=on",
    "full_page_writes=on",
    // Errors reach Tollgate through its connections; PostgreSQL's copy of them would quote commands.
    "log_min_messages=fatal",
];

/// A running cluster. It is restarted if it dies, and shuts down when this process ends, however that happens.
pub struct PrivateCluster {
    cluster: Arc<Cluster>,
    supervisor: JoinHandle<anyhow::Result<()>>,
}

impl PrivateCluster {
    /// Starts the cluster in `path`, creating it on first use, and waits until it takes connections.
    /// The caller must hold the data directory's lock.
    pub async fn start(path: PathBuf, programs: Programs) -> anyhow::Result<Self> {
        let context = format!("cannot start the private PostgreSQL cluster in {}", path.display());
        tokio::task::spawn_blocking(move || Self::start_blocking(path, programs)).await?.context(context)
    }

    fn start_blocking(path: PathBuf, programs: Programs) -> anyhow::Result<Self> {
        let cluster = Arc::new(Cluster::open(path, programs)?);
        cluster.create_if_missing()?;
        // The parent-death signal follows the spawning thread, so that thread must live as long as PostgreSQL.
        let supervised = Arc::clone(&cluster);
        let supervisor = thread::Builder::new().name("postgres".into()).spawn(move || supervised.supervise())?;
        // Replaying the log after a crash takes as long as it takes; a failure ends the supervisor.
        while !cluster.takes_connections() {
            if supervisor.is_finished() {
                supervisor.join().ok().context("its supervisor panicked")??;
                bail!("PostgreSQL stopped while starting");
            }
            thread::sleep(POLL);
        }
        cluster.state.lock().has_served = true;
        Ok(Self { cluster, supervisor })
    }

    /// How to connect. The options hold in this process only, and only until [`Self::stop`].
    pub fn connect_options(&self) -> PgConnectOptions {
        PgConnectOptions::new_without_pgpass()
            .socket(format!("/proc/self/fd/{}", self.cluster.folder.as_raw_fd()))
            .port(PORT)
            .ssl_mode(PgSslMode::Disable)
            .username(ROLE)
            .database(DATABASE)
    }

    /// Shuts the cluster down, cleanly unless it is stuck, and waits for it.
    pub async fn stop(self) {
        self.cluster.state.lock().stopping = true;
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        // Repeated, because a postmaster that has only just been spawned may miss the signal.
        while !self.supervisor.is_finished() {
            if let Some(postmaster) = self.cluster.state.lock().postmaster {
                let _ = kill(postmaster, Signal::SIGINT);
            }
            if Instant::now() > deadline {
                processes::kill_all(&self.cluster.folder);
            }
            tokio::time::sleep(POLL * 5).await;
        }
    }
}

struct Cluster {
    path: PathBuf,
    /// The folder, locked. PostgreSQL's processes inherit the lock, so it is free only when the last of them has gone.
    folder: File,
    programs: Programs,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    postmaster: Option<Pid>,
    has_served: bool,
    stopping: bool,
}

impl Cluster {
    fn open(path: PathBuf, programs: Programs) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let folder = File::open(&path)?;
        if folder.metadata()?.uid() == 0 && geteuid().is_root() {
            let account = User::from_name("postgres")?
                .context("PostgreSQL does not run as root, and this host has no `postgres` account to run it under")?;
            fchown(&folder, Some(account.uid.as_raw()), Some(account.gid.as_raw()))?;
        }
        wait_for_lock(&folder)?;
        // With the lock held these are stale, though the process ids in them may be in use again.
        for stale in ["data/postmaster.pid".to_owned(), format!(".s.PGSQL.{PORT}.lock")] {
            unless_missing(fs::remove_file(path.join(stale)))?;
        }
        Ok(Self { path, folder, programs, state: Mutex::default() })
    }

    /// Makes the cluster, under another name first, so that an interrupted first start leaves nothing half made.
    fn create_if_missing(&self) -> anyhow::Result<()> {
        if self.path.join("data").try_exists()? {
            return Ok(());
        }
        unless_missing(fs::remove_dir_all(self.path.join("new")))?;
        let output = self
            .command("initdb")?
            .args(["--pgdata", &format!("{FOLDER}/new"), "--username", ROLE, "--encoding=UTF8", "--locale=C"])
            .args(["--auth-local=trust", "--auth-host=reject"])
            .output()?;
        ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        fs::rename(self.path.join("new"), self.path.join("data"))?;
        Ok(self.folder.sync_all()?)
    }

    fn supervise(&self) -> anyhow::Result<()> {
        while !self.state.lock().stopping {
            let Err(error) = self.run_postmaster() else { break };
            if !self.state.lock().has_served {
                return Err(error);
            }
            tracing::error!("restarting the private cluster: {error:#}");
            thread::sleep(RESTART_DELAY);
        }
        Ok(())
    }

    /// Runs PostgreSQL until it ends, which is an error unless we asked for it.
    fn run_postmaster(&self) -> anyhow::Result<()> {
        let mut child = self
            .command("postgres")?
            .args(["-D", &format!("{FOLDER}/data"), "-k", FOLDER, "-p", &PORT.to_string()])
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .spawn()?;
        self.state.lock().postmaster = Some(Pid::from_raw(child.id().cast_signed()));
        let log = child.stderr.take().context("PostgreSQL has no standard error")?;
        let log = thread::Builder::new().name("postgres-log".into()).spawn(move || forward_log(log))?;
        let status = child.wait();
        self.state.lock().postmaster = None;
        // The log ends with the last of its processes, which may be stuck.
        let mut pause = POLL;
        while !log.is_finished() {
            thread::sleep(pause);
            if !log.is_finished() {
                processes::kill_all(&self.folder);
            }
            pause = (pause * 2).min(RESTART_DELAY);
        }
        let (status, last_lines) = (status?, log.join().unwrap_or_default());
        ensure!(self.state.lock().stopping, "PostgreSQL ended ({status}): {}", Vec::from(last_lines).join("\n"));
        Ok(())
    }

    /// Whether the postmaster is ready, by the eighth line of its pid file, which is also what `pg_ctl` waits on.
    fn takes_connections(&self) -> bool {
        fs::read_to_string(self.path.join("data/postmaster.pid"))
            .is_ok_and(|text| text.lines().nth(7).is_some_and(|status| status.trim() == "ready"))
    }

    fn command(&self, program: &str) -> io::Result<Command> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCHER, "sh"]).arg(self.programs.folder.join(program));
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
        command.stdin(self.folder.try_clone()?).stdout(Stdio::null()).stderr(Stdio::piped());
        // Ctrl-C in a terminal must reach Tollgate alone, which needs its database to drain.
        command.process_group(0);
        if geteuid().is_root() {
            let owner = self.folder.metadata()?;
            command.uid(owner.uid()).gid(owner.gid());
        }
        Ok(command)
    }
}

/// Passes PostgreSQL's log on to ours, and returns its last lines.
fn forward_log(log: ChildStderr) -> VecDeque<String> {
    let mut last_lines = VecDeque::new();
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        // Its word for a query that we gave up on, since the request behind it went away.
        if !line.ends_with("connection to client lost") {
            tracing::warn!(target: "postgres", "{line}");
        }
        if last_lines.len() == LOG_LINES_KEPT {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }
    last_lines
}

/// Locks the cluster's folder. After a `kill -9` the previous cluster is still shutting down, or is stuck at that.
pub fn wait_for_lock(folder: &File) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < SHUTDOWN_TIMEOUT => thread::sleep(POLL),
            Err(TryLockError::WouldBlock) if started.elapsed() < 6 * SHUTDOWN_TIMEOUT => {
                processes::kill_all(folder);
                thread::sleep(POLL * 10);
            }
            Err(TryLockError::WouldBlock) => bail!("the processes of an earlier run do not end, even when killed"),
            other => return Ok(other?),
        }
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
