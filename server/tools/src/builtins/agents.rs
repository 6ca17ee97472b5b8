//! Specs of the tools that start sub-agents and talk to them.

use serde_json::json;

use super::{BuiltIn, Offer, ToolHandlerKind as Kind, boolean, integer, object, string};

pub(super) fn tools() -> Vec<BuiltIn> {
    let target = string("An agent's id, its full path such as /root/tests, or a path relative to yours.");
    let message = string("What to tell the agent.");
    let spawn = json!({
        "task_name": {"type": "string", "pattern": "^[a-z0-9_]+$", "description": "The last part of the new agent's path."},
        "message": string("The task, with all that the agent needs to know."),
        "agent_type": string("The role to give the agent."),
        "model": string("The model to run it on. Defaults to yours."),
        "reasoning_effort": string("How hard it should think. Defaults to yours."),
        "fork_turns": string("How much of your conversation it sees: `none`, `all`, or a number of turns."),
    });
    let followup = json!({"target": target, "message": message, "interrupt": boolean("Stop its current work first.")});
    let table = [
        (
            "spawn_agent",
            Kind::SpawnAgent,
            "Starts another agent on a task. It shares your workspace, and has no more rights than you.",
            object(spawn, &["task_name", "message"]),
        ),
        (
            "send_message",
            Kind::SendMessage,
            "Leaves a message in an agent's mailbox, without making it start work.",
            object(json!({"target": target, "message": message}), &["target", "message"]),
        ),
        (
            "followup_task",
            Kind::FollowupTask,
            "Gives an agent a further task, and makes it start work.",
            object(followup, &["target", "message"]),
        ),
        (
            "wait_agent",
            Kind::WaitAgent,
            "Waits until you have mail, such as word that an agent has finished.",
            object(json!({"timeout_ms": integer(1, "The longest wait, in milliseconds. Defaults to 30000.")}), &[]),
        ),
        (
            "list_agents",
            Kind::ListAgents,
            "Lists the agents, with the status and the last task of each.",
            object(json!({"path_prefix": string("Only agents under this path.")}), &[]),
        ),
        (
            "close_agent",
            Kind::CloseAgent,
            "Ends an agent and every agent that it started.",
            object(json!({"target": target}), &["target"]),
        ),
    ];
    table
        .map(|(name, kind, text, schema)| BuiltIn::new(name, kind, Offer::OnRequest, text, schema).group("agents"))
        .into()
}
