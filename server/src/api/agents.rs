//! Sub-agents, for the backend that drives them.

use axum::Router;

use super::App;

#[derive(utoipa::OpenApi)]
#[openapi()]
pub(super) struct Doc;

pub(super) fn routes() -> Router<App> {
    Router::new()
}

pub(super) fn worker_routes() -> Router<App> {
    Router::new()
}
