//! `apply_patch`, and the planning and applying that every edit to files shares.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Instant,
};

use serde_json::Value;
use tollgate_files::{Apply, Edit, EditFiles, Edited, JobError, JobErrorKind, Preview};
use tollgate_model::{Action, Confinement, DeciderKind, Error, PatchAction, Result, Rights};
use tollgate_policy::AskForApproval;
use tollgate_sandbox::{Access, FileSystemPolicy, ViewKind, normalize};
use tollgate_tools::{FunctionCallError, ToolOutput, args};

use super::{Activity, BuiltInHandler, Cleared, HandlerError, SessionContext, ToolInvocation};
use crate::worker::jobs;

pub struct ApplyPatch;

impl BuiltInHandler for ApplyPatch {
    fn activity(&self, _: &Value) -> Activity {
        Activity::Edit
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        let args::ApplyPatch { input } = invocation.args()?;
        resolve(invocation, Edit::Patch(input), invocation.session.paths().workspace.clone()).await
    }

    async fn handle(&self, invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
        handle(invocation, cleared).await
    }
}

pub(super) async fn resolve(
    invocation: &ToolInvocation,
    edit: Edit,
    cwd: PathBuf,
) -> Result<Action, FunctionCallError> {
    let policy = invocation.session.policy().await?;
    if let Some(paths) = plainly_inside(invocation, &policy.file_system, &edit, &cwd) {
        let diff = if let Edit::Patch(text) = &edit { text.clone() } else { String::new() };
        let (digest, rights) = Default::default();
        return Ok(Action::Patch(PatchAction { edit: Some(edit), cwd, paths, diff, digest, rights }));
    }
    resolve_with_plan(invocation, edit, cwd).await
}

pub(super) async fn resolve_with_plan(
    invocation: &ToolInvocation,
    edit: Edit,
    cwd: PathBuf,
) -> Result<Action, FunctionCallError> {
    let session = &invocation.session;
    let policy = session.policy().await?;
    let preview = plan(session, &policy.file_system, &edit, &cwd).await?.map_err(|error| refusal(&edit, &error))?;
    let rights = lacking(&policy.file_system, &preview);
    let Preview { paths, diff, digest, .. } = preview;
    Ok(Action::Patch(PatchAction { edit: Some(edit), cwd, paths, diff, digest, rights }))
}

/// The paths of an edit that nobody will be asked about if they are what they seem. It is then planned only as it is
/// applied, and where that finds a link or a mistake, the call starts over with a plan.
fn plainly_inside(
    invocation: &ToolInvocation,
    policy: &FileSystemPolicy,
    edit: &Edit,
    cwd: &Path,
) -> Option<Vec<PathBuf>> {
    let call = &invocation.call;
    let has_asked = !call.progress.borrow().call.approval_ids.is_empty();
    let asks = matches!(call.mode(), AskForApproval::OnChange | AskForApproval::Always);
    if asks || has_asked || invocation.needs_plan {
        return None;
    }
    let paths: BTreeSet<_> = edit.names()?.into_iter().map(|name| normalize(&cwd.join(name))).collect();
    paths.iter().all(|path| policy.access(path) == Access::Write).then(|| paths.into_iter().collect())
}

pub(super) async fn handle(invocation: &ToolInvocation, cleared: &Cleared) -> Result<ToolOutput, HandlerError> {
    let Action::Patch(PatchAction { edit: Some(edit), cwd, digest, paths, .. }) = &cleared.action else {
        return Err(Error::internal("this is no patch").into());
    };
    let (session, started) = (&invocation.session, Instant::now());
    // Where nobody looked at the diff, the files may have moved on, so long as it writes only where it may.
    let apply = if cleared.by.kind == DeciderKind::Mode && cleared.confinement == Confinement::Normal {
        let policy = session.policy().await?;
        Apply::Within(
            policy.file_system.entries().map(|(path, access)| (path.into(), access == Access::Write)).collect(),
        )
    } else {
        Apply::IfDigest(digest.clone())
    };
    let Some(_alone) = session.begin_edit(paths, &invocation.call.cancel).await else {
        return Ok(ToolOutput::cancelled(started.elapsed()));
    };
    match send(session, &cleared.confinement, edit, cwd, apply).await? {
        Err(_) | Ok(Edited::Planned(_)) if digest.is_empty() => Err(HandlerError::NeedsPlan),
        Err(error) => Err(refusal(edit, &error).into()),
        Ok(Edited::Planned(_)) => Err(HandlerError::Changed),
        Ok(Edited::Applied { summary, paths }) => {
            let output = match edit {
                Edit::Patch(_) => ToolOutput::patched(summary, started.elapsed()),
                _ => ToolOutput::text(summary),
            };
            Ok(output.with_detail("paths", serde_json::json!(paths)))
        }
    }
}

/// Plans with the session's own sight, and looks into the grantable roots only for what that cannot see.
async fn plan(
    session: &SessionContext,
    policy: &FileSystemPolicy,
    edit: &Edit,
    cwd: &Path,
) -> Result<Result<Preview, JobError>> {
    let within = async |confinement| match send(session, &confinement, edit, cwd, Apply::Never).await? {
        Ok(Edited::Planned(preview)) => Ok(Ok(preview)),
        Ok(Edited::Applied { .. }) => Err(Error::internal("the cell applied a patch that it was to plan")),
        Err(error) => Ok(Err(error)),
    };
    let own = within(Confinement::Normal).await?;
    let is_blind = match &own {
        Ok(preview) => preview.paths.iter().any(|path| policy.access(path) == Access::None),
        Err(error) => matches!(error.kind, JobErrorKind::NotFound | JobErrorKind::Denied),
    };
    let grantable = session.grantable_roots().into_iter();
    let read: Vec<PathBuf> = grantable.filter(|root| policy.access(root) == Access::None).collect();
    if !is_blind || read.is_empty() {
        return Ok(own);
    }
    Ok(match (own, within(Confinement::Widened(Rights { read, ..Rights::default() })).await?) {
        // How a hunk failed to match would tell the model about a file that it may not read.
        (Err(unseen), Err(_)) => Err(unseen),
        (_, seen) => seen,
    })
}

async fn send(
    session: &SessionContext,
    confinement: &Confinement,
    edit: &Edit,
    cwd: &Path,
    apply: Apply,
) -> Result<Result<Edited, JobError>> {
    let paths = session.paths();
    let kind = if matches!(confinement, Confinement::Widened(_)) { ViewKind::Widened } else { ViewKind::Normal };
    let (workspace, journal) = (paths.workspace.clone(), paths.journal(kind));
    let view = session.view(confinement).await?;
    let _writing = match view.begin_writing().await {
        Err(_) if edit.only_deletes() => None,
        writing => Some(writing?),
    };
    let job = EditFiles { workspace, cwd: cwd.to_owned(), journal, edit: edit.clone(), apply };
    jobs::try_run(&view, job, Vec::new()).await
}

/// The folders that the patch must write in and may not, and any file that has a carve-out of its own.
fn lacking(policy: &FileSystemPolicy, preview: &Preview) -> Rights {
    let (mut widened, mut write) = (policy.clone(), Vec::new());
    for path in preview.folders.iter().chain(&preview.paths) {
        if widened.access(path) != Access::Write {
            widened.set(path, Access::Write);
            write.push(path.clone());
        }
    }
    Rights { write, ..Rights::default() }
}

fn refusal(edit: &Edit, error: &JobError) -> FunctionCallError {
    let prefix = if matches!(edit, Edit::Patch(_)) { "apply_patch verification failed: " } else { "" };
    FunctionCallError::RespondToModel(format!("{prefix}{error}"))
}
