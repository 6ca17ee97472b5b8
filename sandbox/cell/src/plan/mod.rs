//! The mount plan: what a cell and each of its views contain, whichever backend builds them.

pub(crate) mod check;
pub(crate) mod git_config;
pub(crate) mod image;
mod machine;
pub(crate) mod programs;
pub(crate) mod system;
mod terminfo;
pub(crate) mod view;
pub(crate) mod withheld;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::SandboxType;
use crate::limits::Limits;
use crate::spec::CellPaths;
use crate::stack::Stack;

pub const FILES_DIR: &str = "/run/tollgate/files";
pub(crate) const BIN_DIR: &str = "/run/tollgate/bin";
/// Programs that stand in for those that another root filesystem lacks. It is last on `PATH`.
pub(crate) const FALLBACK_DIR: &str = "/run/tollgate/fallback";
/// On another root filesystem: this binary, the host's shell and their libraries.
const LIB_DIR: &str = "/run/tollgate/lib";
pub(crate) const SCRATCH_DIR: &str = "/run/tollgate/scratch";
/// Under a backend without mounts, this folder beside the sessions' stands for `BIN_DIR`, and also holds `GIT_CONFIG`.
pub(crate) const HOST_BIN_DIR: &str = ".bin";
pub(crate) const GIT_CONFIG: &str = "gitconfig";
/// The folder, within a session's state folder, of what it has written over its image.
pub(crate) const SYSTEM: &str = "system";
/// The names that the binary answers to on a cell's `PATH`, besides `tollgate`.
pub(crate) const ALIASES: [&str; 2] = ["apply_patch", "applypatch"];
/// The user and group id that commands have inside a user namespace.
pub(crate) const INSIDE_ID: u32 = 1000;
pub(crate) const USER_NAME: &str = "agent";
pub(crate) const HOST_NAME: &str = "tollgate";

/// Everything that the helper processes need to build a cell.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CellPlan {
    pub backend: SandboxType,
    /// The host id to run as, if the server is root.
    pub user: Option<u32>,
    /// The binary, as the host sees it.
    pub program: PathBuf,
    /// The session's state folder on the host.
    pub state: PathBuf,
    pub paths: CellPaths,
    /// The folders that views may be given, with the workspace, `HOME` and `/tmp` first.
    pub roots: Vec<Root>,
    pub hidden: Vec<PathBuf>,
    pub rootfs: Option<PathBuf>,
    pub writable_system: bool,
    /// The host's libraries that our programs need on another root filesystem.
    pub libraries: Vec<PathBuf>,
    pub files: Vec<(String, Arc<[u8]>)>,
    /// What stands for the host's `/etc/gitconfig`.
    pub git_config: Arc<[u8]>,
    pub rehearsal: Option<String>,
    pub stack: Stack,
    /// Whether connections are captured for the gate.
    pub capture: bool,
    pub limits: Limits,
}

/// A host folder that views may be given, whole or in part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    /// Where the helper processes find it, by a path with no links.
    pub source: PathBuf,
    pub inside: PathBuf,
    pub kind: RootKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RootKind {
    /// Part of the session's state folder.
    State,
    Attached,
    Grantable,
    Readable,
}

impl Root {
    /// Where to find `path`, which is at or beneath this root.
    pub(crate) fn source_of(&self, path: &Path) -> PathBuf {
        self.source.components().chain(path.components().skip(self.inside.components().count())).collect()
    }
}

impl CellPlan {
    /// The workspace, `HOME` and `/tmp`.
    pub(crate) fn work_roots(&self) -> &[Root] {
        &self.roots[..3]
    }

    /// Whether commands write through an overlay, so that the init has to help them rename folders.
    pub(crate) fn writes_over_layers(&self) -> bool {
        self.rehearsal.is_none() && (self.writable_system || !self.stack.layers.is_empty())
    }

    /// The host's folders that count towards the disk limit.
    pub(crate) fn measured_folders(&self) -> Vec<PathBuf> {
        let managed = self.work_roots().iter().filter(|root| root.kind == RootKind::State);
        let checkpoints = self.source_of(&self.paths.store).join("checkpoints");
        managed.map(|root| root.source.clone()).chain([self.state.join(SYSTEM), checkpoints]).collect()
    }

    /// The most that one in-memory filesystem may hold.
    pub(crate) fn memory_bytes(&self) -> u64 {
        self.limits.memory_mb.max(2).saturating_mul(1 << 20) / 2
    }

    /// The deepest root that holds `path`; of two equally deep, the first.
    pub(crate) fn root_of(&self, path: &Path, eligible: impl Fn(RootKind) -> bool) -> Option<&Root> {
        let holding = self.roots.iter().filter(|root| eligible(root.kind) && path.starts_with(&root.inside));
        holding.rev().max_by_key(|root| root.inside.as_os_str().len())
    }

    /// Where the helper processes find what commands call `path`.
    pub(crate) fn source_of(&self, path: &Path) -> PathBuf {
        self.root_of(path, |_| true).map_or_else(|| path.into(), |root| root.source_of(path))
    }
}

/// One step of the plan. Missing targets are made as they are needed.
#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub target: PathBuf,
    pub what: What,
}

#[derive(Clone, Debug)]
pub(crate) enum What {
    Bind {
        source: PathBuf,
        writable: bool,
    },
    Memory {
        mode: u32,
        bytes: u64,
    },
    /// Makes the mount at the target read-only, now that everything beneath it is in place.
    Seal,
    /// Covers a file with a device on a `nodev` mount, which no capability can open.
    MaskFile,
    /// Covers a file with one that reads as empty.
    EmptyFile,
    File(Arc<[u8]>),
    /// A file that may be executed.
    Script(Arc<[u8]>),
    /// Covers a file of another filesystem with a read-only one that has this content.
    Cover(Arc<[u8]>),
    Folder,
    Link(PathBuf),
    Proc,
    /// The harmless devices, and private terminals.
    Devices,
}

impl What {
    pub(crate) fn at(self, target: impl Into<PathBuf>) -> Mount {
        Mount { target: target.into(), what: self }
    }
}

impl Mount {
    /// The same step, for a root that is being put together in `folder`.
    pub(crate) fn beneath(self, folder: &Path) -> Self {
        Self { target: beneath(folder, &self.target), ..self }
    }
}

/// Where the absolute `path` of another root is, when that root is at `folder`.
pub(crate) fn beneath(folder: &Path, path: &Path) -> PathBuf {
    folder.components().chain(path.components().skip(1)).collect()
}
