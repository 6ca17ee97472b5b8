//! What is asked of an MCP server. Errors are text for the model.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ListToolsRequest, PaginatedRequestParams,
    ReadResourceRequestParams, RequestId,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tollgate_tools::{ContentItem, ToolOutput};

use super::{McpServer, Phase, Resources, State, content_item, link::cause, listing};
use crate::{text::shortened, worker::LiveCall};

const STDERR_IN_ERRORS: usize = 1024;
const DATA_IN_ERRORS: usize = 8 << 10;

/// Whether the connection that began after `restarts_before` restarts is over.
fn has_ended(state: &State, restarts_before: u32) -> bool {
    state.restarts != restarts_before || !matches!(state.phase, Phase::Ready(_))
}

/// Tells a server that a request is no longer wanted, if this is dropped before its answer came.
struct Unanswered(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some((peer, id)) = self.0.take() {
            tokio::spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
        }
    }
}

/// Calls a tool, and gives its result as JSON: the library's own type fails whole over one block that it does not know.
async fn call_tool(peer: Peer<RoleClient>, params: CallToolRequestParams) -> Result<Value, ServiceError> {
    let request = CallToolRequest::new(params).into();
    let handle = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
    let mut unanswered = Unanswered(Some((peer, handle.id.clone())));
    let result = handle.await_response().await;
    unanswered.0 = None;
    Ok(json!(result?))
}

/// Whether a server refused a request because it no longer knows our session. MCP prescribes a 404 for that, on which
/// the transport starts afresh, but its own examples answer 400. A tool's own error may speak of some other session id,
/// so a request that cannot fail otherwise settles it.
async fn has_forgotten_session(peer: &Peer<RoleClient>, error: &ServiceError) -> bool {
    let blames_session = |error: &ServiceError| error.to_string().to_lowercase().contains("session id");
    let list = || ListToolsRequest::with_param(PaginatedRequestParams::default()).into();
    blames_session(error) && listing::page(peer, list()).await.is_err_and(|error| blames_session(&error))
}

impl McpServer {
    /// Waits until the server is up, restarting it if need be, and until a change that it announced has been read.
    pub async fn refresh(&self) -> Result<(), String> {
        self.request(None, async |_| {
            self.list.is_current().await;
            Ok(())
        })
        .await
    }

    /// Calls a tool. The call is sent once, and if the server dies meanwhile, the error says how.
    pub async fn call_tool(&self, call: &Arc<LiveCall>, tool: &str, arguments: &Value) -> Result<ToolOutput, String> {
        let attribution = self.workspace.upgrade().map(|workspace| workspace.attribute(self.tag, call, &self.name));
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let answer = self.request(Some(call), async move |peer| call_tool(peer, params).await).await;
        if let Some(attribution) = &attribution {
            attribution.origin.pass_notes_to(&call.origin);
        }
        let result = answer?;
        if result["resultType"].as_str().is_some_and(|kind| kind != "complete") {
            return Err(self.error_text("wants further input or a task, which Tollgate does not offer to servers"));
        }
        let as_text = |block: &Value| ContentItem::Text { text: ContentItem::Other(block.clone()).as_text() };
        let blocks = match &result["content"] {
            Value::Array(blocks) => blocks.as_slice(),
            Value::Null => &[],
            lone => std::slice::from_ref(lone),
        };
        let items = blocks.iter().map(|block| content_item(block).unwrap_or_else(|| as_text(block))).collect();
        let structured = result.get("structuredContent").filter(|value| !value.is_null()).cloned();
        Ok(ToolOutput::content(items, structured, result["isError"] != true))
    }

    /// One page: the entries, and the next page's cursor.
    pub async fn resource_page(&self, kind: Resources, cursor: Option<String>) -> Result<(Vec<Value>, Value), String> {
        let request = kind.request(PaginatedRequestParams::default().with_cursor(cursor));
        let page = self.request(None, async move |peer| listing::page(&peer, request).await).await?;
        Ok((page[kind.key()].as_array().cloned().unwrap_or_default(), page["nextCursor"].clone()))
    }

