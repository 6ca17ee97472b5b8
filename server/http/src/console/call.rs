//! One call: what it asked for, why it ran or did not, and what came of it.

use askama::Template;
use axum::extract::Path;
use tollgate_model::{Approval, ApprovalStatus, Call, CallStatus, Decider, ToolCallId};
use tollgate_store::timeline::{CallInWords, CallLine};

use super::{
    connections::Connections,
    diff, headline,
    output::{self, Output},
    page::{Fields, Frame, Page, Viewer, render},
    sessions, text,
    why::{Sources, Why},
};
use crate::api::App;

const MOST_APPROVALS: usize = 50;
const ASKED_BYTES: usize = 100_000;

#[derive(Template)]
#[template(path = "session/call.html")]
struct CallPage<'a> {
    frame: Frame,
    call: Call,
    line: CallLine,
    asked: CallInWords,
    /// The page's own, from which the files of a large diff are loaded.
    address: String,
    why: Option<Why>,
    approvals: &'a [Approval],
    connections: Connections,
    outputs: Vec<Output>,
}

pub async fn show(app: App, viewer: Viewer, Path(session): Path<String>, query: Fields) -> Page {
    let (session, principal) = (sessions::id(&session)?, viewer.principal.clone());
    // A deleted session's calls can still be read.
    app.store.check_in_scope(&principal.scope(), session).await?;
    let call = app.store.call_named(session, &ToolCallId::try_from(query.text("id").to_owned())?).await?;
    let (frame, call, line, asked) = tokio::try_join!(
        Frame::new(&app, viewer, "sessions"),
        app.store.call(session, call),
        app.store.call_line(session, call),
        app.store.call_in_words(session, call),
    )?;
    if let Some(key) = query.get("download") {
        return output::stored(&call, key);
    }
    let address = format!("/sessions/{session}/call?id={}", call.id);
    if let (CallInWords::Diff(changes), true) = (&asked, diff::asks_for_part(&query)) {
        return diff::part(changes, address, &query);
    }
    let mut approvals = Vec::new();
    for &approval in call.approval_ids.iter().take(MOST_APPROVALS) {
        approvals.push(app.store.approval_seen_by(approval, &principal).await?);
    }
    let connections = Connections::of(&app, session, Some(&call), &approvals).await?;
    let is_allowed = call.status != CallStatus::Rejected;
    // A call that waits has run, if at all, only as a rehearsal or a first attempt.
    let by: Option<Decider> = call.decided_by.clone().filter(|_| call.status != CallStatus::AwaitingApproval);
    // Hosts, pushes and requests are asked about after the call itself was allowed.
    let approved = approvals.iter().filter(|approval| approval.status == ApprovalStatus::Approved);
    let answers = approved.flat_map(|approval| approval.votes.iter().chain(&approval.answer));
    let later = answers.map(|answer| answer.by.clone()).chain(connections.allowed_by()).filter(|_| is_allowed);
    let by = by.map(|by| by.and(later));
    let sources = Sources::of(&app, session, &Vec::from_iter(&by), &approvals).await?;
    let (why, outputs) = (by.map(|by| sources.why(is_allowed, &by)), Output::all_of(&call));
    render(CallPage { frame, call, line, asked, address, why, approvals: &approvals, connections, outputs })
}
