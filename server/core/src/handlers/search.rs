//! `glob` and `grep`.

use tollgate_files::{Glob, Grep, GrepMode, Listing};
use tollgate_tools::{ToolOutput, args};

use super::{
    HandlerError, ToolInvocation,
    look::{look, text_budget},
};

const DEFAULT_HEAD_LIMIT: usize = 250;

pub(super) async fn glob(invocation: &ToolInvocation) -> Result<ToolOutput, HandlerError> {
    let args::Glob { pattern, path, limit } = invocation.args()?;
    let workspace = invocation.session.paths().workspace.clone();
    let listing = look(invocation, Glob { workspace, path, pattern, limit }).await?;
    let more = |shown| format!("These are the newest {shown} matches. Narrow the pattern or the path to see others.");
    Ok(page(listing, text_budget(invocation), "No files found", more))
}

pub(super) async fn grep(invocation: &ToolInvocation) -> Result<ToolOutput, HandlerError> {
    let given: args::Grep = invocation.args()?;
    let around = given.context.or(given.around);
    let mode = match given.output_mode {
        args::GrepOutput::FilesWithMatches => GrepMode::Files,
        args::GrepOutput::Count => GrepMode::Count,
        args::GrepOutput::Content => GrepMode::Content {
            before: given.before.or(around).unwrap_or(0),
            after: given.after.or(around).unwrap_or(0),
            numbered: given.numbered.unwrap_or(true),
            only_matching: given.only_matching,
        },
    };
    let (offset, budget) = (given.offset, text_budget(invocation));
    let job = Grep {
        workspace: invocation.session.paths().workspace.clone(),
        globs: separate_globs(&given.glob),
        path: given.path,
        pattern: given.pattern,
        file_type: given.file_type.filter(|name| !name.is_empty()),
        ignore_case: given.ignore_case,
        multiline: given.multiline,
        mode,
        offset,
        limit: match given.head_limit {
            None => DEFAULT_HEAD_LIMIT,
            Some(0) => budget,
            Some(limit) => limit,
        },
    };
    let more = |shown| format!("There is more. Give offset {} to go on.", offset + shown);
    Ok(page(look(invocation, job).await?, budget, "No matches found", more))
}

/// Splits at spaces, and at commas that are not inside braces.
fn separate_globs(text: &str) -> Vec<String> {
    let mut depth = 0;
    let separates = |character: char| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character.is_whitespace() || (character == ',' && depth <= 0)
    };
    text.split(separates).filter(|glob| !glob.is_empty()).map(str::to_owned).collect()
}

/// The whole lines that fit the budget. `more` is the note for when there are others, given how many are shown.
fn page(listing: Listing, budget: usize, if_empty: &str, more: impl FnOnce(usize) -> String) -> ToolOutput {
    let mut used = 0;
    let fits = |line: &&String| {
        let is_first = used == 0;
        used += line.len() + 1;
        is_first || used <= budget
    };
    let shown = listing.lines.iter().take_while(fits).count();
    let mut output = ToolOutput::text(if shown == 0 { if_empty.into() } else { listing.lines[..shown].join("\n") });
    if listing.has_more || shown < listing.lines.len() {
        output = output.with_note(more(shown));
    }
    if !listing.complete {
        output = output.with_note("The search ran out of time, so matches may be missing. Give a narrower `path`.");
    }
    output
}
