//! The sub-agent tools. Tollgate runs no model: it keeps the sessions and the mail, and the backend drives them.

use std::time::Duration;

use serde_json::{Value, json};
use tollgate_model::{
    Action, Agent, Error, Footprint, Message, MessageKind, NewEvent, Result, Session, SessionId,
    events::{AgentClosed, AgentSent},
};
use tollgate_store::retry_while_unavailable;
use tollgate_tools::{FunctionCallError, ToolHandlerKind as Kind, ToolOutput, args};

use super::{Activity, BuiltInHandler, Cleared, HandlerError, ToolInvocation};
use crate::worker::{LiveCall, LiveSession};

/// How often a wait looks for news, since a report that reaches another node sends no hint here.
const POLL: Duration = Duration::from_secs(2);

/// The handler of all six tools, with the activity of the one that it stands for.
pub struct Agents(pub Activity);

impl BuiltInHandler for Agents {
    fn activity(&self, _: &Value) -> Activity {
        self.0
    }

    async fn resolve(&self, invocation: &ToolInvocation) -> Result<Action, FunctionCallError> {
        Ok(invocation.unasked(match invocation.tool.kind {
            Kind::WaitAgent => Footprint::Waits,
            Kind::ListAgents => Footprint::Reads,
            _ => Footprint::Outside,
        }))
    }

    async fn handle(&self, invocation: &ToolInvocation, _: &Cleared) -> Result<ToolOutput, HandlerError> {
        let (family, call) = (invocation.session.family().await?, &invocation.call);
        Ok(match invocation.tool.kind {
            Kind::SpawnAgent => spawn(&family, invocation.args()?).await?,
            Kind::SendMessage => send(&family, call, MessageKind::Message, invocation.args()?).await?,
            Kind::FollowupTask => send(&family, call, MessageKind::Task, invocation.args()?).await?,
            Kind::WaitAgent => wait(&family, call, invocation.args()?).await?,
            Kind::ListAgents => list(&family, invocation.args()?),
            _ => close(&family, call, invocation.args()?).await?,
        })
    }
}

/// The agents of one workspace, as one of them sees them.
pub(super) struct Family<'a> {
    session: &'a LiveSession,
    agents: Vec<Agent>,
    own_path: String,
}

fn within(path: &str, ancestor: &str) -> bool {
    std::path::Path::new(path).starts_with(ancestor)
}

impl<'a> Family<'a> {
    pub async fn of(session: &'a LiveSession) -> Result<Self> {
        let agents = retry_while_unavailable(|| session.worker.store.agents(session.workspace.id)).await?;
        let own = agents.iter().find(|agent| agent.session_id == session.id);
        Ok(Self { own_path: own.ok_or_else(|| Error::no_such("agent", session.id))?.path.clone(), agents, session })
    }

    fn absolute(&self, path: &str) -> String {
        let path = path.trim().trim_end_matches('/');
        if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", self.own_path) }
    }

    /// The agent that `target` names: by an id, a path, or a path below the caller.
    fn find(&self, target: &str) -> Result<&Agent> {
        let (id, path) = (target.trim().parse().ok(), self.absolute(target));
        self.agents.iter().find(|agent| Some(agent.session_id) == id || agent.path == path).ok_or_else(|| {
            let paths: Vec<_> = self.agents.iter().map(|agent| agent.path.as_str()).collect();
            Error::NotFound(format!("there is no agent {target:?}; the agents are {}", paths.join(", ")))
        })
    }
}

