//! Calls run in parallel, but a model that sends two edits, or two commands to one shell, means them in order.

use tollgate_tools::{ToolCall, ToolHandlerKind as Kind, ToolPayload};

use super::{ToolInvocation, patch};
use crate::{
    model::CallStatus,
    worker::{LiveCall, Progress},
};

/// What to do about an earlier call that waits for a person, or for a call that does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stalled {
    Pass,
    Await,
}

fn has_ended(now: &Progress) -> bool {
    now.refused.is_some() || now.call.status.is_final()
}

fn is_stalled(now: &Progress) -> bool {
    !has_ended(now) && (now.is_behind_a_question || now.call.status == CallStatus::AwaitingApproval)
}

/// Kept with a call that was posted after others in one batch: the tag of the first.
#[derive(Default)]
pub struct BatchStart(pub Option<u64>);

/// Within one response of a model, an edit also waits for the commands before it, input for earlier input, and a word
/// to a sub-agent for its spawn. Between separate requests that would let one long command hold up every edit.
pub async fn after_batch(invocation: &ToolInvocation) {
    let Some(first) = invocation.call.slots.get::<BatchStart>().0 else { return };
    const COMMANDS: &[Kind] =
        &[Kind::Shell, Kind::ShellCommand, Kind::ShellBatch, Kind::ExecCommand, Kind::WriteStdin, Kind::Bash];
    const AGENTS: &[Kind] = &[Kind::SpawnAgent, Kind::SendMessage, Kind::FollowupTask, Kind::CloseAgent];
    let awaited = match invocation.tool.kind {
        Kind::TextEditor if invocation.arguments["command"] == "view" => return,
        Kind::WriteStdin => &[Kind::WriteStdin],
        kind if AGENTS.contains(&kind) || matches!(kind, Kind::WaitAgent | Kind::ListAgents) => AGENTS,
        _ if patch::is_edit(&invocation.call) => COMMANDS,
        _ => return,
    };
    let process = |call: &ToolCall| match &call.payload {
        ToolPayload::Function { arguments } => arguments.get("session_id").cloned(),
        _ => None,
    };
    let own_process = process(&invocation.call.request);
    let comes_first = |other: &LiveCall| {
        let tool = invocation.plan.tool(&other.request.name, other.request.namespace.as_deref());
        other.origin.tag >= first
            && tool.is_some_and(|tool| awaited.contains(&tool.kind))
            && (own_process.is_none() || process(&other.request) == own_process)
    };
    after_earlier(invocation, comes_first, Stalled::Pass).await;
}

/// Waits for each of the session's earlier calls that `is_alike`. Returns whether there were any.
pub(super) async fn after_earlier(
    invocation: &ToolInvocation,
    is_alike: impl Fn(&LiveCall) -> bool,
    stalled: Stalled,
) -> bool {
    let earlier = invocation.session.calls().into_iter();
    let earlier = earlier.filter(|other| other.origin.tag < invocation.call.origin.tag && is_alike(other));
    let mut earlier: Vec<_> = earlier.map(|other| other.progress.subscribe()).collect();
    let mark = |is_behind| invocation.call.progress.send_modify(|now| now.is_behind_a_question = is_behind);
    for progress in &mut earlier {
        // An error means that the call has been dropped, which is an end too.
        while progress.wait_for(|now| has_ended(now) || is_stalled(now)).await.is_ok_and(|now| !has_ended(&now))
            && stalled == Stalled::Await
        {
            mark(true);
            let is_dropped = progress.wait_for(|now| !is_stalled(now)).await.is_err();
            mark(false);
            if is_dropped {
                break;
            }
        }
    }
    !earlier.is_empty()
}
