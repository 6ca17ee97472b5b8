//! The parts of a request, each refused with a problem document that names the cause.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::{self, FromRequest, FromRequestParts, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tollgate_core::{
    ops::{Ops, SessionOps},
    worker::LiveSession,
};
use tollgate_model::{Error, Principal, Result, Session, SessionId};

use super::{
    App,
    bodies::{off_runtime_if_large, read_body},
};

/// The session in the path, as stored. Any node can give it.
pub struct Seen(pub Session);

/// The session in the path, for a route that runs on its worker and only reads.
pub struct Live(pub Arc<LiveSession>);

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

/// A JSON body. A request's is read whatever its content type says, and an empty one is `{}`.
pub struct Json<T>(pub T);

/// The session's id, in a path that may hold other parameters too.
#[derive(Deserialize)]
pub struct InSession {
    pub id: SessionId,
}

impl FromRequestParts<App> for App {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, app: &App) -> Result<Self, Infallible> {
        Ok(app.clone())
    }
}

impl FromRequestParts<App> for Principal {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match parts.extensions.get::<Principal>() {
            Some(principal) => Ok(principal.clone()),
            None => app.auth.authenticate(parts).await,
        }
    }
}

impl FromRequestParts<App> for Seen {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Path(InSession { id }) = Path::from_request_parts(parts, app).await?;
        let principal = Principal::from_request_parts(parts, app).await?;
        app.store.session_seen_by(id, &principal).await.map(Self)
    }
}

impl FromRequestParts<App> for Ops {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(app.ops(Principal::from_request_parts(parts, app).await?))
    }
}

impl FromRequestParts<App> for SessionOps {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| Error::internal("this route does not run on the worker"))
    }
}

impl FromRequestParts<App> for Live {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        SessionOps::from_request_parts(parts, app).await?.live().cloned().map(Self)
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match extract::Path::from_request_parts(parts, app).await {
            Ok(extract::Path(value)) => Ok(Self(value)),
            Err(why) => Err(Error::NotFound(format!("there is nothing at {}: {}", parts.uri.path(), why.body_text()))),
        }
    }
}

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|why| Error::Invalid(why.body_text()))
    }
}

impl<T: DeserializeOwned> FromRequest<App> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let body = read_body(app, &Principal::from_request_parts(&mut parts, app).await?, body).await?;
        off_runtime_if_large(&body, async { parse_json(&body).map(Self) }).await
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// Parses a body, with errors that name the field at fault.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_end();
    let body = &*tollgate_tools::well_formed(body);
    let mut json = serde_json::Deserializer::from_slice(if body.is_empty() { b"{}" } else { body });
    let malformed = |error: &serde_json::Error| Error::Invalid(format!("the body is not valid JSON: {error}"));
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner() {
        inner if inner.is_data() => Error::Invalid(error.to_string()),
        inner => malformed(inner),
    })?;
    json.end().map(|()| value).map_err(|error| malformed(&error))
}

/// Reads an empty query parameter as absent, for clients that fill it in from a template.
pub fn blank_as_none<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: std::str::FromStr<Err: std::fmt::Display>,
{
    let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}