async fn spawn(family: &Family<'_>, request: args::SpawnAgent) -> Result<ToolOutput> {
    let session = family.session;
    let args::SpawnAgent { task_name, message, agent_type, model, reasoning_effort, fork_turns } = request;
    let plain = task_name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if !plain || task_name == "root" || !(1..=64).contains(&task_name.len()) {
        return Err(Error::Invalid("task_name must be 1 to 64 of a-z, 0-9 and _, and not `root`".into()));
    }
    let parent = retry_while_unavailable(|| session.policy()).await?.session.clone();
    let limits = &session.worker.config.get().limits;
    limits.check_message(&message)?;
    if parent.ancestors.len() >= limits.agent_depth {
        return Err(Error::Forbidden(
            "agents cannot be nested deeper (limits.agent_depth); do this task yourself".into(),
        ));
    }
    let (path, now) = (family.absolute(&task_name), tollgate_model::now());
    let child = Session {
        id: SessionId::generate(),
        name: Some(parent.name.as_ref().map_or_else(|| path.clone(), |name| format!("{name} / {task_name}"))),
        ancestors: [&parent.ancestors[..], &[parent.id]].concat(),
        turn_id: None,
        created_at: now,
        active_at: now,
        version: 0,
        notice: None,
        ..parent
    };
    let task = Message::new(child.id, &family.own_path, MessageKind::Task, message);
    let options = json!({"agent_type": agent_type, "model": model, "reasoning_effort": reasoning_effort, "fork_turns": fork_turns});
    retry_while_unavailable(|| session.worker.store.spawn_agent(&child, &path, &task, options.clone(), limits)).await?;
    let output = ToolOutput::json(json!({"agent_id": child.id, "task_name": path, "nickname": null}));
    Ok(output.with_detail("session_id", json!(child.id)))
}

async fn send(
    family: &Family<'_>,
    call: &LiveCall,
    kind: MessageKind,
    request: args::AgentMessage,
) -> Result<ToolOutput> {
    let (worker, target) = (&family.session.worker, family.find(&request.target)?);
    worker.config.get().limits.check_message(&request.message)?;
    let is_task = kind == MessageKind::Task;
    if is_task && within(&family.own_path, &target.path) {
        return Err(Error::Invalid("a task cannot go to yourself or to an agent above you; use send_message".into()));
    }
    let interrupt = is_task && request.interrupt;
    if let Some(session) = worker.live(target.session_id).filter(|_| interrupt) {
        session.cancel_calls().await;
    }
    let message = Message { interrupt, ..Message::new(target.session_id, &family.own_path, kind, request.message) };
    retry_while_unavailable(|| worker.store.send(&message, worker.config.get().limits.messages_per_agent)).await?;
    let sent = AgentSent { message_id: message.id, session_id: target.session_id, path: &target.path, kind };
    call.log(NewEvent::new(&sent));
    Ok(ToolOutput::json(json!({"submission_id": message.id})))
}

async fn wait(family: &Family<'_>, call: &LiveCall, request: args::WaitAgent) -> Result<ToolOutput> {
    let session = family.session;
    let deadline = tokio::time::Instant::now()
        + Duration::from_millis(request.timeout_ms.unwrap_or(30_000).clamp(10_000, 3_600_000));
    let mut events = session.signals.events.watch();
    let news = loop {
        let news = retry_while_unavailable(|| session.worker.store.unseen_messages(session.id, call.id)).await?;
        let now = tokio::time::Instant::now();
        if !news.is_empty() || now >= deadline {
            break news;
        }
        let _ = tokio::time::timeout_at(deadline.min(now + POLL), events.changed()).await;
    };
    let message = if news.is_empty() { "Wait timed out." } else { "Wait completed." };
    Ok(ToolOutput::json(json!({"message": message, "timed_out": news.is_empty()})).with_detail("messages", json!(news)))
}

fn list(family: &Family, request: args::ListAgents) -> ToolOutput {
    let prefix = request.path_prefix.filter(|prefix| !prefix.trim().is_empty()).map(|prefix| family.absolute(&prefix));
    let listed = family.agents.iter().filter(|agent| prefix.as_ref().is_none_or(|prefix| within(&agent.path, prefix)));
    let describe = |agent: &Agent| json!({"agent_name": agent.path, "agent_status": agent.status, "last_task_message": agent.last_task});
    ToolOutput::json(json!({"agents": listed.map(describe).collect::<Vec<_>>()}))
}

async fn close(family: &Family<'_>, call: &LiveCall, request: args::CloseAgent) -> Result<ToolOutput> {
    let target = family.find(&request.target)?;
    if target.path == family.own_path || !within(&target.path, &family.own_path) {
        return Err(Error::Forbidden(format!("you can close only the agents below {}", family.own_path)));
    }
    retry_while_unavailable(|| family.session.worker.delete(target.session_id, &family.own_path)).await?;
    call.log(NewEvent::new(&AgentClosed { session_id: target.session_id, path: &target.path }));
    Ok(ToolOutput::json(json!({"previous_status": target.status})))
}
