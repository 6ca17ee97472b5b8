//! A session's dynamic tools and MCP servers.

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Value, value::RawValue};
use tollgate_core::{mcp::ServerReport, ops::SessionOps};
use tollgate_model::{Result, SessionId, config::extensions::DynamicToolSpec};
use utoipa::ToSchema;

use super::{
    bodies::off_runtime_if_large,
    extract::{Json, Path, parse_json},
    list::List,
};

/// Leaves out a webhook's URL and secret.
#[derive(Serialize, ToSchema)]
pub(super) struct DynamicToolInfo {
    /// With its namespace.
    name: String,
    description: String,
    #[schema(value_type = Object)]
    input_schema: Value,
    defer_loading: bool,
    /// `command`, `webhook` or `client`.
    runs: &'static str,
}

/// List the session's MCP servers, with the status and the log of each
///
/// `status` is `off`, `starting`, `ready` or `failed`. Each also has its `error`, the last 16 KiB of its standard
/// error, and `warnings` about repaired schemas, tools that were left out, and names in its settings that it does not
/// have.
#[utoipa::path(get, path = "/v1/sessions/{id}/mcp-servers", operation_id = "list_mcp_servers", params(("id" = SessionId, Path)),
    responses((status = 200, description = "By name", body = List<ServerReport>)))]
pub(super) async fn servers(session: SessionOps) -> Result<Json<List<ServerReport>>> {
    Ok(List::whole(session.catalog().await?.reports()))
}

/// List the session's dynamic tools
#[utoipa::path(get, path = "/v1/sessions/{id}/dynamic-tools", operation_id = "list_dynamic_tools", params(("id" = SessionId, Path)),
    responses((status = 200, description = "The operator's, then the registered ones", body = List<DynamicToolInfo>)))]
pub(super) async fn list(session: SessionOps) -> Result<Json<List<DynamicToolInfo>>> {
    all(&session).await
}

async fn all(session: &SessionOps) -> Result<Json<List<DynamicToolInfo>>> {
    let catalog = session.catalog().await?;
    let tools = catalog.dynamic_tools().map(|tool| DynamicToolInfo {
        name: tool.planned.name.clone(),
        description: tool.spec.description.clone(),
        input_schema: tool.planned.spec.parameters.declared().clone(),
        defer_loading: tool.spec.defer_loading,
        runs: match (&tool.spec.command, &tool.spec.webhook) {
            (Some(_), _) => "command",
            (None, Some(_)) => "webhook",
            (None, None) => "client",
        },
    });
    Ok(List::whole(tools.collect()))
}

/// Register dynamic tools
///
/// The body is a list of tools, or a single one. Each replaces the registered tool that has its name.
///
/// The session's sub-agents share them. A command or a webhook cannot have `approval: "allow"`. A webhook gives its
/// `secret` inline, which is stored sealed until the session is deleted, and its URL must be within
/// `extensions.webhook_urls`.
#[utoipa::path(post, path = "/v1/sessions/{id}/dynamic-tools", operation_id = "register_dynamic_tools",
    params(("id" = SessionId, Path)), request_body = Vec<DynamicToolSpec>,
    responses((status = 200, description = "All the session's dynamic tools", body = List<DynamicToolInfo>)))]
pub(super) async fn register(
    session: SessionOps,
    Json(body): Json<Box<RawValue>>,
) -> Result<Json<List<DynamicToolInfo>>> {
    let body = body.get().as_bytes();
    let parse = async { if body.starts_with(b"[") { parse_json(body) } else { parse_json(body).map(|one| vec![one]) } };
    session.register_tools(off_runtime_if_large(body, parse).await?).await?;
    all(&session).await
}

/// Remove a registered tool
#[utoipa::path(delete, path = "/v1/sessions/{id}/dynamic-tools/{name}", operation_id = "delete_dynamic_tool",
    params(("id" = SessionId, Path), ("name" = String, Path)), responses((status = 204, description = "Removed")))]
pub(super) async fn unregister(session: SessionOps, Path((_, name)): Path<(SessionId, String)>) -> Result<StatusCode> {
    session.unregister_tool(name).await.map(|()| StatusCode::NO_CONTENT)
}
