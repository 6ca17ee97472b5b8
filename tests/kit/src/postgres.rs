//! A throw-away PostgreSQL cluster. It never syncs, so it survives its own crash but not the machine's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::call::unique;
use crate::host::{run_blocking, scratch_dir};
use crate::server::{Server, give, unprivileged};
use crate::wait::PATIENCE;

const ACCOUNT: &str = "postgres";
const SETTINGS: [&str; 5] =
    ["listen_addresses=", "fsync=off", "full_page_writes=off", "max_connections=400", "shared_buffers=64MB"];

pub struct Postgres {
    folder: PathBuf,
    password: String,
    server: Server,
}

impl Postgres {
    /// The cluster that all tests in this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A cluster of the caller's own, for tests that break it.
    pub fn start() -> Self {
        let (folder, account) = (scratch_dir("postgres", 0o711), unprivileged(ACCOUNT));
        give(&folder, account.as_ref());
        let password = fs::read_to_string("/proc/sys/kernel/random/uuid").expect("a random id").trim().to_owned();
        let mut initdb = Server::command(account.as_ref(), Signal::SIGKILL, "sh");
        initdb.args(["-c", r#"echo "$PASSWORD" | "$@""#, "sh"]).env("PASSWORD", &password).arg(Self::program("initdb"));
        initdb.args(["--no-sync", "--username=tollgate", "--encoding=UTF8", "--locale=C", "--auth=password"]);
        run_blocking(initdb.arg("--pwfile=/dev/stdin").arg(folder.join("data")));
        Self { server: launch(&folder), folder, password }
    }

    /// The path of one of PostgreSQL's programs, from the newest version installed.
    pub fn program(name: &str) -> PathBuf {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let folders = versions.map(|version| version.path().join("bin"));
        folders.filter(|bin| bin.join("initdb").exists()).max().unwrap_or_default().join(name)
    }

    /// Makes an empty database and returns its URL.
    pub fn create_database(&self) -> String {
        let name = unique("test").replace('-', "_");
        psql(&self.url("postgres"), &format!("create database {name}"));
        self.url(&name)
    }

    /// Stops every process without a checkpoint.
    pub fn crash(&mut self) {
        self.server.signal(Signal::SIGQUIT);
        block_until("PostgreSQL to stop", || self.server.exit_status().is_some());
    }

    /// Starts again after a crash, which replays the log.
    pub fn restart(&mut self) {
        self.server = launch(&self.folder);
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://tollgate:{}@localhost:5432/{database}?host={}", self.password, self.folder.display())
    }
}

/// Runs SQL and returns the rows, one a line, with `|` between columns.
pub fn psql(url: &str, sql: &str) -> String {
    let mut command = Command::new(Postgres::program("psql"));
    run_blocking(command.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url])).trim_end().to_owned()
}

fn launch(folder: &Path) -> Server {
    let mut command = Server::command(unprivileged(ACCOUNT).as_ref(), Signal::SIGQUIT, Postgres::program("postgres"));
    command.arg("-D").arg(folder.join("data")).arg("-k").arg(folder).args(["-p", "5432"]);
    command.args(SETTINGS.map(|setting| format!("--{setting}"))).stdout(Stdio::null());
    let log = folder.join("log");
    let mut server = Server::spawn(command, &log);
    let pid = server.pid().to_string();
    block_until("PostgreSQL to start", || {
        assert!(server.exit_status().is_none(), "PostgreSQL ended: {}", fs::read_to_string(&log).unwrap_or_default());
        let status = fs::read_to_string(folder.join("data/postmaster.pid")).unwrap_or_default();
        status.lines().next() == Some(&pid) && status.trim_end().ends_with("ready")
    });
    server
}

fn block_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
