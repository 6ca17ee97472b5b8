//! Refuses a request that says something which its route would ignore or misread.
//!
//! What a route takes comes from the OpenAPI document, so a query key works as soon as its route declares it.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequestParts, MatchedPath, Request},
    http::{HeaderMap, HeaderName, Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::Response,
};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use tollgate_model::{Error, Principal, Result};
use url::form_urlencoded;

use super::{
    App,
    bodies::{off_runtime_if_large, read_body},
    extract::parse_json,
    openapi,
    problem::problem,
};

/// What one method of one path takes.
struct Operation {
    query_keys: Vec<String>,
    takes_body: bool,
    /// Its body is an archive, which is unpacked whether or not it is gzipped.
    takes_gzip: bool,
}

/// Every operation, by its method in lower case and its path.
static OPERATIONS: LazyLock<HashMap<(String, String), Operation>> = LazyLock::new(|| {
    let document = openapi::document();
    let mut operations = HashMap::new();
    for (path, methods) in document["paths"].as_object().into_iter().flatten() {
        for (method, described) in methods.as_object().into_iter().flatten() {
            operations.insert((method.clone(), path.clone()), Operation::new(described));
        }
    }
    operations
});

impl Operation {
    fn new(described: &Value) -> Self {
        let parameters = described["parameters"].as_array().into_iter().flatten();
        let in_query = parameters.filter(|parameter| parameter["in"] == "query");
        Self {
            query_keys: in_query.filter_map(|parameter| parameter["name"].as_str()).map(str::to_owned).collect(),
            takes_body: described["requestBody"].is_object(),
            takes_gzip: described["requestBody"]["content"]["application/x-tar"].is_object(),
        }
    }

    /// A request's operation, or `None` if its path does not take its method.
    fn of(parts: &Parts) -> Option<&'static Self> {
        let method = if parts.method == Method::HEAD { "get" } else { parts.method.as_str() };
        let path = parts.extensions.get::<MatchedPath>()?.as_str().replace("{*", "{");
        OPERATIONS.get(&(method.to_ascii_lowercase(), path))
    }

    fn check_query(&self, query: &str) -> Result<()> {
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(Error::Invalid("the query is not UTF-8".into()));
        }
        let mut seen = HashSet::new();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            if !self.query_keys.iter().any(|known| *known == key) {
                let known = if self.query_keys.is_empty() { "none".to_owned() } else { self.query_keys.join(", ") };
                return Err(Error::Invalid(format!("the query key {key:?} is unknown; this route takes {known}")));
            }
            if value.contains('\0') {
                return Err(Error::Invalid(format!("{key} must not contain NUL")));
            }
            if !seen.insert(key.clone()) {
                return Err(Error::Invalid(format!("the query key {key:?} is given more than once")));
            }
        }
        Ok(())
    }

    /// Why the body is not the plain bytes that the route would take it for, if it is not.
    fn unsupported_wrapping(&self, headers: &HeaderMap) -> Option<String> {
        let is_read = |coding: &str| coding == "identity" || (self.takes_gzip && matches!(coding, "gzip" | "x-gzip"));
        if let Some(coding) = listed(headers, header::CONTENT_ENCODING).find(|coding| !is_read(coding)) {
            return Some(format!("Content-Encoding: {coding} is not supported here; send the body uncompressed"));
        }
        if let Some(coding) = listed(headers, header::TRANSFER_ENCODING).find(|coding| coding != "chunked") {
            return Some(format!("Transfer-Encoding: {coding} is not supported; send the body uncompressed"));
        }
        if listed(headers, header::CONTENT_TYPE).any(|kind| kind.starts_with("multipart/")) {
            return Some("a multipart body is not supported; send the content itself, as `curl -T FILE` does".into());
        }
        None
    }
}

/// The items of a header that is a list with commas between, in lower case.
fn listed(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let items = values.flat_map(|value| value.split(',').map(|item| item.trim().to_lowercase()).collect::<Vec<_>>());
    items.filter(|item| !item.is_empty())
}

/// Refuses the headers that ask for a change to be partial or conditional, since it would be neither.
fn check_whole_and_unconditional(parts: &Parts) -> Result<()> {
    if parts.method.is_safe() {
        return Ok(());
    }
    for name in ["Content-Range", "Range"] {
        if parts.headers.contains_key(name) {
            return Err(Error::Invalid(format!("{name} is not supported; send the whole body in one request")));
        }
    }
    for name in ["If-Match", "If-None-Match", "If-Unmodified-Since"] {
        if parts.headers.contains_key(name) {
            return Err(Error::Invalid(format!("{name} is not supported; a change cannot be made conditional")));
        }
    }
    Ok(())
}

/// Checks the body of a route that takes none. Many clients send `{}` or `null` with every POST.
async fn check_body_is_empty(app: &App, caller: &Principal, body: Body) -> Result<Body> {
    let bytes = read_body(app, caller, body).await?;
    match off_runtime_if_large(&bytes, async { parse_json::<Option<Map<String, Value>>>(&bytes) }).await {
        Ok(fields) if fields.as_ref().is_none_or(Map::is_empty) => Ok(bytes.into_bytes().into()),
        _ => Err(Error::Invalid("this route takes no body".into())),
    }
}

pub(super) async fn check(app: App, request: Request, next: Next) -> Result<Response> {
    let (mut parts, mut body) = request.into_parts();
    if let Some(operation) = Operation::of(&parts) {
        operation.check_query(parts.uri.query().unwrap_or_default())?;
        check_whole_and_unconditional(&parts)?;
        if !body.is_end_stream() {
            if let Some(why) = operation.unsupported_wrapping(&parts.headers) {
                return Ok(problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
            }
            if !operation.takes_body {
                let caller = Principal::from_request_parts(&mut parts, &app).await?;
                body = check_body_is_empty(&app, &caller, body).await?;
            }
        }
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}