    /// The entries of all pages. A server that has no resources, or is not up, gives none.
    pub async fn resources(&self, kind: Resources) -> Result<Vec<Value>, String> {
        let has_resources = match &self.state.borrow().phase {
            Phase::Ready(peer) => peer.peer_info().is_some_and(|info| info.capabilities.resources.is_some()),
            _ => false,
        };
        if !has_resources {
            return Ok(Vec::new());
        }
        let pages = self
            .request(None, async move |peer| listing::all_pages(&peer, kind.key(), |page| kind.request(page)).await);
        Ok(pages.await?.entries)
    }

    pub async fn read_resource(&self, uri: &str) -> Result<Value, String> {
        let params = ReadResourceRequestParams::new(uri);
        Ok(json!(self.request(None, async move |peer| peer.read_resource(params).await).await?.contents))
    }

    /// Sends a request once the server is up. The time that `call` is held at the gate does not count against it.
    async fn request<T>(
        &self,
        call: Option<&LiveCall>,
        send: impl AsyncFnOnce(Peer<RoleClient>) -> Result<T, ServiceError>,
    ) -> Result<T, String> {
        let _under_way = self.requests.token();
        if self.requests.is_closed() {
            return Err(self.error_text("has just been reconfigured; the call was not sent"));
        }
        let limit = self.config().tool_timeout;
        let late = |what| self.error_text(&format!("did not {what} within {} seconds", limit.as_secs_f64()));
        let mut state = self.state.subscribe();
        self.revive();
        let (peer, restarts_before) = {
            let settled = timeout(limit, state.wait_for(|state| !matches!(state.phase, Phase::Starting))).await;
            let now = settled.ok().and_then(Result::ok).ok_or_else(|| late("start"))?;
            match &now.phase {
                Phase::Ready(peer) => (peer.clone(), now.restarts),
                _ => return Err(self.why_down(&now)),
            }
        };
        let ended = async {
            let ended = state.wait_for(|state| has_ended(state, restarts_before)).await;
            ended.map_or_else(|_| self.error_text("was stopped"), |state| self.why_down(&state))
        };
        let answered = async {
            let error = match send(peer.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let is_forgotten = self.config().url.is_some() && has_forgotten_session(&peer, &error).await;
            match error {
                _ if is_forgotten => {
                    let mut state = self.state.subscribe();
                    self.unreachable.notify_waiters();
                    let _ = state.wait_for(|state| has_ended(state, restarts_before)).await;
                    return Err(
                        self.error_text("has forgotten its session, as after a restart; the next call starts anew")
                    );
                }
                ServiceError::McpError(error) => {
                    let data = error.data.map(|data| format!("\n{}", shortened(&data.to_string(), DATA_IN_ERRORS)));
                    let data = data.unwrap_or_default();
                    return Err(self.error_text(&format!("answered with an error: {}{data}", error.message)));
                }
                // Over HTTP each request fares by itself, and the others go on.
                ServiceError::TransportSend(error) if self.config().url.is_some() => {
                    return Err(self.error_text(&self.without_url(format!("could not be reached: {}", cause(&error)))));
                }
                ServiceError::TransportSend(_) | ServiceError::TransportClosed => self.unreachable.notify_waiters(),
                error => return Err(self.error_text(&format!("failed: {error}"))),
            }
            // The supervisor learns more of the cause than the transport does.
            std::future::pending().await
        };
        let expired = async {
            match call {
                Some(call) => call.origin.clock.elapse(limit).await,
                None => sleep(limit).await,
            }
        };
        tokio::select! {
            biased;
            answer = answered => answer,
            () = expired => Err(late("answer")),
            why = ended => Err(format!("{why}\nThe call was not sent again, and may have had its effects.")),
        }
    }

    /// An error's text with the server's URL cut to its origin, since a URL may hold a key and the model sees errors.
    pub(super) fn without_url(&self, text: String) -> String {
        self.config().url.iter().fold(text, |text, url| text.replace(url.as_str(), &url.origin().ascii_serialization()))
    }

    fn error_text(&self, what: &str) -> String {
        format!("the MCP server `{}` {what}", self.name)
    }

    fn why_down(&self, state: &State) -> String {
        let why = self.error_text(if let Phase::Failed(why) = &state.phase { why } else { "was restarted" });
        match self.log.tail(STDERR_IN_ERRORS).trim() {
            "" => why,
            stderr => format!("{why}. Its standard error ends:\n{stderr}"),
        }
    }
}
