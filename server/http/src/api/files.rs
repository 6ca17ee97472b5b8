//! `/v1/sessions/{id}/files` and `/archive`.

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use tollgate_core::{
    ops::SessionOps,
    worker::{Download, Upload},
};
use tollgate_model::{Result, SessionId};
use utoipa::ToSchema;

use super::extract::{Json, Path};

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(#[expect(dead_code, reason = "it only names a schema")] Vec<u8>);

#[derive(Serialize, ToSchema)]
pub(super) struct Stored {
    entries: u64,
    bytes: u64,
}

/// Answers with a sandbox's bytes, and headers that keep a browser from treating them as a page of the console.
pub fn untrusted(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ACCEPT_RANGES, "none"),
    ];
    (headers, body.into()).into_response()
}

fn streamed(content_type: &'static str, download: Download) -> Response {
    untrusted(content_type, Body::from_stream(download))
}

fn upload(body: Body) -> Upload {
    body.into_data_stream().map_err(std::io::Error::other).boxed()
}

/// Read a file
///
/// The answer is the whole file, with a 200 even if the request asks for a `Range`. This also reaches paths that
/// `sandbox.filesystem` hides.
#[utoipa::path(get, path = "/v1/sessions/{id}/files/{*path}", operation_id = "read_file",
    params(("id" = SessionId, Path), ("path" = String, Path, description = "Relative to the workspace")),
    responses((status = 200, description = "Its bytes", body = Binary, content_type = "application/octet-stream")))]
pub(super) async fn read(session: SessionOps, Path((_, path)): Path<(SessionId, String)>) -> Result<Response> {
    Ok(streamed("application/octet-stream", session.download(Some(path)).await?))
}

/// Write a file, whole or not at all, making its parents
///
/// The body is the whole content, as `curl -T FILE` sends it. This also reaches paths that `sandbox.filesystem` hides.
/// A path that it hides or makes read-only must exist, or calls fail, so upload it first.
#[utoipa::path(put, path = "/v1/sessions/{id}/files/{*path}", operation_id = "write_file",
    params(("id" = SessionId, Path), ("path" = String, Path, description = "Relative to the workspace")),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 201, description = "Created", body = Stored), (status = 200, description = "Replaced", body = Stored)))]
pub(super) async fn write(
    session: SessionOps,
    Path((_, path)): Path<(SessionId, String)>,
    body: Body,
) -> Result<(StatusCode, Json<Stored>)> {
    let written = session.write_file(path, upload(body)).await?;
    let status = if written.created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(Stored { entries: 1, bytes: written.bytes })))
}

/// Download the workspace as a tar archive
#[utoipa::path(get, path = "/v1/sessions/{id}/archive", operation_id = "download_archive", params(("id" = SessionId, Path)),
    responses((status = 200, description = "The archive", body = Binary, content_type = "application/x-tar")))]
pub(super) async fn pack(session: SessionOps) -> Result<Response> {
    Ok(streamed("application/x-tar", session.download(None).await?))
}

/// Unpack a tar archive, plain or gzipped, over the workspace, whole or not at all
#[utoipa::path(put, path = "/v1/sessions/{id}/archive", operation_id = "upload_archive", params(("id" = SessionId, Path)),
    request_body(content = Binary, content_type = "application/x-tar"),
    responses((status = 200, description = "Unpacked", body = Stored)))]
pub(super) async fn unpack(session: SessionOps, body: Body) -> Result<Json<Stored>> {
    let unpacked = session.unpack(upload(body)).await?;
    Ok(Json(Stored { entries: unpacked.entries, bytes: unpacked.bytes }))
}
