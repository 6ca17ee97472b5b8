//! The whole API. Each handler's annotation gives its method and its path, to the router and the document alike.

use axum::{
    Router,
    middleware::{from_fn, from_fn_with_state},
    routing::get,
};
use tower_http::catch_panic::CatchPanicLayer;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    App, agents, approvals, audit, bodies, calls, drain, effects, events, extensions, files, health, mcp, nodes,
    openapi, people, ports, problem, processes, reload, routing, rules, sandbox, sessions, sign_in, slow_body,
    snapshots, socket, strict, teams, telemetry, tokens,
};

/// Builds the server's router. `pages` are served beside the API, and do their own sign-in.
pub fn router(app: App, pages: Router<App>) -> Router {
    let to_worker = from_fn_with_state(app.clone(), routing::to_worker);
    let strict = from_fn_with_state(app.clone(), strict::check);
    let api = any_node()
        .merge(on_the_worker().route_layer(to_worker.clone()))
        .route_layer(strict.clone())
        .route_layer(from_fn_with_state(app.clone(), slow_body::recheck))
        .route_layer(from_fn_with_state(app.clone(), routing::authenticate));
    let stops = stops()
        .route_layer(to_worker)
        .route_layer(strict)
        .route_layer(from_fn_with_state(app.clone(), routing::authenticate_a_stop));
    let node = app.clone();
    let guard_body = move |request| bodies::end_if_stalled(&node, drain::when_dropped(request));
    Router::new()
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .route("/openapi.json", get(openapi::serve))
        .merge(api.merge(stops))
        .merge(pages)
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::no_method)
        .layer(CatchPanicLayer::custom(problem::panicked))
        .layer(from_fn(telemetry::observe))
        .layer(tower::util::MapRequestLayer::new(guard_body))
        .with_state(app)
}

/// The description of every route.
pub(super) fn described() -> utoipa::openapi::OpenApi {
    any_node().merge(on_the_worker()).merge(stops()).into_openapi()
}

/// The routes that any node answers from Postgres, or that find their own worker. Each line is one path.
fn any_node() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(tokens::create, tokens::list))
        .routes(routes!(tokens::revoke))
        .routes(routes!(sessions::create, sessions::list))
        .routes(routes!(sessions::show))
        .routes(routes!(sessions::grants))
        .routes(routes!(sessions::erase))
        .routes(routes!(snapshots::list))
        .routes(routes!(snapshots::show, snapshots::delete))
        .routes(routes!(nodes::recover))
        .routes(routes!(nodes::list))
        .routes(routes!(nodes::drain, nodes::undrain))
        .routes(routes!(nodes::retire))
        .routes(routes!(calls::list))
        .routes(routes!(calls::show))
        .routes(routes!(events::of_session))
        .routes(routes!(events::of_all))
        .routes(routes!(agents::list))
        .routes(routes!(agents::report))
        .routes(routes!(agents::mailbox))
        .routes(routes!(agents::take))
        .routes(routes!(approvals::list))
        .routes(routes!(approvals::show))
        .routes(routes!(approvals::diff))
        .routes(routes!(approvals::decide))
        .routes(routes!(effects::preview))
        .routes(routes!(ports::open))
        .routes(routes!(ports::connect))
        .routes(routes!(socket::open))
        .routes(routes!(mcp::standing))
        .routes(routes!(rules::list, rules::create))
        .routes(routes!(rules::import))
        .routes(routes!(rules::remove))
        .routes(routes!(rules::fixed))
        .routes(routes!(rules::check))
        .routes(routes!(sign_in::invite, sign_in::list))
        .routes(routes!(sign_in::end))
        .routes(routes!(people::list))
        .routes(routes!(people::remove))
        .routes(routes!(teams::list))
        .routes(routes!(audit::search))
        .routes(routes!(audit::export))
        .routes(routes!(audit::verify))
        .routes(routes!(super::webhooks::retry))
        .routes(routes!(reload::reload))
        .routes(routes!(telemetry::serve_metrics))
}

/// The routes that need the session's cell, or must take effect there before they answer. Other nodes forward them.
fn on_the_worker() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(sessions::change, sessions::delete))
        .routes(routes!(sessions::tools))
        .routes(routes!(sessions::revoke_grant))
        .routes(routes!(sessions::renew_secret))
        .routes(routes!(calls::submit))
        .routes(routes!(calls::submit_batch))
        .routes(routes!(calls::give_result))
        .routes(routes!(processes::output))
        .routes(routes!(processes::list))
        .routes(routes!(ports::list))
        .routes(routes!(files::read, files::write))
        .routes(routes!(files::pack, files::unpack))
        .routes(routes!(effects::session_diff))
        .routes(routes!(effects::turns))
        .routes(routes!(effects::turn_diff))
        .routes(routes!(effects::undo))
        .routes(routes!(sandbox::stat))
        .routes(routes!(sandbox::read))
        .routes(routes!(sandbox::watch_terminal))
        .routes(routes!(snapshots::take))
        .routes(routes!(snapshots::restore))
        .routes(routes!(mcp::of_session))
        .routes(routes!(extensions::servers))
        .routes(routes!(extensions::list, extensions::register))
        .routes(routes!(extensions::unregister))
}

/// The routes on the worker that can do nothing but end what is running, and so work while the database is down.
fn stops() -> OpenApiRouter<App> {
    OpenApiRouter::default()
        .routes(routes!(sessions::stop))
        .routes(routes!(calls::cancel))
        .routes(routes!(processes::kill))
        .routes(routes!(sandbox::kill_terminal))
}
