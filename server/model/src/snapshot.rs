//! Snapshots, and what a session takes over from one.

use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tollgate_sandbox::{Access, CellPaths, Preset, normalize};
use utoipa::ToSchema;

use super::{
    Error, NodeId, PathAccess, Permission, Principal, Result, SandboxSettings, Session, SessionId, SnapshotId,
    TeamName, check_text,
    image::{ImageReference, PinnedImage},
    text_enum,
};

text_enum!(SnapshotOrigin { Requested = "requested", BeforeRestore = "before_restore", Recovered = "recovered" });

/// How the name of a turn begins that is a restore. The id of the snapshot from before it follows.
pub const RESTORE_TURN: &str = "restore-";

/// A session's workspace, `HOME` and system as they were at one moment.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Snapshot {
    pub id: SnapshotId,
    /// A name shares it with its team. It moves to the newest snapshot that is given it.
    pub name: Option<String>,
    /// What its files take on a disk, with those that it shares with other snapshots.
    pub bytes: i64,
    /// Whether `[storage]` has all of it.
    pub saved: bool,
    /// `before_restore` undoes a restore. `recovered` is what a worker had of a session that went on without it.
    pub origin: SnapshotOrigin,
    pub session_id: SessionId,
    pub node_id: NodeId,
    pub team: TeamName,
    pub principal: String,
    /// The principal's name.
    pub owner: String,
    pub created_at: DateTime<Utc>,
    /// Newest first.
    #[serde(skip)]
    pub layers: Vec<String>,
    #[serde(skip)]
    pub details: SnapshotDetails,
}

/// The settings that a snapshot's files depend on. Paths are relative to the workspace, or begin with `~`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotDetails {
    pub filesystem: Vec<PathAccess>,
    pub protected: Vec<PathBuf>,
    pub environment: Option<String>,
    pub image: Option<ImageReference>,
    pub pinned_image: Option<PinnedImage>,
}

/// What a restore did.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Restored {
    pub snapshot_id: SnapshotId,
    /// A snapshot of what the session had until now.
    pub previous_snapshot_id: SnapshotId,
    /// The turn that the restore counts as. Undoing it restores `previous_snapshot_id`.
    pub turn_id: String,
}

/// What a session gave up to go on without its worker.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct Loss {
    /// The `call_id` of each call whose changes may be gone, oldest first. At most 100 are named.
    pub calls: Vec<String>,
    pub total_calls: i64,
    /// What else may be gone, such as an upload.
    pub other: Vec<String>,
}

impl Loss {
    /// What the model is told.
    pub fn notice(&self) -> String {
        let mut lost = self.other.clone();
        if !self.calls.is_empty() {
            let more = self.total_calls - self.calls.len() as i64;
            let more = if more > 0 { format!(" and {more} later ones") } else { String::new() };
            lost.insert(0, format!("the calls {}{more}", self.calls.join(", ")));
        }
        let lost = if lost.is_empty() { "anything since the start".to_owned() } else { lost.join("; ") };
        format!(
            "This session's machine was lost. Its processes have ended, and its files are back at their last save. \
             Changes made by these may be gone, so check before you rely on them: {lost}."
        )
    }
}

pub fn check_snapshot_name(name: &str) -> Result<()> {
    check_text("name", name, 128)?;
    if name.trim() != name || name.trim_matches('.').is_empty() || name.parse::<SnapshotId>().is_ok() {
        return Err(Error::Invalid("name must not look like an id, be only dots, or begin or end with a space".into()));
    }
    Ok(())
}

impl Snapshot {
    pub fn is_seen_by(&self, caller: &Principal) -> bool {
        self.is_managed_by(caller) || self.name.is_some() && caller.role_in(&self.team).is_some()
    }

    /// Whether `caller` may delete it, or take its name.
    pub fn is_managed_by(&self, caller: &Principal) -> bool {
        caller.may_in(&self.team, Permission::Administer)
            || caller.id == self.principal && caller.role_in(&self.team).is_some()
    }
}

impl SnapshotDetails {
    pub fn of(session: &Session, paths: &CellPaths) -> Self {
        let portable = |path: &Path| {
            let path = normalize(&paths.workspace.join(path));
            let in_home = || Some(Path::new("~").join(path.strip_prefix(&paths.home).ok()?));
            path.strip_prefix(&paths.workspace).ok().map(|inside| Path::new(".").join(inside)).or_else(in_home)
        };
        let settings = &session.settings;
        let entries = settings.sandbox.filesystem.iter();
        Self {
            filesystem: entries
                .filter_map(|it| Some(PathAccess { path: portable(&it.path)?, access: it.access }))
                .collect(),
            protected: session.protected.iter().filter_map(|path| portable(path)).collect(),
            environment: settings.environment.clone(),
            image: settings.image.clone(),
            pinned_image: settings.pinned_image.clone(),
        }
    }

    pub fn protected_in(&self, paths: &CellPaths) -> Vec<PathBuf> {
        self.protected.iter().map(|path| placed(path, paths)).collect()
    }

    /// The entries that `sandbox` needs, in addition to or in place of its own, to give no more access than the
    /// snapshot's source had.
    pub fn narrowing(&self, sandbox: &SandboxSettings, paths: &CellPaths) -> Vec<PathAccess> {
        let theirs: Vec<_> = self.filesystem.iter().map(|it| (placed(&it.path, paths), it.access)).collect();
        let own = sandbox.filesystem.iter().map(|it| (normalize(&paths.workspace.join(&it.path)), it.access));
        let own: Vec<_> = own.collect();
        let base = if sandbox.mode == Preset::ReadOnly { Access::Read } else { Access::Write };
        let mut places: Vec<_> = theirs.iter().chain(&own).map(|(path, _)| path.clone()).collect();
        places.sort();
        places.dedup();
        // Outer paths come first, so each is judged with the entries that were added round it.
        let (mut result, mut added) = (own.clone(), Vec::new());
        for path in places {
            let access = access_at(&own, &path, base).min(access_at(&theirs, &path, Access::Write));
            if access != access_at(&result, &path, base) {
                result.push((path.clone(), access));
                added.push(PathAccess { path, access });
            }
        }
        added
    }
}

fn placed(portable: &Path, paths: &CellPaths) -> PathBuf {
    normalize(&portable.strip_prefix("~").map_or_else(|_| paths.workspace.join(portable), |rest| paths.home.join(rest)))
}

/// The access that the deepest entry round `path` gives. Of two for one path, the later counts.
fn access_at(entries: &[(PathBuf, Access)], path: &Path, otherwise: Access) -> Access {
    let round = entries.iter().filter(|(entry, _)| path.starts_with(entry));
    round.max_by_key(|(entry, _)| entry.components().count()).map_or(otherwise, |(_, access)| *access)
}
