//! A sandbox with one session, and short ways to run things in it.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tollgate_sandbox::*;

/// Turns each `async fn name(host: Host)` into one test per backend, and one more in a fork.
macro_rules! on_every_backend {
    ($(async fn $name:ident($host:ident: Host) $body:block)*) => {$(
        async fn $name($host: Host) $body

        mod $name {
            use tollgate_sandbox::SandboxType;

            #[tokio::test]
            async fn namespaces() {
                // Spawned, to show that every future here may move between threads.
                tokio::spawn(async { super::$name(super::Host::new(SandboxType::Namespaces).await).await }).await.unwrap();
            }

            #[tokio::test]
            async fn fork() {
                super::$name(super::Host::new(SandboxType::Namespaces).await.with_layers().await).await;
            }

            #[tokio::test]
            async fn bubblewrap() {
                super::$name(super::Host::new(SandboxType::Bubblewrap).await).await;
            }

            #[tokio::test]
            async fn landlock() {
                if crate::harness::kernel_suits_landlock() {
                    super::$name(super::Host::new(SandboxType::Landlock).await).await;
                } else {
                    crate::harness::assert_landlock_is_refused().await;
                }
            }
        }
    )*};
}

/// The service that answers requests in these tests. It understands `read PATH`, `write PATH`, `relay` (from its
/// descriptor) and `panic`, and echoes anything else.
pub fn service(request: &[u8], mut fds: Vec<OwnedFd>) -> Vec<u8> {
    let text = std::str::from_utf8(&request[..request.len().min(4096)]).unwrap_or_default();
    let result = match text.split_once(' ').unwrap_or((text, "")) {
        ("read", path) => fs::read(path),
        ("write", path) => fs::File::create(path).and_then(|mut file| file.write_all(b"served")).map(|()| b"ok".into()),
        ("relay", _) => std::io::read_to_string(fs::File::from(fds.remove(0))).map(String::into_bytes),
        ("panic", _) => panic!("as asked"),
        _ => Ok(request.into()),
    };
    result.unwrap_or_else(|_| b"refused".into())
}

/// A temporary folder that the cells' user can enter.
pub fn open_folder() -> TempDir {
    tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap()
}

/// Whether the kernel is new enough for the `landlock` backend. It goes by the kernel's version and not by what the
/// sandbox finds, so that no test can pass by being refused.
pub fn kernel_suits_landlock() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([6, 12])
}

pub async fn assert_landlock_is_refused() {
    let folder = open_folder();
    let started = Sandbox::start(Config { backend: Some(SandboxType::Landlock), ..Config::new(folder.path()) }).await;
    assert!(started.err().unwrap().to_string().contains("landlock: before Linux 6.12"));
}

pub struct Host {
    pub sandbox: Sandbox,
    pub backend: SandboxType,
    pub folder: TempDir,
    pub is_fork: bool,
}

impl Host {
    pub async fn new(backend: SandboxType) -> Self {
        let folder = open_folder();
        fs::create_dir(folder.path().join("data")).unwrap();
        fs::write(folder.path().join("data/token"), "secret").unwrap();
        let hidden = vec![folder.path().join("data")];
        let config = Config { backend: Some(backend), hidden, ..Config::new(folder.path().join("data/sessions")) };
        Self { sandbox: Sandbox::start(config).await.unwrap(), backend, folder, is_fork: false }
    }

    /// Puts frozen layers beneath the session's folders, as a fork has.
    pub async fn with_layers(self) -> Self {
        let mut stack = Stack::default();
        for (layer, script) in [("older", "mkdir old ~/old; touch old/file"), ("newer", "rm -r old ~/old")] {
            let session = self.session().await;
            session.ok(script).await;
            session.cell.close().await;
            stack.layers.insert(0, layer.into());
            stack.start.clone_from(&stack.layers);
            self.sandbox.freeze("one", &stack).await.unwrap();
        }
        Self { is_fork: true, ..self }
    }

    /// Changes the workspace from outside the session's view: on the host or, for a fork, in a view with no carve-outs.
    pub async fn edit_beside(&self, session: &Session, script: &str) {
        if self.is_fork {
            self.session_in(session.cell.clone(), CellSpec::new("one")).ok(script).await;
            return;
        }
        let edited =
            std::process::Command::new("sh").args(["-ec", script]).current_dir(self.managed_workspace()).status();
        assert!(edited.unwrap().success());
    }

