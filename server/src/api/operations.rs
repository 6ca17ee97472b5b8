//! Metrics, request ids, traces and rate limits.

use axum::Router;

use super::App;

#[derive(utoipa::OpenApi)]
#[openapi()]
pub(super) struct Doc;

pub(super) fn routes() -> Router<App> {
    Router::new()
}

/// Wraps every route.
pub(super) fn observe(_app: &App, router: Router<App>) -> Router<App> {
    router
}

/// Comes after a request is authenticated.
pub(super) fn admit(
    _app: &App,
    _principal: &crate::model::Principal,
    _parts: &axum::http::request::Parts,
) -> crate::model::Result<()> {
    Ok(())
}
