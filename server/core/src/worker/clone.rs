//! Clones a session's workspace from its git URL, or brings a fork's up to date, inside the cell and through the gate.

use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;
use tollgate_model::{CallRef, Error, Result, check_text, config::network::UrlPrefix, network::GitSource};
use tollgate_policy::hosts::HostApprovalKey;

use super::{LiveSession, Origin, progress::Reporter};

const PURPOSE: &str = "clone";
const DEFAULT_AUTHOR: (&str, &str) = ("Tollgate agent", "agent@tollgate.invalid");

const SCRIPT: &str = include_str!("clone.sh");

/// A line with which git tells how it is getting on, and its counts if it has them.
static PROGRESS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let lines = r"^(?:remote: )?(?:([A-Z][a-z]+ [a-z]+): +(?:\d+% \((\d+)/(\d+)\)|\d+)|Total \d+|Cloning into |From | [ *+-] .* -> )";
    Regex::new(lines).ok()
});

/// Checks a source, and returns the host that it is on.
pub(super) fn host_of(source: &GitSource) -> Result<HostApprovalKey> {
    check_text("workspace.git.url", &source.url, 2048)?;
    if let Some(reference) = &source.reference {
        check_text("workspace.git.ref", reference, 256)?;
        if reference.starts_with(['-', '+']) || reference.contains([':', ' ', '*']) {
            return Err(Error::Invalid(format!(
                "workspace.git.ref: {reference:?} is not the name of a ref or a commit"
            )));
        }
    }
    if let Some(author) = &source.author {
        check_text("workspace.git.author.name", &author.name, 256)?;
        check_text("workspace.git.author.email", &author.email, 256)?;
    }
    if source.url.starts_with("ssh://") || !source.url.contains("://") && source.url.contains(':') {
        let advice = "give the repository's https URL, and a secret if it is private";
        return Err(Error::Invalid(format!("workspace.git.url: a workspace is not cloned over ssh; {advice}")));
    }
    let url = UrlPrefix::try_from(source.url.clone());
    url.map(|url| url.origin).map_err(|why| Error::Invalid(format!("workspace.git.url: {why}")))
}

/// Whether a process belongs to the clone.
pub(super) fn is_clone(origin: &Origin) -> bool {
    origin.reference == CallRef::own_work(PURPOSE)
}

pub(super) async fn run(session: &Arc<LiveSession>, source: &GitSource) -> Result<()> {
    let (name, email) = source.author.as_ref().map_or(DEFAULT_AUTHOR, |author| (&author.name, &author.email));
    let reference = source.reference.as_deref().unwrap_or_default();
    let depth = source.depth.map(|depth| depth.to_string()).unwrap_or_default();
    let submodules = if source.submodules { "yes" } else { "" };
    let command = ["sh", "-ec", SCRIPT, PURPOSE, &source.url, reference, name, email, &depth, submodules];
    let reporter = Reporter::new(&session.worker, session.id, PURPOSE);
    let is_progress = |line: &[u8]| {
        let Some(found) = PROGRESS.as_ref().and_then(|lines| lines.captures(line)) else { return false };
        let text = |group| str::from_utf8(found.get(group)?.as_bytes()).ok();
        let number = |group| text(group)?.parse().ok();
        text(1).iter().for_each(|step| reporter.report(step, number(2).zip(number(3))));
        true
    };
    let view = session.workspace.service_view().await?;
    session.run_own(view, PURPOSE, command.map(String::from).into(), is_progress).await
}
