//! The operator's hooks, before and after a tool runs. Payloads and replies are Codex's.

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tollgate_policy::AskForApproval;
use tollgate_tools::{ToolHandlerKind, ToolOutput};

use super::drive::{Drive, Stop};
use crate::{
    approvals::callout,
    config::review::{Hook, HookTarget},
    handlers::ToolInvocation,
    model::{Decider, DeciderKind, NewEvent},
};

const PRE: &str = "PreToolUse";
const POST: &str = "PostToolUse";
/// The name under which hooks know every tool that runs a command.
const COMMAND_TOOL: &str = "Bash";
const BLOCKING_EXIT_CODE: i32 = 2;
const LONGEST_TEXT: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    decision: Option<String>,
    reason: Option<String>,
    r#continue: Option<bool>,
    stop_reason: Option<String>,
    system_message: Option<String>,
    hook_specific_output: Specific,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Specific {
    permission_decision: Option<String>,
    permission_decision_reason: Option<String>,
    additional_context: Option<String>,
    updated_input: Option<Value>,
}

/// What all the hooks of one event said.
#[derive(Default)]
struct Findings {
    /// Why the first hook that blocked or failed did so.
    block: Option<String>,
    context: Vec<String>,
}

pub(super) async fn before(drive: &mut Drive, invocation: &ToolInvocation) -> Result<(), Stop> {
    let hooks = matching(&invocation.session.worker.config.hooks.pre_tool_use, invocation);
    if hooks.is_empty() || drive.resumed.is_some() {
        return Ok(());
    }
    // A repeated call must not reach a hook.
    drive.store().await?;
    let payload = payload(PRE, invocation);
    let findings = invocation.call.cancel.run_until_cancelled(consult(&hooks, &payload, invocation)).await;
    let Some(reason) = findings.ok_or(Stop::Cancelled)?.block else { return Ok(()) };
    let text = match command_line(invocation) {
        Some(command) => format!("Command blocked by {PRE} hook: {reason}. Command: {}", shorten(&command)),
        None => format!("Tool call blocked by {PRE} hook: {reason}. Tool: {}", invocation.tool.name),
    };
    Err(Stop::Rejected(text, Decider::new(DeciderKind::Hook, reason)))
}

/// A hook that fails withholds the output too, since it may be there to keep secrets from the model.
pub(super) async fn after(
    drive: &mut Drive,
    invocation: &ToolInvocation,
    mut output: ToolOutput,
) -> Result<ToolOutput, Stop> {
    let hooks = matching(&invocation.session.worker.config.hooks.post_tool_use, invocation);
    if hooks.is_empty() {
        return Ok(output);
    }
    drive.store().await?;
    let mut payload = payload(POST, invocation);
    payload["tool_response"] = json!(output.plain_text());
    let findings = invocation.call.cancel.run_until_cancelled(consult(&hooks, &payload, invocation)).await;
    let Findings { block, context } = findings.ok_or(Stop::Cancelled)?;
    if let Some(reason) = block {
        output = ToolOutput { success: false, ..ToolOutput::text(reason) }.with_detail("withheld_by_hook", json!(true));
    }
    output.notes.extend(context);
    Ok(output)
}

fn matching<'a>(hooks: &'a [Hook], invocation: &ToolInvocation) -> Vec<&'a Hook> {
    let edits = invocation.tool.kind == ToolHandlerKind::TextEditor && invocation.arguments["command"] != "view";
    let names = || [&invocation.tool.name, hook_name(invocation)].into_iter().chain(edits.then_some("apply_patch"));
    let matches = |hook: &&Hook| hook.matcher.as_ref().is_none_or(|matcher| names().any(|name| matcher.is_match(name)));
    hooks.iter().filter(matches).collect()
}

fn hook_name(invocation: &ToolInvocation) -> &str {
    use ToolHandlerKind::{Bash, ExecCommand, Shell, ShellBatch, ShellCommand};
    match invocation.tool.kind {
        Shell | ShellCommand | ShellBatch | ExecCommand | Bash => COMMAND_TOOL,
        _ => &invocation.tool.name,
    }
}

