//! Erasing a session: a page that asks first, and then says what was done.

use askama::Template;
use axum::extract::Path;
use tollgate_model::{Error, SessionId};

use super::{
    action,
    page::{Frame, Page, Posted, Viewer, render},
    sessions, text,
};
use crate::api::App;

/// What a person types to show that they mean it.
const CONFIRMATION: &str = "erase";

#[derive(Template)]
#[template(path = "session/erase.html")]
struct ErasePage {
    frame: Frame,
    session: SessionId,
    name: String,
    /// What was typed in place of the confirmation, and the complaint about it.
    mistake: Option<(String, Error)>,
}

async fn page(app: &App, viewer: Viewer, session: SessionId, mistake: Option<(String, Error)>) -> Page {
    let name = text::session_name(&app.store.session_names(&[session]).await?.remove(&session), &session);
    render(ErasePage { frame: Frame::new(app, viewer, "sessions").await?, session, name, mistake })
}

pub async fn ask(app: App, viewer: Viewer, Path(session): Path<String>) -> Page {
    let session = sessions::id(&session)?;
    viewer.ops(&app).erasable(session).await?;
    page(&app, viewer, session, None).await
}

pub async fn confirm(app: App, Path(session): Path<String>, Posted(viewer, form): Posted) -> Page {
    let (session, ops) = (sessions::id(&session)?, viewer.ops(&app));
    ops.erasable(session).await?;
    if !form.is("confirmation", CONFIRMATION) {
        let error = Error::Invalid(format!("type {CONFIRMATION:?} to confirm; nothing was erased"));
        let mistake = (form.text("confirmation").to_owned(), error.clone());
        return action::refusing(error, page(&app, viewer, session, Some(mistake))).await;
    }
    let remarks: String =
        ops.erase_session(session, true).await?.remarks.iter().map(|it| format!(" Note: {it}")).collect();
    let text = format!("The session is erased. Its audit log still says who did and decided what.{remarks}");
    action::done(&app, &viewer, &format!("/audit?session={session}"), text)
}
