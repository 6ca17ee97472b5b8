//! Tells a sandbox denial from an ordinary failure, and finds the narrowest widening that would help.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tollgate_files::Located;
use tollgate_model::{CommandAction, Result, Rights};
use tollgate_policy::{Intent, NamedPath, Symptom, paths_named_in_failure};
use tollgate_sandbox::{Access, FileSystemPolicy};
use tollgate_tools::{Captured, CommandRun, Outcome};

use crate::worker::{LiveSession, SessionPolicy};

/// How much of each end of a stream is searched.
const SEARCHED_BYTES: usize = 32 << 10;
const MOST_DENIALS: usize = 8;

/// An access to a path that the session's policy kept a command from.
pub(super) struct Denial {
    pub path: PathBuf,
    pub access: Access,
    /// The rights that would allow it, or `None` if it lies past the ceiling.
    pub widening: Option<Rights>,
}

impl Denial {
    pub fn fact(&self) -> Value {
        json!({"kind": "filesystem", "path": self.path, "access": self.access, "grantable": self.widening.is_some()})
    }

    /// Whether it is a write to where packages are installed, or a look at apt's lists, which only an image has.
    pub fn is_to_the_system(&self) -> bool {
        const SYSTEM: [&str; 8] = ["/usr", "/etc", "/opt", "/bin", "/lib", "/var/lib", "/var/cache", "/var/log"];
        let is_written = self.access == Access::Write && SYSTEM.iter().any(|folder| self.path.starts_with(folder));
        is_written || self.path.starts_with("/var/lib/apt")
    }

    pub fn what(&self) -> String {
        format!("{} {}", if self.access == Access::Write { "writing" } else { "reading" }, self.path.display())
    }
}

pub(super) fn has_failed(run: &CommandRun) -> bool {
    matches!(run.outcome, Outcome::Exited { exit_code } if exit_code != 0)
}

/// The paths that these runs complain about. A command that went on regardless counts only if it met a read-only
/// mount, as `git push -u` does when it cannot record the upstream branch.
pub(super) fn candidates(runs: &[CommandRun], cwd: &Path, known_safe: bool) -> Vec<NamedPath> {
    let mut named = Vec::new();
    for run in runs.iter().filter(|run| has_failed(run) || !known_safe) {
        for text in [&run.stderr, &run.stdout].into_iter().flat_map(ends) {
            if has_failed(run) || text.contains("ead-only file system") {
                let found = paths_named_in_failure(text, cwd).into_iter();
                named.extend(found.filter(|named| has_failed(run) || named.symptom == Symptom::ReadOnly));
            }
        }
    }
    named
}

/// Whether a command in the read-only view was kept from writing something that the session's own `file_system` allows.
pub(super) fn met_read_only_view(runs: &[CommandRun], cwd: &Path, file_system: &FileSystemPolicy) -> bool {
    // A backend that has no mounts refuses with "Permission denied", which counts only if it names such a path.
    let is_writable =
        |named: &NamedPath| named.symptom != Symptom::Missing && file_system.access(&named.path) == Access::Write;
    runs.iter().any(|run| {
        let mut texts = [&run.stderr, &run.stdout].into_iter().flat_map(ends);
        texts.any(|text| {
            text.contains("ead-only file system")
                || has_failed(run) && paths_named_in_failure(text, cwd).iter().any(is_writable)
        })
    })
}

fn ends(stream: &Captured) -> [&str; 2] {
    let (start, rest) = stream.head.split_at(stream.head.floor_char_boundary(SEARCHED_BYTES));
    let end = if stream.tail.is_empty() { rest } else { &stream.tail };
    [start, &end[end.floor_char_boundary(end.len().saturating_sub(SEARCHED_BYTES))..]]
}

