//! The operator's hooks, before and after a tool runs. Payloads and replies are Codex's.

mod replacement;
mod reply;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tollgate_model::{
    Decider, DeciderKind, NewEvent, TurnId, config::review::Hook, effect::Report, events::HookMessage,
};
use tollgate_policy::AskForApproval;
use tollgate_tools::{OutputBody, ToolHandlerKind, ToolOutput};

use self::reply::Reply;
use super::{journal::Journal, machine::Stop};
use crate::{effects::UNNAMED_TURN, handlers::ToolInvocation, worker::LiveCall};

const PRE: &str = "PreToolUse";
const POST: &str = "PostToolUse";
/// The name under which hooks know every tool that runs a command.
const COMMAND_TOOL: &str = "Bash";
const LONGEST_TEXT: usize = 10_000;

/// Holds back the call's live output if it has post hooks, since they may replace it.
pub(super) fn withhold_output(invocation: &ToolInvocation) {
    if !matching(POST, invocation).is_empty() {
        invocation.call.output.withhold();
    }
}

/// Runs the pre hooks, and returns what they want added to the output.
pub(super) async fn before(journal: &mut Journal, invocation: &ToolInvocation) -> Result<Vec<String>, Stop> {
    let hooks = matching(PRE, invocation);
    if hooks.is_empty() {
        return Ok(Vec::new());
    }
    journal.store().await?;
    let payload = payload(PRE, invocation);
    let replies = join_all(hooks.iter().map(|(_, hook)| consult(hook, PRE, &payload, &invocation.call))).await;
    let replies = replies.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut objections = hooks.iter().zip(&replies).filter_map(|((name, _), reply)| Some((name, reply.block.clone()?)));
    let Some((name, reason)) = objections.next() else {
        journal.passed_hooks = hooks.iter().map(|(name, _)| decider(name, None)).collect();
        return Ok(replies.into_iter().filter_map(|reply| reply.context).collect());
    };
    let text = match command_line(invocation) {
        Some(command) => format!("Command blocked by {PRE} hook: {reason}. Command: {}", shorten(&command)),
        None => format!("Tool call blocked by {PRE} hook: {reason}. Tool: {}", invocation.tool.name),
    };
    let others = objections.map(|(name, reason)| decider(name, Some(reason)));
    Err(Stop::refused(text, decider(name, Some(reason)).and(others)))
}

fn decider(name: &str, why: Option<String>) -> Decider {
    Decider { kind: DeciderKind::Hook, id: Some(name.to_owned()), name: name.to_owned(), why, also: Vec::new() }
}

/// Runs the post hooks on an attempt's output, and returns what may be shown of it, or `None` if there are none.
/// They run in turn, each on what the last one left, so that none undoes another's change. A hook that fails withholds
/// the output, since it may be there to keep secrets from the model.
pub(super) async fn after(
    journal: &mut Journal,
    invocation: &ToolInvocation,
    output: &ToolOutput,
) -> Result<Option<ToolOutput>, Stop> {
    let (hooks, call) = (matching(POST, invocation), &invocation.call);
    if hooks.is_empty() {
        // A reload may have removed the hook that its output was held back for.
        if call.output.is_withheld() {
            call.output.release().into_iter().for_each(|event| call.log(event));
        }
        return Ok(None);
    }
    call.step_aside();
    let mut output = output.clone();
    journal.store().await?;
    let mut payload = payload(POST, invocation);
    let is_cut = matches!(&output.body, OutputBody::Commands(runs)
        if runs.iter().any(|run| run.stdout.omitted_bytes + run.stderr.omitted_bytes > 0));
    let (mut block, mut context, mut is_replaced) = (None, Vec::new(), false);
    for (name, hook) in hooks {
        payload["tool_response"] = json!(output.plain_text());
        let reply = consult(hook, POST, &payload, call).await?;
        if reply.block.is_some() || reply.replacement.is_some() {
            let what = if reply.block.is_some() { "it withheld the output" } else { "it replaced the output" };
            journal.add_decider(decider(&name, Some(what.into())));
        }
        block = block.or(reply.block);
        context.extend(reply.context);
        if let Some(replacement) = reply.replacement {
            output = replacement::replace(output, replacement);
            is_replaced = true;
        }
    }
    // A hook cannot vouch for the middle of a long output, which it was not shown.
    if block.is_some() || is_replaced || is_cut {
        call.output.reset();
    } else {
        call.output.release().into_iter().for_each(|event| call.log(event));
    }
    if let Some(reason) = block {
        output = ToolOutput { success: false, ..ToolOutput::text(reason) }.with_detail("withheld_by_hook", json!(true));
    }
    output.notes.extend(context);
    Ok(Some(output))
}

/// Takes a rehearsal's output off its question if the call has post hooks, which see it only once it is approved.
pub(super) fn withhold_rehearsed(call: &LiveCall, mut report: Report) -> Report {
    if call.output.is_withheld() {
        report.output = format!("(The output is held back for a {POST} hook.)");
    }
    report
}

async fn consult(hook: &Hook, event: &str, payload: &Value, call: &LiveCall) -> Result<Reply, Stop> {
    let reply = call.cancel.run_until_cancelled(Reply::of(hook, event, payload)).await.ok_or(Stop::CANCELLED)?;
    if let Some(message) = &reply.message {
        call.log(NewEvent::new(&HookMessage { call: call.reference(), message }));
    }
    Ok(reply)
}

/// The hooks of an event that see this call, each with its name.
fn matching<'a>(event: &str, invocation: &'a ToolInvocation) -> Vec<(String, &'a Hook)> {
    let alias = match invocation.tool.kind {
        ToolHandlerKind::TextEditor if invocation.arguments["command"] != "view" => "apply_patch",
        ToolHandlerKind::Write | ToolHandlerKind::Edit => "apply_patch",
        // What it returns is the rest of a command's output.
        ToolHandlerKind::WriteStdin if event == POST => COMMAND_TOOL,
        _ => hook_name(invocation),
    };
    let names = [invocation.tool.name.as_str(), alias];
    let matches = |hook: &Hook| hook.matcher.as_ref().is_none_or(|it| names.iter().any(|name| it.is_match(name)));
    invocation.session.config().hooks.named(event == PRE).filter(|(_, hook)| matches(hook)).collect()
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
    let permission_mode = match call.mode() {
        AskForApproval::OnRequest | AskForApproval::OnChange => "default",
        AskForApproval::OnEscalation => "acceptEdits",
        AskForApproval::Never => "bypassPermissions",
        AskForApproval::Always => "dontAsk",
    };
    let turn_id = call.turn_id.as_ref().map_or(UNNAMED_TURN, TurnId::as_str);
    json!({
        "session_id": session.id(), "turn_id": turn_id, "transcript_path": null, "cwd": session.paths().workspace,
        "hook_event_name": event, "model": "", "permission_mode": permission_mode,
        "tool_name": hook_name(invocation), "tool_input": input, "tool_use_id": call.call_id,
    })
}

fn shorten(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
