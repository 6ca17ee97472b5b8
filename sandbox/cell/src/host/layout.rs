//! Where a session's folders are, on the host and inside, and the plan, policy and environment that follow from that.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use crate::backend::{Ability, SandboxType};
use crate::error::{Error, Result};
use crate::filesystem::{Access, FileSystemPolicy, Preset, normalize};
use crate::plan::{
    ALIASES, BIN_DIR, CellPlan, FALLBACK_DIR, GIT_CONFIG, HOST_BIN_DIR, Root, RootKind, SYSTEM, USER_NAME, git_config,
    programs, system,
};
use crate::spec::{CellPaths, CellSpec, Config, Workspace};
use crate::toolchains::Toolchains;

/// The folders in a session's state folder. Commands may own and write these, but never the state folder itself.
pub(super) const FOLDERS: [&str; 8] = ["workspace", "home", "tmp", "store", "journals", "scratch", SYSTEM, "work"];
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) struct Layout {
    pub backend: SandboxType,
    pub user: Option<u32>,
    pub state_root: PathBuf,
    program: PathBuf,
    hidden: Vec<PathBuf>,
    toolchains: Toolchains,
}

impl Layout {
    pub(super) fn new(config: &Config, backend: SandboxType) -> Result<Self> {
        if config.user_id == 0 {
            return Err(Error::Setup("the sandbox's user id must not be 0: a command never runs as root".into()));
        }
        let made = DirBuilder::new().recursive(true).create(&config.state_root);
        let state_root =
            made.and_then(|()| config.state_root.canonicalize()).map_err(setup_error("make", &config.state_root))?;
        let user = nix::unistd::geteuid().is_root().then_some(config.user_id);
        let mode = if user.is_some() { 0o711 } else { 0o700 };
        fs::set_permissions(&state_root, fs::Permissions::from_mode(mode))
            .map_err(setup_error("protect", &state_root))?;
        let hidden =
            config.hidden.iter().filter_map(|path| path.canonicalize().ok()).chain([state_root.clone()]).collect();
        let toolchains = Toolchains::find(&config.toolchains, |name| std::env::var_os(name).map(Into::into))?;
        let layout = Self { backend, user, state_root, program: std::env::current_exe()?, hidden, toolchains };
        if !backend.has_mounts() {
            layout.link_program().map_err(setup_error("make", &layout.bin()))?;
        }
        Ok(layout)
    }

    fn bin(&self) -> PathBuf {
        if self.backend.has_mounts() { BIN_DIR.into() } else { self.state_root.join(HOST_BIN_DIR) }
    }

    fn link_program(&self) -> io::Result<()> {
        fs::create_dir_all(self.bin())?;
        fs::set_permissions(self.bin(), fs::Permissions::from_mode(0o755))?;
        let fresh = self.bin().join(format!(".{}", std::process::id()));
        for name in ALIASES.into_iter().chain(["tollgate"]) {
            symlink(&self.program, &fresh)?;
            fs::rename(&fresh, self.bin().join(name))?;
        }
        for (name, content) in programs::plain_files() {
            let folders = name.ancestors().skip(1).map(|folder| self.bin().join(folder));
            for folder in folders.collect::<Vec<_>>().into_iter().rev() {
                fs::create_dir_all(&folder)?;
                fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
            }
            fs::write(&fresh, content)?;
            fs::set_permissions(&fresh, fs::Permissions::from_mode(0o755))?;
            fs::rename(&fresh, self.bin().join(name))?;
        }
        Ok(())
    }

    pub(super) fn state(&self, name: &str) -> Result<PathBuf> {
        Ok(self.state_root.join(plain_name(name)?))
    }

    pub(super) fn paths(&self, spec: &CellSpec) -> CellPaths {
        let inside = ["/workspace", "/home/agent", "/tmp", "/run/tollgate/store", "/run/tollgate/journals"];
        let [managed, home, tmp, store, journals] = std::array::from_fn(|index| {
            if self.backend.has_mounts() {
                inside[index].into()
            } else {
                self.state_root.join(&spec.name).join(FOLDERS[index])
            }
        });
        let workspace = match &spec.workspace {
            Workspace::Managed => managed,
            Workspace::Attached(path) => path.clone(),
        };
        CellPaths { workspace, home, tmp, store, journals }
    }

    /// The toolchains that a cell gets. One with another root filesystem gets none, since they would not run on its
    /// libraries.
    fn toolchains(&self, spec: &CellSpec) -> Option<&Toolchains> {
        spec.rootfs.is_none().then_some(&self.toolchains)
    }

