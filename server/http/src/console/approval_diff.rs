//! What a card links to: the parts of its diff that it does not hold, and each commit of a push.

use askama::Template;
use axum::extract::Path;
use tollgate_model::ApprovalId;

use super::{
    diff::{self, Diff},
    inbox::load,
    page::{Fields, Frame, Page, Viewer, render},
    push, text,
};
use crate::api::App;

/// What each line of a commit's header and message starts with.
const INDENT: &str = "    ";

#[derive(Template)]
#[template(path = "inbox/commit.html")]
struct CommitPage<'a> {
    frame: Frame,
    approval: ApprovalId,
    id: &'a str,
    message: String,
    diff: Diff<'a>,
}

pub async fn show(app: App, viewer: Viewer, Path(id): Path<String>, query: Fields) -> Page {
    let approval = load(&app, &viewer, &id).await?;
    let whole = app.store.approval_diff(&approval, query.get("commit")).await?;
    let source = format!("/approvals/{}/diff{}", approval.id, query.only(&["commit"]));
    let lines: Vec<&str> = whole.split_inclusive('\n').map_while(|line| line.strip_prefix(INDENT)).collect();
    let changes = &whole[lines.iter().map(|line| INDENT.len() + line.len()).sum::<usize>()..];
    let Some(id) = query.get("commit").filter(|_| !diff::asks_for_part(&query)) else {
        return diff::part(changes, source, &query);
    };
    let frame = Frame::new(&app, viewer, "inbox").await?;
    render(CommitPage { frame, approval: approval.id, id, message: lines.concat(), diff: diff::show(changes, source) })
}
