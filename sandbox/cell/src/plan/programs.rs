//! The programs that Tollgate puts on a cell's `PATH`.
//!
//! On another root filesystem they must not depend on its C library. So there the host's libraries come along, and each
//! name is a small script that starts the program with the host's loader.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::{ALIASES, BIN_DIR, CellPlan, FALLBACK_DIR, LIB_DIR, Mount, What, image, terminfo};
use crate::wire::{AS_ROOT_FLAG, SUDO_FLAG};

/// The folder of terminal descriptions, within that of the programs.
pub(crate) const TERMINFO: &str = "terminfo";
/// The shell that the tools use, for a root filesystem that has none of that name.
const HOST_BASH: &str = "/bin/bash";
/// The package managers that refuse to work unless they are root. In an image they need no `sudo`.
const PACKAGE_MANAGERS: [&str; 10] = [
    "/usr/bin/apt",
    "/usr/bin/apt-get",
    "/usr/bin/dpkg",
    "/sbin/apk",
    "/usr/bin/dnf",
    "/usr/bin/microdnf",
    "/usr/bin/yum",
    "/usr/bin/rpm",
    "/usr/bin/zypper",
    "/usr/bin/pacman",
];
const NO_SUDO: &str = "#!/bin/sh\necho 'sudo: the system is read-only in this session. To install packages or change \
                       it, use a session that has an image.' >&2\nexit 1\n";

/// The files that need no mount, by their names within the folder of the programs. All may be executed.
pub(crate) fn plain_files() -> [(PathBuf, Vec<u8>); 2] {
    [("sudo".into(), NO_SUDO.into()), (Path::new(TERMINFO).join("d/dumb"), terminfo::dumb())]
}

pub(super) fn mounts(cell: &CellPlan) -> Vec<Mount> {
    let (bin, lib) = (Path::new(BIN_DIR), Path::new(LIB_DIR));
    let files = plain_files().into_iter().filter(|(name, _)| !(cell.writable_system && name == "sudo"));
    let mut mounts: Vec<_> = files.map(|(name, content)| What::Script(content.into()).at(bin.join(name))).collect();
    // An upgrade may have removed a file from under a running server.
    let bind = |file: &Path, target: PathBuf| {
        Some(What::Bind { source: file.canonicalize().ok()?, writable: false }.at(target))
    };
    let Some(rootfs) = &cell.rootfs else {
        mounts.extend(bind(&cell.program, bin.join("tollgate")));
        mounts.extend(ALIASES.map(|alias| What::Link("tollgate".into()).at(bin.join(alias))));
        return mounts;
    };

    let names = cell.libraries.iter().filter_map(|library| library.file_name()?.to_str());
    let loader = names.into_iter().find(|name| name.starts_with("ld-"));
    let loader = loader.map(|name| format!("{LIB_DIR}/{name} --library-path {LIB_DIR} ")).unwrap_or_default();
    let script =
        |words: &str| What::Script(format!("#!/bin/sh\nexec {loader}{LIB_DIR}/{words} \"$@\"\n").as_bytes().into());
    let own = cell.libraries.iter().map(PathBuf::as_path).chain([Path::new(HOST_BASH)]);
    mounts.extend(own.filter_map(|file| bind(file, lib.join(file.file_name()?))));
    mounts.extend(bind(&cell.program, lib.join("tollgate")));
    mounts.push(script("bash").at(Path::new(FALLBACK_DIR).join("bash")));
    mounts.push(script("tollgate").at(bin.join("tollgate")));
    mounts.extend(ALIASES.map(|alias| script("tollgate --codex-run-as-apply-patch").at(bin.join(alias))));
    if cell.writable_system {
        mounts.push(script(&format!("tollgate {SUDO_FLAG}")).at(bin.join("sudo")));
        for path in PACKAGE_MANAGERS.into_iter().filter(|path| image::has(rootfs, path)) {
            let name = Path::new(path).file_name().unwrap_or_default();
            mounts.push(script(&format!("tollgate {AS_ROOT_FLAG} {path}")).at(bin.join(name)));
        }
    }
    mounts
}

/// The shared libraries of `program`, which is this binary, and of the host's shell, with their loader.
pub(crate) fn libraries(program: &Path) -> Vec<PathBuf> {
    static FOUND: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let list = |file: &Path| {
        let listed = Command::new("ldd").arg(file).stdin(Stdio::null()).output();
        String::from_utf8_lossy(&listed.map(|output| output.stdout).unwrap_or_default()).into_owned()
    };
    let find = || {
        let listed = list(program) + &list(Path::new(HOST_BASH));
        let mut found: Vec<PathBuf> =
            listed.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect();
        found.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
        found.dedup_by(|one, other| one.file_name() == other.file_name());
        found
    };
    FOUND.get_or_init(find).clone()
}
