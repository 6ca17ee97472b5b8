//! Operations on a session's calls, and on the tools that they can name.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tollgate_model::{
    Call, Error,
    Permission::{Intervene, Submit},
    ResponseId, Result, SessionId, ToolCallId, TurnId,
    config::extensions::DynamicToolSpec,
};
use tollgate_tools::ToolCall;

use super::{Ops, SessionOps};
use crate::{
    handlers::extensions::{Catalog, ToolResult, post_result},
    orchestrator::{BatchPlace, Posted, Submitted, end_refused_calls, parse},
    worker::FoundCall,
};

/// The turn and the model response that posted calls belong to.
#[derive(Default)]
pub struct CallGroup {
    pub turn: Option<TurnId>,
    pub response: Option<ResponseId>,
}

impl Ops {
    /// Returns a call once it is final, or as it is at `deadline`. Any node can answer.
    pub async fn await_call(&self, session: SessionId, name: &ToolCallId, deadline: Instant) -> Result<Call> {
        let Self { node, caller } = self;
        if let Some(session) = node.cluster.live(session, caller) {
            return session.call_named(name).await?.wait(node.sleep_until(deadline)).await;
        }
        node.store.session_seen_by(session, caller).await?;
        let id = node.store.call_named(session, name).await?;
        // Another node has it, and no hint of its end comes here.
        let mut pause = Duration::from_millis(5);
        loop {
            let call = node.store.call(session, id).await?;
            if call.status.is_final() || Instant::now() >= deadline || node.stopping.is_cancelled() {
                return Ok(call);
            }
            node.sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(250));
        }
    }
}

impl SessionOps {
    /// Starts a call, or finds the one that it repeats. A call outlives its request by itself, so this spawns nothing.
    pub async fn submit_call(&self, body: &Value, group: &CallGroup) -> Result<Submitted> {
        self.ops.caller.require(Submit)?;
        let request = parse(body)?;
        if request.call_id.is_empty() {
            let why = "the call_id is empty; post the response's calls as a batch, which tells them apart by position";
            return Err(Error::Invalid(why.into()));
        }
        self.submit((request, body), group, BatchPlace::default()).await
    }

    pub(super) async fn submit(
        &self,
        (request, body): (ToolCall, &Value),
        group: &CallGroup,
        place: BatchPlace<'_>,
    ) -> Result<Submitted> {
        let Ops { node, caller } = &self.ops;
        let (turn, response) = (group.turn.as_ref(), group.response.as_ref());
        let posted = Posted { request, body, turn, response, place, submitted_by: &caller.id, parent: None };
        match self.live() {
            Ok(session) => node.cluster.orchestrator()?.submit(session, posted).await,
            // With the worker away, only a repeat of a call that has ended can be answered.
            Err(away) => match posted.stored_repeat(&node.store, self.id).await? {
                Some(call) if call.status.is_final() => Ok(Submitted::repeat(call)),
                _ => Err(away),
            },
        }
    }

    /// Returns a call once it is final, or as it is at `deadline`.
    pub async fn wait(&self, call: FoundCall, deadline: Instant) -> Result<Call> {
        self.visit().end();
        call.wait(self.ops.node.sleep_until(deadline)).await
    }

    /// Cancels a call, unless it has ended. That works without the database, or else without the worker.
    pub async fn cancel_call(&self, name: &ToolCallId) -> Result<FoundCall> {
        self.ops.caller.require(Intervene)?;
        if let Ok(session) = self.live() {
            let call = session.call_named(name).await?;
            call.cancel();
            return Ok(call);
        }
        let (session, name) = (self.id, name.clone());
        let cancel = async move |Ops { node, .. }| {
            let id = node.store.call_named(session, &name).await?;
            node.store.cancel_without_worker(session, id).await?;
            end_refused_calls(&node.store, session).await?;
            Ok(FoundCall::Stored(Box::new(node.store.call(session, id).await?)))
        };
        self.ops.perform(Intervene, cancel).await
    }

    /// Gives the result of a call that the client runs.
    pub async fn give_result(&self, name: ToolCallId, result: ToolResult) -> Result<FoundCall> {
        self.perform(Submit, async move |_, session| {
            let call = session.call_named(&name).await?;
            post_result(&session, call.id(), result).await?;
            Ok(call)
        })
        .await
    }

    /// The session's MCP servers and dynamic tools.
    pub async fn catalog(&self) -> Result<Catalog<'_>> {
        let session = self.live()?;
        self.ops.node.cluster.orchestrator()?.registry.catalog(session).await
    }

    /// Registers dynamic tools. Each replaces the registered tool that has its name.
    pub async fn register_tools(&self, specs: Vec<DynamicToolSpec>) -> Result<()> {
        self.perform(Submit, async move |Ops { node, caller }, session| {
            let registry = &node.cluster.orchestrator()?.registry;
            registry.catalog(&session).await?.register(specs, |name| registry.is_custom(name), &caller.name).await
        })
        .await
    }

    pub async fn unregister_tool(&self, name: String) -> Result<()> {
        self.perform(Submit, async move |Ops { node, caller }, session| {
            node.cluster.orchestrator()?.registry.catalog(&session).await?.unregister(&name, &caller.name).await
        })
        .await
    }
}
