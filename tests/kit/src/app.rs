//! One running `tollgate serve`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use nix::unistd::User;
use serde_json::{Value, json};

use crate::call::unique;
use crate::client::Client;
use crate::host::{binary, public_binary, run, scratch_dir};
use crate::postgres::{Postgres, psql};
use crate::server::{Server, give, unprivileged};
use crate::session::Session;
use crate::wait::Backoff;

const LOG_LINES_SHOWN: usize = 60;

/// The key of every server on a database that others can join. An empty `TOLLGATE_CLUSTER_KEY` takes it away.
pub const CLUSTER_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

/// How to start a server.
pub struct Builder {
    folder: PathBuf,
    data_dir: PathBuf,
    config_path: PathBuf,
    config: String,
    env: Vec<(OsString, OsString)>,
    args: Vec<OsString>,
    wrapper: Vec<OsString>,
    account: Option<User>,
    database: Option<String>,
    private_cluster: bool,
}

impl Builder {
    /// Adds to the configuration file.
    pub fn config(mut self, toml: impl AsRef<str>) -> Self {
        self.config.extend([toml.as_ref(), "\n"]);
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Puts a program and its arguments before the binary. It must `exec` the binary.
    pub fn wrapper(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.wrapper.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Serves as `nobody` when the tests run as root.
    pub fn ordinary_user(mut self) -> Self {
        self.account = unprivileged("nobody");
        self
    }

    /// Gives the server no database, so that it runs its own durable one.
    pub fn private_cluster(mut self) -> Self {
        self.private_cluster = true;
        self
    }

    pub fn database(mut self, url: impl Into<String>) -> Self {
        self.database = Some(url.into());
        self
    }

    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = path.into();
        self
    }

    pub async fn start(mut self) -> TestApp {
        self.prepare();
        let mut app = TestApp { server: self.spawn(0), url: String::new(), settings: self };
        app.wait_until_ready().await;
        app
    }

    /// Starts a server that must refuse to serve, and returns what it said.
    pub async fn start_failure(mut self) -> String {
        self.prepare();
        let status = exited(&mut self.spawn(0)).await;
        assert!(!status.success(), "the server ended without an error:\n{}", self.read("log"));
        self.read("log")
    }

    fn prepare(&mut self) {
        give(&self.folder, self.account.as_ref());
        fs::write(&self.config_path, &self.config).expect("the configuration file");
        if !self.private_cluster {
            self.database.get_or_insert_with(|| Postgres::shared().create_database());
        }
    }

    fn spawn(&self, port: u16) -> Server {
        let binary = if self.account.is_some() { public_binary() } else { binary() };
        let words: Vec<&OsStr> = self.wrapper.iter().map(OsString::as_os_str).chain([binary.as_os_str()]).collect();
        let mut command = Server::command(self.account.as_ref(), Signal::SIGKILL, words[0]);
        command.args(&words[1..]).args(["serve", "--listen", &format!("127.0.0.1:{port}")]);
        command.arg("--data-dir").arg(&self.data_dir).arg("--config").arg(&self.config_path).args(&self.args);
        // The developer's own database, proxy or Tollgate settings must not reach the server under test.
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin").env("HOME", &self.folder);
        command.envs(std::env::vars_os().filter(|(name, _)| name == "RUST_LOG" || name == "RUST_BACKTRACE"));
        if let Some(url) = &self.database {
            command.env("DATABASE_URL", url).env("TOLLGATE_CLUSTER_KEY", CLUSTER_KEY);
        }
        command.envs(self.env.iter().cloned());
        command.stdout(File::create(self.folder.join("stdout")).expect("a file for standard output"));
        Server::spawn(command, &self.folder.join("log"))
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned()
    }
}

/// A running server. Dropping it stops the server, and shows the end of its log if the test is failing.
pub struct TestApp {
    server: Server,
    url: String,
    settings: Builder,
}

impl TestApp {
    pub fn builder() -> Builder {
        let folder = scratch_dir("app", 0o755);
        Builder {
            data_dir: folder.join("data"),
            config_path: folder.join("tollgate.toml"),
            folder,
            config: String::new(),
            env: Vec::new(),
            args: Vec::new(),
            wrapper: Vec::new(),
            account: None,
            database: None,
            private_cluster: false,
        }
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// Starts one node for each role, on one new database and with one configuration.
    pub async fn cluster<const N: usize>(roles: [&str; N], config: &str) -> [Self; N] {
        let database = Postgres::shared().create_database();
        let node = |role| {
            let builder = Self::builder().database(&database).config(config).args(["--role", role]);
            builder.env("TOLLGATE_ADMIN_TOKEN", "the-admin-token-of-a-whole-cluster").start()
        };
        let mut started = futures_util::future::join_all(roles.map(node)).await.into_iter();
        roles.map(|_| started.next().expect("a node for each role"))
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("the server printed its port")
    }

    /// The port of the previews' listener.
    pub fn preview_port(&self) -> u16 {
        let address = self.printed("previews on ").expect("the server printed where it serves previews");
        address.rsplit(':').next().and_then(|port| port.parse().ok()).expect("an address has a port")
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// The most memory that the server's own process has had resident.
    pub fn peak_memory_kb(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the server runs");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
        peak.expect("a process has a peak")
    }

    pub fn data_dir(&self) -> &Path {
        &self.settings.data_dir
    }

    pub fn config_path(&self) -> &Path {
        &self.settings.config_path
    }

    pub fn database_url(&self) -> &str {
        self.settings.database.as_deref().expect("a private cluster has no URL")
    }

    /// How `psql` and its kin reach the database, also a private one.
    fn connection(&self) -> String {
        let private = || format!("postgres://tollgate@/postgres?host={}/postgres", self.data_dir().display());
        self.settings.database.clone().unwrap_or_else(private)
    }

    pub fn sql(&self, sql: &str) -> String {
        psql(&self.connection(), sql)
    }

    /// What `pg_dump` gives.
    pub async fn dump(&self) -> String {
        run(tokio::process::Command::new(Postgres::program("pg_dump")).arg(self.connection())).await
    }

    /// The log as JSON Lines, narrowed by a query such as `type=call`.
    pub async fn export(&self, query: &str) -> String {
        let reply = self.admin().get(&format!("/v1/audit/export?{query}")).await;
        reply.expect(200);
        reply.text()
    }

    /// Runs `tollgate audit verify`, and returns whether it succeeded and what it said.
    pub async fn verify(&self, args: &[&str]) -> (bool, String) {
        let output = self.command().args(["audit", "verify"]).args(args).output().await.expect("the command runs");
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    }

    pub fn sign_in_url(&self) -> String {
        self.printed("sign in at ").expect("the server printed a sign-in link")
    }

    /// Standard error, across restarts.
    pub fn log(&self) -> String {
        self.settings.read("log")
    }

    pub fn anonymous(&self) -> Client {
        Client::new(&self.url, "")
    }

    pub fn admin(&self) -> Client {
        let token = match self.settings.env.iter().find(|(name, _)| name == "TOLLGATE_ADMIN_TOKEN") {
            Some((_, token)) => token.to_string_lossy().into_owned(),
            None => fs::read_to_string(self.data_dir().join("admin-token")).expect("the admin token"),
        };
        Client::new(&self.url, token.trim())
    }

    /// A client with a new token.
    pub async fn client(&self, name: &str, role: &str) -> Client {
        let created = self.admin().post("/v1/tokens", json!({"name": name, "role": role})).await.expect(201);
        Client::new(&self.url, created["token"].as_str().expect("a token"))
    }

    pub async fn agent(&self) -> Client {
        self.client(&unique("agent"), "agent").await
    }

    pub async fn reviewer(&self) -> Client {
        self.client(&unique("reviewer"), "reviewer").await
    }

    pub async fn observer(&self) -> Client {
        self.client(&unique("observer"), "observer").await
    }

    /// A session that belongs to a new agent, and whose approvals the admin decides.
    pub async fn session(&self, settings: Value) -> Session {
        let mut session = self.agent().await.session(settings).await;
        session.admin = self.admin();
        session
    }

    pub async fn unasked_session(&self) -> Session {
        self.session(json!({"approval_mode": "never"})).await
    }

    /// The binary, set up to talk to this server as its admin.
    pub fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(binary());
        command.env("TOLLGATE_URL", &self.url).env("TOLLGATE_TOKEN", self.admin().token());
        command.env("TOLLGATE_DATA_DIR", self.data_dir()).env("NO_PROXY", "127.0.0.1").kill_on_drop(true);
        command
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.server.end(Signal::SIGKILL);
    }

    /// Sends SIGTERM and waits for the server to drain.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    /// Waits for the server to end.
    pub async fn exited(&mut self) -> ExitStatus {
        exited(&mut self.server).await
    }

    /// Kills the server if it is running, and starts it again on the same port, data and database.
    pub async fn restart(&mut self) {
        self.kill();
        self.server = self.settings.spawn(self.port());
        self.wait_until_ready().await;
    }

    async fn wait_until_ready(&mut self) {
        let mut backoff = Backoff::new("the server to be ready");
        loop {
            if let Some(status) = self.server.exit_status() {
                panic!("the server ended with {status}");
            }
            if let Some(url) = self.printed("listening on ") {
                self.url = url;
                // A test that turns on TLS holds the certificate, so it alone can ask.
                if self.url.starts_with("https:") || self.anonymous().get("/readyz").await.status == 200 {
                    return;
                }
            }
            backoff.pause().await;
        }
    }

    fn printed(&self, prefix: &str) -> Option<String> {
        let stdout = self.settings.read("stdout");
        stdout.split_inclusive('\n').find_map(|line| Some(line.strip_prefix(prefix)?.strip_suffix('\n')?.to_owned()))
    }
}

impl Drop for TestApp {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- the log of the server at {}\n{tail}", self.url);
        }
    }
}

async fn exited(server: &mut Server) -> ExitStatus {
    let mut backoff = Backoff::new("the server to exit");
    loop {
        match server.exit_status() {
            Some(status) => return status,
            None => backoff.pause().await,
        }
    }
}
