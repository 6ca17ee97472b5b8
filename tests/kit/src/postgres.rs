//! A throw-away PostgreSQL cluster. It never syncs, so it survives its own crash but not the machine's.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::User;

use crate::call::unique;
use crate::host::{installed, run_blocking, scratch_dir};
use crate::server::{Server, give, unprivileged};
use crate::wait::PATIENCE;

const ACCOUNT: &str = "postgres";
const SETTINGS: [&str; 5] =
    ["listen_addresses=", "fsync=off", "full_page_writes=off", "max_connections=400", "shared_buffers=64MB"];

/// Which installation of PostgreSQL a cluster runs.
#[derive(Clone)]
enum Programs {
    System,
    /// The `bin` folder of one that `scripts/setup` has installed.
    Cached(PathBuf),
}

impl Programs {
    /// The account that owns a cluster's files, if that is not the tests' own.
    fn owner(&self) -> Option<User> {
        match self {
            Self::System => unprivileged(ACCOUNT),
            Self::Cached(_) => None,
        }
    }

    fn command(&self, last: Signal, name: &str) -> Command {
        match self {
            Self::System => Server::command(self.owner().as_ref(), last, Postgres::program(name)),
            // PostgreSQL refuses to run as root, and its account cannot read root's cache. So it only seems to be that.
            Self::Cached(folder) => {
                let mut command = Server::command(None, last, "unshare");
                command.arg(format!("--map-user={ACCOUNT}")).arg(folder.join(name));
                command
            }
        }
    }

    fn new_folder(&self) -> PathBuf {
        let folder = scratch_dir("postgres", 0o711);
        give(&folder, self.owner().as_ref());
        folder
    }
}

pub struct Postgres {
    folder: PathBuf,
    password: String,
    programs: Programs,
    server: Server,
}

pub struct PgBouncer {
    /// The folder of its socket.
    pub folder: PathBuf,
    _server: Server,
}

impl Postgres {
    /// The name of the socket in a folder that a URL gives as its host.
    pub const SOCKET: &str = ".s.PGSQL.5432";

    /// The cluster that all tests in this process share.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A cluster of the caller's own, for tests that break it.
    pub fn start() -> Self {
        Self::start_with(Programs::System)
    }

    /// The same with the `oldest` or the `newest` version that Tollgate supports.
    pub fn start_version(which: &str) -> Self {
        Self::start_with(Programs::Cached(installed(&format!("postgresql-{which}/bin"))))
    }

    fn start_with(programs: Programs) -> Self {
        let folder = programs.new_folder();
        let password = fs::read_to_string("/proc/sys/kernel/random/uuid").expect("a random id").trim().to_owned();
        let password_file = folder.join("password");
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&password_file);
        file.and_then(|mut file| file.write_all(password.as_bytes())).expect("a file for the password");
        give(&password_file, programs.owner().as_ref());
        let mut initdb = programs.command(Signal::SIGKILL, "initdb");
        initdb.args(["--no-sync", "--username=tollgate", "--encoding=UTF8", "--locale=C", "--auth=password"]);
        run_blocking(initdb.arg("--pwfile").arg(password_file).arg(folder.join("data")));
        Self { server: launch(&programs, &folder), folder, password, programs }
    }

    /// Starts a standby of this cluster, for which every later commit waits.
    pub fn start_standby(&self) -> Self {
        let (folder, url) = (self.programs.new_folder(), self.url("postgres"));
        let mut copy = self.programs.command(Signal::SIGKILL, "pg_basebackup");
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest", "--dbname", &url]);
        run_blocking(copy.arg("--pgdata").arg(folder.join("data")));
        let server = launch(&self.programs, &folder);
        self.set("synchronous_standby_names", "*");
        block_until("the standby to catch up", || psql(&url, "select sync_state from pg_stat_replication") == "sync");
        Self { server, folder, password: self.password.clone(), programs: self.programs.clone() }
    }

    /// Makes a standby the primary.
    pub fn promote(&self) {
        assert_eq!(psql(&self.url("postgres"), "select pg_promote()"), "t");
    }

    /// Changes a setting of the whole cluster, also for the connections that are open.
    pub fn set(&self, name: &str, value: &str) {
        let url = self.url("postgres");
        psql(&url, &format!("alter system set {name} = '{value}'"));
        psql(&url, "select pg_reload_conf()");
        block_until("the setting to hold", || psql(&url, &format!("show {name}")) == value);
    }

    /// The folder of its socket.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// One of its URLs, changed to lead to the socket in another folder.
    pub fn url_through(&self, url: &str, folder: &Path) -> String {
        url.replace(&*self.folder.to_string_lossy(), &folder.to_string_lossy())
    }

    /// Starts PgBouncer before this cluster. Only its address, its users and `settings` differ from its defaults.
    pub fn start_pgbouncer(&self, settings: &str) -> PgBouncer {
        let folder = Programs::System.new_folder();
        let (own, upstream) = (folder.display(), self.folder.display());
        let ini = format!(
            "[databases]\n* = host={upstream}\n[pgbouncer]\nunix_socket_dir = {own}\nlisten_port = 5432\n\
             auth_file = {own}/users\n{settings}\n"
        );
        fs::write(folder.join("pgbouncer.ini"), ini).expect("its configuration");
        fs::write(folder.join("users"), format!("\"tollgate\" \"{}\"\n", self.password)).expect("its users");
        let mut command = Server::command(unprivileged(ACCOUNT).as_ref(), Signal::SIGKILL, "/usr/sbin/pgbouncer");
        command.arg(folder.join("pgbouncer.ini"));
        let server = Server::spawn(command, &folder.join("log"));
        block_until("PgBouncer to start", || folder.join(Self::SOCKET).exists());
        PgBouncer { folder, _server: server }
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
        self.server = launch(&self.programs, &self.folder);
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

fn launch(programs: &Programs, folder: &Path) -> Server {
    let mut command = programs.command(Signal::SIGQUIT, "postgres");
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
