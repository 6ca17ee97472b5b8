//! Files, programs and processes on the machine that runs the tests.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::call::unique;

/// Statics are never dropped, so a second process cleans up: its input closes when this one ends, however it ends.
const JANITOR: &str = r#"read -r _
for attempt in 1 2 3 4 5; do chmod -R u+rwx "$1"; rm -rf "$1" && break; sleep "$attempt"; done"#;

/// Under `/var/tmp`, because a sandbox has a `/tmp` of its own in which a host path would mean something else.
static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("tollgate-test-").tempdir_in("/var/tmp").expect("a folder").keep();
    fs::set_permissions(&folder, Permissions::from_mode(0o711)).expect("our own folder");
    let mut janitor = Command::new("sh");
    janitor.args(["-c", JANITOR, "sh"]).arg(&folder).process_group(0);
    (folder, janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh"))
});

pub(crate) fn scratch_dir(prefix: &str, mode: u32) -> PathBuf {
    let folder = SCRATCH.0.join(unique(prefix));
    fs::create_dir(&folder).expect("a new scratch folder");
    fs::set_permissions(&folder, Permissions::from_mode(mode)).expect("our own folder");
    folder
}

/// A new folder that any account may write, so that only the sandbox can be what keeps a command out of it.
pub fn host_dir() -> PathBuf {
    scratch_dir("host", 0o777)
}

/// The `tollgate` that `TOLLGATE_TEST_BINARY` names, or else the one that Cargo built beside this test or benchmark.
pub fn binary() -> PathBuf {
    if let Some(given) = std::env::var_os("TOLLGATE_TEST_BINARY") {
        return given.into();
    }
    let this = std::env::current_exe().expect("the test's own path");
    this.ancestors().nth(2).expect("a test runs from target/PROFILE/deps").join("tollgate")
}

/// A copy of the binary that every account can reach, which a checkout under `/root` is not.
pub(crate) fn public_binary() -> PathBuf {
    static COPY: LazyLock<PathBuf> = LazyLock::new(|| {
        let copy = scratch_dir("bin", 0o755).join("tollgate");
        // In another process: a descriptor open for writing here would leak into a parallel fork and block `exec`.
        run_blocking(Command::new("install").arg(binary()).arg(&copy));
        copy
    });
    COPY.clone()
}

pub fn repo_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the kit is in tests/kit").to_owned()
}

/// Where `scripts/setup` installs libraries.
pub fn cache_dir() -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    cache.unwrap_or_else(|| std::env::home_dir().expect("a home").join(".cache")).join("tollgate")
}

pub(crate) fn installed(relative: &str) -> PathBuf {
    let path = cache_dir().join(relative);
    assert!(path.exists(), "{} is missing: run `scripts/setup test`", path.display());
    path
}

/// A program from the virtual environment that holds `tests/requirements.txt`.
pub fn venv_bin(name: &str) -> PathBuf {
    installed(&format!("venv/bin/{name}"))
}

pub fn python() -> PathBuf {
    venv_bin("python")
}

/// A tar archive of some installed Python packages, for a session that has no registry to install from.
pub async fn python_packages(names: &[&str]) -> Vec<u8> {
    let find = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    let folder = run(tokio::process::Command::new(python()).args(["-c", find])).await;
    let archive = host_dir().join("packages.tar");
    let mut tar = tokio::process::Command::new("tar");
    run(tar.arg("-cf").arg(&archive).args(["-C", &folder, "--exclude=__pycache__"]).args(names)).await;
    fs::read(archive).expect("tar made the archive")
}

/// The folder that holds the packages of `tests/package.json`.
pub fn node_modules() -> PathBuf {
    installed("node_modules")
}

/// The folder with a Debian system in `root.tar.gz`, and packages for it in `mirror`.
pub fn debian_dir() -> PathBuf {
    installed("debian/root.tar.gz").with_file_name("")
}

/// Words that run a program in a mount namespace of its own, after `mount` has run there with these arguments.
pub fn with_own_mount(arguments: &str) -> Vec<String> {
    let (enter, leave): (&[&str], _) = match nix::unistd::geteuid().is_root() {
        true => (&[], ""),
        false => (&["--map-current-user", "--keep-caps"], "setpriv --inh-caps=-all --ambient-caps=-all"),
    };
    let script = format!("mount {arguments} && exec {leave} \"$@\"");
    [&["unshare", "--mount"], enter, &["sh", "-c", &script, "sh"]].concat().into_iter().map(Into::into).collect()
}

/// The host's live processes whose command line, joined with spaces, contains `marker`.
pub fn processes_matching(marker: &str) -> Vec<u32> {
    let pids = fs::read_dir("/proc").expect("/proc").filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|pid| {
        fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).replace('\0', " ").contains(marker))
    })
    .collect()
}

/// Runs a program that must succeed, and returns what it printed.
pub async fn run(command: &mut tokio::process::Command) -> String {
    let output = command.kill_on_drop(true).output().await;
    stdout_of(command.as_std(), output)
}

/// Runs a script on the host, in `folder`.
pub async fn on_host(folder: &Path, script: &str) -> String {
    run(tokio::process::Command::new("bash").args(["-ec", script]).current_dir(folder).env("HOME", folder)).await
}

pub(crate) fn run_blocking(command: &mut Command) -> String {
    let output = command.output();
    stdout_of(command, output)
}

fn stdout_of(command: &Command, output: std::io::Result<std::process::Output>) -> String {
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}\n{stderr}", output.status);
    stdout.into_owned()
}
