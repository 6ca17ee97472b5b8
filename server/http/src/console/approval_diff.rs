//! The parts of an approval's diff that its card does not hold.

use axum::extract::Path;

use super::{
    diff,
    inbox::load,
    page::{Fields, Page, Viewer},
};
use crate::api::App;

pub async fn show(app: App, viewer: Viewer, Path(id): Path<String>, query: Fields) -> Page {
    let approval = load(&app, &viewer, &id).await?;
    diff::part(approval.question.diff().unwrap_or_default(), format!("/approvals/{id}/diff"), &query)
}