    fn readable<'a>(&'a self, spec: &'a CellSpec) -> impl Iterator<Item = &'a PathBuf> {
        spec.readable_roots.iter().chain(self.toolchains(spec).into_iter().flat_map(|found| &found.readable))
    }

    pub(super) fn policy(&self, spec: &CellSpec, preset: Preset) -> FileSystemPolicy {
        let paths = self.paths(spec);
        let work = if preset == Preset::WorkspaceWrite { Access::Write } else { Access::Read };
        let mut policy: FileSystemPolicy = self.readable(spec).map(|path| (path, Access::Read)).collect();
        match &spec.rootfs {
            Some(_) => policy.set("/", if spec.writable_system { work } else { Access::Read }),
            None => system::readable().for_each(|path| policy.set(path, Access::Read)),
        }
        for path in spec.attached.iter().chain([&paths.workspace]) {
            policy.set(path, work);
        }
        policy = policy.with(&paths.home, Access::Write).with(&paths.tmp, Access::Write);
        // Else the session's own /tmp or image would stand in for a host folder of the same name, and take its writes.
        let is_own = |entry: &Path| entry == paths.tmp || (spec.writable_system && entry == "/");
        for root in spec.grantable_roots.iter().filter(|root| **root != paths.tmp) {
            if policy.governing(root).is_some_and(|(entry, _)| is_own(entry)) {
                policy.set(root, Access::None);
            }
        }
        policy
    }

    pub(super) fn environment(&self, spec: &CellSpec) -> BTreeMap<String, String> {
        let (paths, toolchains) = (self.paths(spec), self.toolchains(spec));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let folders = toolchains.into_iter().flat_map(|found| &found.path).map(|folder| text(folder));
        let path: Vec<_> = [text(&self.bin())]
            .into_iter()
            .chain(folders)
            .chain([SYSTEM_PATH.into()])
            .chain(spec.rootfs.as_ref().map(|_| FALLBACK_DIR.into()))
            .collect();
        let own = [
            ("PATH", path.join(":")),
            ("HOME", text(&paths.home)),
            ("TMPDIR", text(&paths.tmp)),
            ("USER", USER_NAME.into()),
            ("LOGNAME", USER_NAME.into()),
            ("SHELL", "/bin/bash".into()),
            ("LANG", "C.UTF-8".into()),
            ("TERMINFO", text(&self.bin().join(programs::TERMINFO))),
        ];
        let mut variables: BTreeMap<String, String> =
            own.into_iter().map(|(name, value)| (name.into(), value)).collect();
        if spec.rootfs.is_none() {
            // The file is named, since each build of git looks in a place of its own.
            let folder = if self.backend.has_mounts() { "/etc".into() } else { self.bin() };
            variables.insert("GIT_CONFIG_SYSTEM".into(), text(&folder.join(GIT_CONFIG)));
        }
        if !spec.writable_system {
            // Else gems go among the system's, and Bundler asks for `sudo`.
            variables.insert("GEM_HOME".into(), text(&paths.home.join(".gem")));
        }
        if let Some(toolchains) = toolchains {
            variables.extend(toolchains.variables.clone());
        }
        variables
    }

    /// Turns a spec into a plan, without any I/O. [`prepare`] later resolves the links in the operator's paths.
    pub(super) fn plan(&self, spec: &CellSpec) -> Result<CellPlan> {
        let needs = [
            (Ability::Network, spec.network),
            (Ability::Environments, spec.rootfs.is_some()),
            (Ability::Rehearsal, spec.rehearsal.is_some()),
        ];
        if let Some((ability, _)) = needs.into_iter().find(|(ability, needed)| *needed && !self.backend.has(*ability)) {
            return Err(Error::Unsupported { backend: self.backend, ability });
        }
        for name in spec.files.iter().map(|(name, _)| name).chain(&spec.rehearsal) {
            plain_name(name)?;
        }
        let (state, paths) = (self.state(&spec.name)?, self.paths(spec));
        let own = [&paths.workspace, &paths.home, &paths.tmp, &paths.store, &paths.journals].into_iter().zip(FOLDERS);
        let own =
            own.map(|(inside, name)| Root { source: state.join(name), inside: inside.clone(), kind: RootKind::State });
        let mut roots: Vec<Root> = own.collect();
        if let Workspace::Attached(path) = &spec.workspace {
            roots[0] = host_root(path, RootKind::Attached)?;
        }
        let attached = spec.attached.iter().map(|path| host_root(path, RootKind::Attached));
        let grantable = spec.grantable_roots.iter().map(|path| host_root(path, RootKind::Grantable));
        let readable = self.readable(spec).map(|path| host_root(path, RootKind::Readable));
        roots.extend(attached.chain(grantable).chain(readable).collect::<Result<Vec<_>>>()?);
        Ok(CellPlan {
            backend: self.backend,
            user: self.user,
            program: self.program.clone(),
            state,
            paths,
            roots,
            hidden: self.hidden.clone(),
            rootfs: spec.rootfs.clone(),
            writable_system: spec.writable_system && spec.rootfs.is_some(),
            libraries: Vec::new(),
            files: spec.files.clone(),
            git_config: Default::default(),
            rehearsal: spec.rehearsal.clone(),
            stack: Default::default(),
            capture: spec.network || spec.rehearsal.is_some(),
            limits: spec.limits,
        })
    }
}

