//! The console's pages.

use crate::api::App;

pub fn routes() -> axum::Router<App> {
    axum::Router::new()
}

pub fn start(_app: &App) {}