/// Those of `named` that `file_system`, which the command ran under, really forbids.
pub(super) async fn confirm(
    session: &LiveSession,
    policy: &SessionPolicy,
    file_system: &FileSystemPolicy,
    action: &CommandAction,
    mut named: Vec<NamedPath>,
) -> Result<Vec<Denial>> {
    // Git names its own files from the top of the work tree, whichever folder it was started in.
    let from_top = |it: &NamedPath| {
        let within = it.path.strip_prefix(&action.cwd).ok().filter(|within| within.starts_with(".git"))?;
        (it.symptom != Symptom::Missing).then(|| NamedPath { path: policy.session.cwd.join(within), ..it.clone() })
    };
    named.extend(named.iter().filter_map(from_top).collect::<Vec<_>>());
    let roots = &session.workspace.grantable_roots();
    // A missing file is the commonest failure of all. In a visible place, it is worth a look inside the cell only if
    // a link could lead from there to something grantable.
    named.retain(|it| {
        it.symptom != Symptom::Missing || file_system.access(&it.path) == Access::None || !roots.is_empty()
    });
    if named.is_empty() {
        return Ok(Vec::new());
    }
    for named in named.iter_mut().filter(|named| named.symptom == Symptom::ReadOnly) {
        // `mkdir -p` stops at the first folder that the cell lacks, which can lie above the root that it was making for.
        let meant = roots
            .iter()
            .find(|root| root.starts_with(&named.path) && action.command_line.contains(&*root.to_string_lossy()));
        named.path = meant.unwrap_or(&named.path).clone();
    }
    let located = session.locate(named.iter().map(|named| named.path.clone()).collect()).await?;
    let script = action.script();
    let mut denials: Vec<Denial> = Vec::new();
    for (named, located) in named.iter().zip(located) {
        let Some(located) = located else { continue };
        let is_withheld = located.real.starts_with(&policy.session.cwd) || is_on_host(&located.real).await;
        let redirects = script.redirects_to(&named.path.file_name().unwrap_or_default().to_string_lossy());
        let denial = denial_of(policy, file_system, named, located, redirects, is_withheld);
        denials.extend(denial.filter(|new| denials.iter().all(|known| known.path != new.path)));
    }
    denials.truncate(MOST_DENIALS);
    Ok(denials)
}

/// The denial behind a complaint about a path, if there is one. `is_withheld` says that the cell may hide the path.
fn denial_of(
    policy: &SessionPolicy,
    file_system: &FileSystemPolicy,
    named: &NamedPath,
    located: Located,
    redirects: bool,
    is_withheld: bool,
) -> Option<Denial> {
    let Located { real, existing, .. } = located;
    let (exists, reachable) = (existing == real, policy.ceiling.access(&real) > Access::None);
    let writes = match named.intent {
        _ if named.symptom == Symptom::ReadOnly => true,
        Intent::Write | Intent::Unlink => true,
        Intent::Read => false,
        Intent::Unknown => redirects || reachable && !exists && real.parent() == Some(&existing),
    };
    let access = if writes { Access::Write } else { Access::Read };
    let simply_missing = named.symptom == Symptom::Missing && if reachable { !writes && !exists } else { !is_withheld };
    if file_system.access(&real) >= access || simply_missing {
        return None;
    }
    let unlinks = exists && named.intent == Intent::Unlink;
    let widening = match access {
        Access::Write if policy.is_in_repository(&real) && !policy.repository_rights().is_empty() => {
            policy.repository_rights()
        }
        Access::Write if unlinks && !policy.session.protected.contains(&real) => Rights::to(real.parent()?, access),
        _ => Rights::to(&existing, access),
    };
    let grantable = policy.ceiling.access(&real) >= access && policy.past_ceiling(&widening).is_none();
    Some(Denial { path: real, access, widening: grantable.then_some(widening) })
}

/// Whether the host has the path's top-level folder. Looking no deeper tells the model nothing about the host's files.
async fn is_on_host(path: &Path) -> bool {
    tokio::fs::symlink_metadata(path.components().take(2).collect::<PathBuf>()).await.is_ok()
}