    /// A host folder that the cells' user owns, so that only the sandbox stands in a command's way.
    pub fn outside(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join("file"), "outside\n").unwrap();
        if nix::unistd::geteuid().is_root() {
            for path in [&path, &path.join("file")] {
                std::os::unix::fs::chown(path, Some(Config::DEFAULT_USER_ID), Some(Config::DEFAULT_USER_ID)).unwrap();
            }
        }
        path
    }

    pub fn managed_workspace(&self) -> PathBuf {
        self.folder.path().join("data/sessions/one/workspace")
    }

    pub async fn session(&self) -> Session {
        self.open(CellSpec::new("one")).await
    }

    pub async fn open(&self, spec: CellSpec) -> Session {
        self.session_in(self.sandbox.open_cell(spec.clone()).await.unwrap(), spec)
    }

    pub fn session_in(&self, cell: Cell, spec: CellSpec) -> Session {
        let policy = self.sandbox.policy(&spec, Preset::WorkspaceWrite);
        let view = cell.view(ViewSpec { kind: ViewKind::Normal, policy: policy.clone() });
        let env = self.sandbox.environment(&spec).into_iter().collect();
        Session { cell, view, policy, paths: self.sandbox.paths(&spec), env }
    }

    /// Whether the backend lacks `ability`; if so, the report must say that.
    pub fn lacks(&self, ability: Ability) -> bool {
        assert_eq!(self.sandbox.report().lacks.contains(&ability), !self.sandbox.has(ability));
        !self.sandbox.has(ability)
    }

    pub fn assert_refuses<T>(&self, ability: Ability, result: Result<T>) {
        let message = result.err().expect("a refusal").to_string();
        assert!(
            message.contains(&format!("the {} sandbox cannot {}", self.backend, ability.description())),
            "{message}"
        );
    }
}

#[derive(Clone)]
pub struct Session {
    pub cell: Cell,
    pub view: View,
    pub policy: FileSystemPolicy,
    pub paths: CellPaths,
    pub env: Vec<(String, String)>,
}

impl Session {
    /// The same session through another view. Relative paths are in the workspace.
    pub fn through(&self, kind: ViewKind, entries: &[(&str, Access)]) -> Self {
        let mut policy = self.policy.clone();
        for (path, access) in entries {
            policy.set(self.paths.workspace.join(path), *access);
        }
        Self { view: self.cell.view(ViewSpec { kind, policy: policy.clone() }), policy, ..self.clone() }
    }

    pub fn command(&self, script: &str, io: Io) -> Command {
        let argv = vec!["bash".into(), "-c".into(), script.into()];
        Command {
            argv,
            cwd: self.paths.workspace.clone(),
            env: self.env.clone(),
            io,
            extra: Vec::new(),
            tag: 7,
            look_for: None,
        }
    }

    pub async fn spawn(&self, script: &str) -> Result<Child> {
        self.view.spawn(self.command(script, Io::Merged { stdin: false })).await
    }

    pub async fn run(&self, script: &str) -> (Exit, String) {
        finish(self.spawn(script).await.unwrap()).await
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub async fn ok(&self, script: &str) -> String {
        let (exit, output) = self.run(script).await;
        assert_eq!(exit.outcome, Outcome::Exited(0), "{script}: {output}");
        output
    }

    /// Runs scripts that must each start, and then fail.
    pub async fn denied(&self, scripts: &[&str]) {
        for script in scripts {
            let (exit, output) = self.run(script).await;
            assert!(matches!(exit.outcome, Outcome::Exited(1..=126)), "{script}: {exit:?} {output}");
        }
    }

    pub async fn ask(&self, verb: &str, path: impl AsRef<Path>) -> String {
        let request = format!("{verb} {}", self.paths.workspace.join(path).display());
        String::from_utf8(self.view.request(request.as_bytes(), Vec::new()).await.unwrap()).unwrap()
    }

    pub async fn is_running(&self, word: &str) -> bool {
        self.cell.processes().await.unwrap().iter().any(|process| process.command.iter().any(|found| found == word))
    }
}

/// Waits for the exit, and returns what was printed up to then.
pub async fn finish(mut child: Child) -> (Exit, String) {
    let (mut stdout, mut output) = (child.stdout.take().unwrap(), Vec::new());
    let exit = loop {
        tokio::select! {
            exit = child.wait() => break exit.unwrap(),
            read = stdout.read_buf(&mut output) => if read.unwrap() == 0 { break child.wait().await.unwrap() },
        }
    };
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = stdout.try_read(&mut buffer) {
        output.extend(&buffer[..count]);
    }
    (exit, String::from_utf8_lossy(&output).into_owned())
}

pub async fn read_until(child: &mut Child, marker: &str) {
    let mut output = Vec::new();
    while !String::from_utf8_lossy(&output).contains(marker) {
        let read = child.stdout.as_mut().unwrap().read_buf(&mut output).await.unwrap();
        assert_ne!(read, 0, "no `{marker}` in {}", String::from_utf8_lossy(&output));
    }
}

pub async fn eventually<F: Future<Output = bool>>(what: &str, condition: impl Fn() -> F) {
    for _ in 0..3000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never happened: {what}");
}

/// The host's processes that have `word` among their arguments.
pub fn on_the_host(word: &str) -> Vec<PathBuf> {
    let has_word = |folder: &PathBuf| {
        fs::read(folder.join("cmdline"))
            .is_ok_and(|line| line.split(|byte| *byte == 0).any(|found| found == word.as_bytes()))
    };
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(has_word).collect()
}

/// A length of sleep that no other test uses.
pub fn unique_seconds(host: &Host) -> String {
    format!("300.{}", std::os::unix::fs::MetadataExt::ino(&host.folder.path().metadata().unwrap()))
}
