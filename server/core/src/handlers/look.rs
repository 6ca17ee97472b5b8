//! The tools that only look at files: `list_dir`, `view_image`, `file_search`, `glob` and `grep`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tollgate_files::{self as files, Job, ViewStyle};
use tollgate_model::{Action, Confinement, Footprint, Result};
use tollgate_sandbox::normalize;
use tollgate_tools::{FunctionCallError, ToolOutput, args};

use super::{Activity, BuiltInHandler, Cleared, HandlerError, ToolInvocation, search};
use crate::worker::jobs;

/// The bytes shown for each token of the budget. It is under 4, so a long text ends at a line and keeps its middle.
const BYTES_PER_TOKEN: f64 = 3.9;

pub enum Look {
    ListDir,
    ViewImage,
    FileSearch,
    Glob,
    Grep,
}

/// Runs `job` in the session's normal view.
pub(super) async fn look<J: Job>(invocation: &ToolInvocation, job: J) -> Result<J::Output> {
    jobs::run(&*invocation.session.view(&Confinement::Normal).await?, job, Vec::new()).await
}

impl BuiltInHandler for Look {
    fn activity(&self, _: &Value) -> Activity {
        Activity::Look
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        Ok(invocation.unasked(Footprint::Reads))
    }

    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        match self {
            Self::ListDir => list_dir(invocation).await,
            Self::ViewImage => view_image(invocation).await,
            Self::FileSearch => file_search(invocation).await,
            Self::Glob => search::glob(invocation).await,
            Self::Grep => search::grep(invocation).await,
        }
    }
}

async fn list_dir(invocation: &ToolInvocation) -> Result<ToolOutput, HandlerError> {
    let args::ListDir { dir_path, offset, limit, depth } = invocation.args()?;
    let path = normalize(&invocation.session.paths().workspace.join(dir_path));
    Ok(ToolOutput::text(look(invocation, files::ListDir { path, offset, limit, depth }).await?))
}

async fn view_image(invocation: &ToolInvocation) -> Result<ToolOutput, HandlerError> {
    let args::ViewImage { path, detail } = invocation.args()?;
    image(invocation, path, detail.as_deref() == Some("original")).await
}

pub(super) async fn image(
    invocation: &ToolInvocation,
    path: String,
    original: bool,
) -> Result<ToolOutput, HandlerError> {
    let cwd = invocation.session.paths().workspace.clone();
    let image = look(invocation, files::ViewImage { cwd, path, original }).await?;
    Ok(ToolOutput::image(image.media_type, BASE64_STANDARD.encode(image.bytes)))
}

pub(super) async fn text(
    invocation: &ToolInvocation,
    path: String,
    range: Option<(i64, i64)>,
    style: ViewStyle,
) -> Result<ToolOutput, HandlerError> {
    let (cwd, max_bytes) = (invocation.session.paths().workspace.clone(), text_budget(invocation));
    Ok(ToolOutput::text(look(invocation, files::ViewText { cwd, path, range, max_bytes, style }).await?))
}

/// How many bytes of lines a tool may give without their being cut.
pub(super) fn text_budget(invocation: &ToolInvocation) -> usize {
    let budget = (invocation.plan.settings().max_output_tokens as f64 * BYTES_PER_TOKEN) as usize;
    budget.min(invocation.session.config().limits.result_bytes)
}

async fn file_search(invocation: &ToolInvocation) -> Result<ToolOutput, HandlerError> {
    let args::FileSearch { query, path, limit } = invocation.args()?;
    let workspace = &invocation.session.paths().workspace;
    let root = workspace.join(path.unwrap_or_default());
    let found = look(invocation, files::SearchFiles { root: root.clone(), query, limit }).await?;
    // The paths are given as the other tools take them: from the workspace, or else absolute.
    let base = root.strip_prefix(workspace).unwrap_or(&root);
    let paths: Vec<String> = found.paths.iter().map(|path| base.join(path).to_string_lossy().into()).collect();
    let mut output = ToolOutput::text(if paths.is_empty() { "No files match.".into() } else { paths.join("\n") });
    if found.total > paths.len() {
        output = output.with_note(format!("These are the best {} of {} matches.", paths.len(), found.total));
    }
    if !found.complete {
        output = output.with_note("The folder is too large to search in full; give a narrower `path`.");
    }
    Ok(output.with_detail("paths", json!(paths)))
}
