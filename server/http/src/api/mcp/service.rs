//! Answers the methods of MCP for one request.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{HeaderValue, request::Parts},
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CancelTaskParams, GetTaskParams, GetTaskResult, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
        UpdateTaskParams,
    },
    service::{RequestContext, SubscriptionContext},
};
use serde_json::{Value, json};
use tollgate_core::{ops::SessionOps, worker::LiveSession};
use tollgate_model::Error;
use tollgate_tools::{Dialect, MCP_WAIT_TOOL};

use super::calls::{typed, wait_tool};
use crate::api::{App, streams::StreamPermit};

const TOOLS_PER_PAGE: usize = 1000;

/// The MCP server of one session, made for one request.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub app: App,
    pub ops: SessionOps,
    pub session: Arc<LiveSession>,
    pub client_id: Option<HeaderValue>,
    /// How long a call may wait for a person before the client gets a handle.
    pub wait: Duration,
}

/// An error as JSON-RPC gives it.
fn rpc_error(error: Error) -> ErrorData {
    match error {
        Error::Invalid(text) | Error::NotFound(text) | Error::Conflict(text) => ErrorData::invalid_params(text, None),
        other => ErrorData::internal_error(other.to_string(), None),
    }
}

impl ServerHandler for Endpoint {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().enable_tasks().build();
        let workspace = self.session.workspace.paths.workspace.display();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("tollgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!(
                "These tools run in a Linux sandbox whose workspace is {workspace}. A call may wait for a reviewer."
            ))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let start = page.and_then(|page| page.cursor).map_or(Ok(0), |cursor| cursor.parse::<usize>());
        let start = start.map_err(|_| ErrorData::invalid_params("the cursor is not one that tools/list gave", None))?;
        let registry = &self.app.cluster.orchestrator().map_err(rpc_error)?.registry;
        let plan = registry.plan(&self.session, None).await.map_err(rpc_error)?;
        let mut rest = plan.export(Dialect::Mcp).into_iter().skip(start);
        let mut tools: Vec<_> = rest.by_ref().take(TOOLS_PER_PAGE).collect();
        let next = rest.next().map(|_| (start + TOOLS_PER_PAGE).to_string());
        if start == 0 {
            tools.push(wait_tool());
        }
        typed(json!({"tools": tools, "nextCursor": next})).map_err(rpc_error)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::Object(request.arguments.unwrap_or_default());
        Ok(match &*request.name {
            MCP_WAIT_TOOL => self.wait_again(&arguments, &context).await.map_err(rpc_error)?,
            name => self.call(name, arguments, &context).await.map_err(rpc_error)?,
        })
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let call = self.stored(&request.task_id).await.map_err(rpc_error)?;
        self.task(&call).await.map(GetTaskResult::new).map_err(rpc_error)
    }

    /// Only checks that the task exists. It takes no input, since a reviewer never answers through the agent's client.
    async fn update_task(&self, request: UpdateTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        self.stored(&request.task_id).await.map(drop).map_err(rpc_error)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: RequestContext<RoleServer>) -> Result<(), ErrorData> {
        let call = self.stored(&request.task_id).await.map_err(rpc_error)?;
        self.cancel(call.id).await.map_err(rpc_error)
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let parts = subscription.request_context().extensions.get::<Parts>().cloned();
        let mut parts = parts.ok_or_else(|| Error::internal("the subscription has no request")).map_err(rpc_error)?;
        let mut permit = StreamPermit::from_request_parts(&mut parts, &self.app).await.map_err(rpc_error)?;
        let mut changes = self.ops.catalog().await.map_err(rpc_error)?.changes();
        let relay = async {
            while changes.changed().await.is_ok() && subscription.sink().notify_tool_list_changed().await.is_ok() {}
        };
        tokio::select! {
            () = relay, if subscription.accepted().tools_list_changed == Some(true) => {}
            () = subscription.cancelled() => {}
            () = permit.ended() => {}
            () = self.session.ended.cancelled() => {}
        }
        Ok(())
    }
}