fn command_line(invocation: &ToolInvocation) -> Option<String> {
    let field = match invocation.tool.kind {
        ToolHandlerKind::ExecCommand => "cmd",
        ToolHandlerKind::ShellBatch => "commands",
        ToolHandlerKind::Shell | ToolHandlerKind::ShellCommand | ToolHandlerKind::Bash => "command",
        _ => return None,
    };
    let given = invocation.arguments.get(field)?;
    match (Vec::<String>::deserialize(given), field) {
        (Ok(scripts), "commands") => Some(scripts.join("\n")),
        (Ok(argv), _) => Some(tollgate_policy::display(&argv)),
        (Err(_), _) => given.as_str().map(str::to_owned),
    }
}

fn payload(event: &str, invocation: &ToolInvocation) -> Value {
    let ToolInvocation { session, call, arguments, .. } = invocation;
    let mut input = arguments.clone();
    if let Some(command) = command_line(invocation) {
        input["command"] = json!(command);
    } else if invocation.tool.kind == ToolHandlerKind::ApplyPatch {
        input["command"] = arguments["input"].clone();
    }
    let permission_mode = match call.mode {
        AskForApproval::OnRequest | AskForApproval::OnChange => "default",
        AskForApproval::OnEscalation => "acceptEdits",
        AskForApproval::Never => "bypassPermissions",
        AskForApproval::Always => "dontAsk",
    };
    json!({
        "session_id": session.id, "turn_id": call.turn_id, "transcript_path": null, "cwd": session.workspace.paths.workspace,
        "hook_event_name": event, "model": "", "permission_mode": permission_mode,
        "tool_name": hook_name(invocation), "tool_input": input, "tool_use_id": call.id,
    })
}

async fn consult(hooks: &[&Hook], payload: &Value, invocation: &ToolInvocation) -> Findings {
    let mut findings = Findings::default();
    for reply in join_all(hooks.iter().map(|hook| callout::within(hook.timeout, call(hook, payload)))).await {
        let reply = reply.unwrap_or_else(|error| {
            tracing::warn!("a hook failed: {error:#}");
            Reply::blocking(format!("the hook failed, because {error}"))
        });
        if let Some(message) = &reply.system_message {
            let data = json!({"call_id": invocation.call.id, "message": shorten(message)});
            invocation.call.log(NewEvent::new("hook.message", data));
        }
        findings.context.extend(reply.hook_specific_output.additional_context.as_deref().map(shorten));
        findings.block = findings.block.or(reply.block());
    }
    findings
}

async fn call(hook: &Hook, payload: &Value) -> anyhow::Result<Reply> {
    let text = match &hook.target {
        HookTarget::Http(endpoint) => callout::post(endpoint, payload).await?,
        HookTarget::Command { program, arguments } => {
            let finished = callout::run(program, arguments, payload).await?;
            match finished.code {
                Some(0) => finished.stdout,
                Some(BLOCKING_EXIT_CODE) => return Ok(Reply::blocking(finished.stderr)),
                Some(code) => bail!("it exited with code {code}"),
                None => bail!("it was killed"),
            }
        }
    };
    if text.trim().is_empty() {
        return Ok(Reply::default());
    }
    let reply: Reply = serde_json::from_str(&text).context("its answer is not the JSON of a hook")?;
    let specific = &reply.hook_specific_output;
    // Going on as if these had not been said would do what the hook did not agree to.
    ensure!(specific.updated_input.is_none(), "updatedInput is not supported");
    for decision in reply.decision.iter().chain(&specific.permission_decision) {
        ensure!(
            matches!(&**decision, "allow" | "approve" | "block" | "deny"),
            "the decision {decision:?} is not supported"
        );
    }
    Ok(reply)
}

impl Reply {
    fn blocking(reason: String) -> Self {
        Self { decision: Some("block".into()), reason: Some(reason), ..Self::default() }
    }

    fn block(self) -> Option<String> {
        let specific = self.hook_specific_output;
        let mut decisions = self.decision.iter().chain(&specific.permission_decision);
        let blocks =
            decisions.any(|decision| matches!(&**decision, "block" | "deny")) || self.r#continue == Some(false);
        let reason = self.reason.or(specific.permission_decision_reason).or(self.stop_reason).unwrap_or_default();
        blocks.then(|| shorten(Some(reason.trim()).filter(|reason| !reason.is_empty()).unwrap_or("it gave no reason")))
    }
}

fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