/// Makes the state folder if it is new, reads git's settings, and follows the links in the operator's paths.
pub(super) fn prepare(cell: &mut CellPlan) -> Result<()> {
    super::layers::prepare(cell)?;
    make_state(cell).map_err(setup_error("make", &cell.state))?;
    cell.git_config = git_config::of_the_host();
    if cell.rootfs.is_some() {
        cell.libraries = programs::libraries(&cell.program);
    }
    if cell.backend == SandboxType::Landlock {
        write_git_config(cell).map_err(setup_error("write git's settings for", &cell.state))?;
    }
    let named = cell.roots.iter_mut().filter(|root| matches!(root.kind, RootKind::Grantable | RootKind::Readable));
    for path in named.map(|root| &mut root.source).chain(&mut cell.rootfs) {
        *path = path.canonicalize().map_err(setup_error("use", path))?;
    }
    // A hidden path must also be hidden under the name by which a linked root shows it.
    let aliases =
        cell.roots.iter().filter(|root| root.kind != RootKind::State && root.source != root.inside).flat_map(|root| {
            cell.hidden
                .iter()
                .filter_map(|path| Some(normalize(&root.inside.join(path.strip_prefix(&root.source).ok()?))))
        });
    let aliases: Vec<_> = aliases.collect();
    cell.hidden.extend(aliases);
    Ok(())
}

/// All cells without mounts read one file, so it is replaced whole.
fn write_git_config(cell: &CellPlan) -> io::Result<()> {
    let folder = cell.state.with_file_name(HOST_BIN_DIR);
    let path = folder.join(GIT_CONFIG);
    if fs::read(&path).is_ok_and(|known| *known == *cell.git_config) {
        return Ok(());
    }
    let fresh = path.with_extension(cell.state.file_name().unwrap_or_default());
    fs::write(&fresh, &cell.git_config)?;
    fs::set_permissions(&fresh, fs::Permissions::from_mode(0o644))?;
    fs::rename(fresh, path)
}

/// Makes the state folder and the folders in it. Each gets its owner every time, in case a crash came between making it
/// and setting that.
fn make_state(cell: &CellPlan) -> io::Result<()> {
    let make = |path: &Path, mode| DirBuilder::new().recursive(true).mode(mode).create(path);
    make(&cell.state, 0o711)?;
    fs::set_permissions(&cell.state, fs::Permissions::from_mode(0o711))?;
    let is_used = |name: &&str| match *name {
        "scratch" => !cell.backend.has_mounts(),
        SYSTEM | "work" => cell.writable_system,
        _ => true,
    };
    for folder in FOLDERS.into_iter().filter(is_used).map(|name| cell.state.join(name)) {
        make(&folder, 0o700)?;
        if cell.user.is_some() {
            chown(&folder, cell.user, cell.user)?;
        }
    }
    Ok(())
}

fn host_root(path: &Path, kind: RootKind) -> Result<Root> {
    let inside = normalize(path);
    if !path.is_absolute() {
        return Err(Error::Refused(format!("{} is not an absolute path", path.display())));
    }
    if let Some(own) = ["/run/tollgate", "/proc", "/dev"].into_iter().find(|own| Path::new(own).starts_with(&inside)) {
        return Err(Error::Refused(format!(
            "{} would cover the sandbox's own {own}; name folders in it",
            path.display()
        )));
    }
    Ok(Root { source: inside.clone(), inside, kind })
}

pub(super) fn plain_name(name: &str) -> Result<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && !name.is_empty() && !name.starts_with('.') {
        return Ok(name);
    }
    Err(Error::Refused(format!("`{name}` cannot name a file: use letters, digits, `-`, `_` and, after the first, `.`")))
}

fn setup_error(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let what = format!("cannot {verb} {}", path.display());
    move |error| Error::Setup(format!("{what}: {error}"))
}
