//! What is recorded of each request: its id, its span, its line in the log and its metrics.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tollgate_core::telemetry::{
    metrics::{self, METRICS},
    traces,
};
use tollgate_model::{Error, Permission, Principal, Result, TeamName, config::quota::Pool};
use tracing::{Instrument, field::Empty};

use super::App;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_REQUEST_ID: usize = 128;
/// The methods that metrics name. A client can make up any other, and each would become a series of its own.
const METHODS: [Method; 6] = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// The sender's own id if it is fit for a log, so that one id follows a request through proxies and nodes.
fn request_id(request: &Request) -> HeaderValue {
    let fit = |id: &&HeaderValue| {
        (1..=LONGEST_REQUEST_ID).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    request.headers().get(REQUEST_ID).filter(fit).cloned().unwrap_or_else(|| rand::random::<u64>().into())
}

/// Records a request, whatever its route.
pub(super) async fn observe(mut request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("unmatched", MatchedPath::as_str).to_owned();
    if PROBES.contains(&route.as_str()) {
        return next.run(request).await;
    }
    let method = if METHODS.contains(request.method()) { request.method().to_string() } else { "_OTHER".into() };
    let (started, id, uri) = (Instant::now(), request_id(&request), request.uri().clone());
    let request_id = id.to_str().unwrap_or_default();
    let span = tracing::info_span!("request", request_id, trace_id = Empty, otel.name = Empty, otel.kind = Empty);
    traces::start_request(&span, &method, &route, request.headers_mut());
    request.headers_mut().insert(REQUEST_ID, id.clone());
    let mut response = next.run(request).instrument(span.clone()).await;
    traces::end_request(&span, response.status());

    let (status, seconds) = (response.status().as_u16(), started.elapsed().as_secs_f64());
    // The log leaves out the query, and a path that holds a sign-in code.
    let path = if route.contains("{secret}") { &route } else { uri.path() };
    span.in_scope(|| tracing::info!(target: "access", method, path, status, seconds, "answered"));
    let labels = [("method", method), ("route", route)];
    METRICS.request_seconds.get_or_create(&labels).observe(seconds);
    let [method, route] = labels;
    METRICS.requests.get_or_create(&[method, route, ("status", status.to_string())]).inc();
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

/// Get this node's metrics, for Prometheus
///
/// It counts the whole installation, so of the teams only `default` may read it. By `team` and `pool`,
/// `tollgate_quota_used` is what a team holds on this node, `tollgate_quota_limit` is its quota or present share, and
/// `tollgate_quota_refusals_total` counts refusals other than failed forks and killed commands.
#[utoipa::path(get, path = "/metrics", operation_id = "metrics",
    responses((status = 200, description = "Metrics", body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn serve_metrics(app: App, caller: Principal) -> Result<impl IntoResponse> {
    caller.require(Permission::SeeAll)?;
    if !caller.may_in(&TeamName::default(), Permission::SeeAll) {
        return Err(Error::Forbidden("metrics cover the whole installation: use a token of the team default".into()));
    }
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let streams = app.quotas.total(Pool::Streams) as usize;
    let webhooks: Vec<_> = app.config.get().console.webhooks.keys().cloned().collect();
    let census = app.store.census(&webhooks).await;
    let mut readings = vec![
        ("database_up", "Whether this node reaches Postgres", census.is_ok().into()),
        ("open_streams", "Event streams and WebSockets on this node", count(streams)),
    ];
    if let Some(worker) = app.cluster.orchestrator.as_ref().map(|here| &here.worker) {
        let disk_room = i64::try_from(worker.sandbox.limiter().free_disk()).unwrap_or(i64::MAX);
        readings.extend([
            ("live_sessions", "Sessions on this node that are not suspended", count(worker.live_sessions().len())),
            ("session_room", "How many more sessions this node takes", count(worker.room())),
            (
                "running_attempts",
                "Attempts and other work that a stop waits for",
                count(worker.lease.unfinished_work()),
            ),
            ("disk_room_bytes", "Free space in the data directory, above node.min_free_disk_mb", disk_room),
        ]);
        if let Some(storage) = &worker.volumes.storage {
            readings.extend([
                ("storage_up", "Whether this node reaches its object store", storage.is_up().into()),
                ("unsaved_sessions", "Workspaces on this node that wait for a save", count(worker.volumes.unsaved())),
            ]);
        }
    }
    if let Ok(census) = census {
        readings.extend([
            ("pending_approvals", "Questions in the cluster that wait for an answer", census.pending_approvals),
            ("oldest_pending_approval_seconds", "The longest that one has waited", census.oldest_pending_seconds),
            ("unfinished_calls", "Calls in the cluster that have not ended", census.unfinished_calls),
            ("live_workers", "Workers in the cluster that hold a lease", census.live_workers),
            ("away_workers", "Workers in the cluster that hold none, and are not retired", census.away_workers),
            ("failing_webhooks", "Webhooks whose latest delivery failed", census.failing_webhooks),
            ("unavailable_sessions", "Sessions with unsaved changes whose worker is away", census.unavailable_sessions),
        ]);
    }
    let teams: Vec<_> = app
        .config
        .get()
        .team_names()
        .into_iter()
        .filter(|team| caller.may_in(team, Permission::SeeAll))
        .map(|team| (team.clone(), app.quotas.use_by(&team)))
        .collect();
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(readings, &teams).map_err(Error::internal)?))
}
