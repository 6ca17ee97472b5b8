//! Opens a preview of a session's port, in a tab of its own.

use askama::Template;
use axum::{extract::Path, http::header, response::IntoResponse};

use super::{
    page::{Page, Posted, parse, render},
    sessions,
};
use crate::api::App;

#[derive(Template)]
#[template(path = "session/preview.html")]
struct PreviewPage<'a> {
    port: u16,
    url: &'a str,
}

/// Answers with a page that moves on by itself. A redirect would count as sending the form to another site, which the
/// console's pages may not do.
pub async fn open(app: App, Path((session, port)): Path<(String, String)>, Posted(viewer, _): Posted) -> Page {
    let link = viewer.ops(&app).open_preview(sessions::id(&session)?, parse("port", &port)?).await?;
    let page = render(PreviewPage { port: link.port, url: &link.url })?;
    Ok(([(header::REFRESH, format!("0; url={}", link.url))], page).into_response())
}
