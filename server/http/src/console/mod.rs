//! The browser console: pages that work as plain forms, and a socket that keeps them current.

mod action;
mod approval_diff;
mod assets;
mod audit;
mod call;
mod card;
mod chart;
mod confirm;
mod connections;
mod decide;
mod diff;
mod erase;
mod files;
mod follow;
mod happening;
mod headline;
mod inbox;
mod live;
mod nodes;
mod output;
mod overview;
mod page;
mod pattern;
mod preview;
mod push;
mod reload;
mod replay;
mod rules;
mod sessions;
mod sign_in;
mod snapshots;
mod suggestions;
mod syntax;
mod team;
mod text;
mod timeline;
mod variables;
mod why;
mod workspace;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::from_fn_with_state,
    routing::{get, post},
};
use tollgate_core::auth::browser::oidc;
use tower_http::set_header::SetResponseHeaderLayer;

use crate::api::App;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; object-src 'none'; frame-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, a browser would also hide the origin of our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn routes(app: &App) -> Router<App> {
    let on_the_worker = Router::new()
        .route("/sessions/{id}/grants/{grant}/revoke", post(workspace::revoke))
        .route("/sessions/{id}/workspace", get(workspace::show))
        .route("/sessions/{id}/diff", get(workspace::diff))
        .route("/sessions/{id}/files", get(files::show))
        .route("/sessions/{id}/output", get(output::show))
        .route("/sessions/{id}/undo", post(workspace::undo))
        .route("/sessions/{id}/snapshot", post(snapshots::take))
        .route("/sessions/{id}/restore/{snapshot}", post(snapshots::restore))
        .route_layer(from_fn_with_state(app.clone(), page::to_worker));
    let stops = Router::new()
        .route("/sessions/{id}/stop", post(workspace::stop))
        .route("/sessions/{id}/processes/{process}/kill", post(workspace::kill))
        .route_layer(from_fn_with_state(app.clone(), page::stop_on_worker));
    let router = Router::new()
        .route("/", get(inbox::show))
        .route("/inbox/filters", get(inbox::filters))
        .route("/approvals/{id}", get(inbox::show_one))
        .route("/approvals/{id}/card", get(inbox::card))
        .route("/approvals/{id}/context", get(inbox::context))
        .route("/approvals/{id}/diff", get(approval_diff::show))
        .route("/approvals/{id}/covers", get(decide::covers))
        .route("/approvals/{id}/decision", post(decide::post))
        .route("/live", get(live::connect))
        .route("/live/check", get(async |_: page::Viewer| StatusCode::NO_CONTENT))
        .route("/sessions", get(sessions::list))
        .route("/sessions/{id}", get(sessions::show))
        .route("/sessions/{id}/call", get(call::show))
        .route("/sessions/{id}/index", get(timeline::index))
        .route("/sessions/{id}/erase", get(erase::ask).post(erase::confirm))
        .route("/sessions/{id}/ports/{port}/preview", post(preview::open))
        .route("/sessions/{id}/snapshots", get(snapshots::of_session))
        .route("/sessions/{id}/recover", post(nodes::recover))
        .route("/snapshots", get(snapshots::list))
        .route("/snapshots/{id}/fork", post(snapshots::fork))
        .route("/snapshots/{id}/delete", post(snapshots::delete))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{id}/drain", post(nodes::drain))
        .route("/nodes/{id}/undrain", post(nodes::undrain))
        .route("/nodes/{id}/retire", post(nodes::retire))
        .route("/rules", get(rules::show).post(rules::save))
        .route("/rules/{id}/delete", post(rules::delete))
        .route("/audit", get(audit::show))
        .route("/overview", get(overview::show))
        .route("/team", get(team::show))
        .route("/team/links", post(team::make_link))
        .route("/team/sign-ins/{id}/end", post(team::end_sign_in))
        .route("/team/people/remove", post(team::remove_person))
        .route("/team/tokens", post(team::make_token))
        .route("/team/tokens/{id}/revoke", post(team::revoke_token))
        .route("/team/webhooks/retry", post(team::retry_webhook))
        .route("/team/reload", post(reload::reload))
        .route("/sign-in", get(sign_in::show).post(sign_in::with_token))
        .route("/sign-in/oidc", get(sign_in::begin_oidc))
        .route(oidc::CALLBACK, get(sign_in::finish_oidc))
        .route("/sign-in/{secret}", get(sign_in::open_link).post(sign_in::use_link))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/{version}/{name}", get(assets::serve))
        .merge(on_the_worker)
        .merge(stops)
        .layer(from_fn_with_state(app.clone(), action::forget_notice))
        .layer(DefaultBodyLimit::max(256 << 10));
    HEADERS.into_iter().fold(router, |router, (name, value)| {
        router.layer(SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value)))
    })
}
