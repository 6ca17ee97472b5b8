//! Every type of event, with its data. Clients rely on these names and fields, and the log may keep old events for ever,
//! so a type that is read back must also read what earlier versions wrote.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollgate_policy::{AskForApproval, hosts::HostApprovalKey};
use tollgate_tools::{Outcome, args::PlanStep};
use tollgate_workspace::Conflict;

use super::{
    AgentStatus, Approval, CallId, CallRef, CallStatus, Decider, EventData, Grant, Message, MessageId, MessageKind,
    NodeId, OutputStream, Session, SessionId, SessionSettings, SessionStatus, SignIn, SnapshotId, TeamRule, Token,
    ToolCallId, TurnId,
    network::{ConnectionBasis, ConnectionResult, ConnectionTotal},
    outgoing::{PushResult, RefUpdate},
};

/// Declares a struct with public fields for each type of event.
macro_rules! events {
    ($($(#[$meta:meta])* $kind:literal => $name:ident $(<$life:lifetime>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })+) => {
        const KINDS: &[&str] = &[$($kind),+];
        $(
            #[derive(Debug, Serialize)]
            $(#[$meta])*
            pub struct $name $(<$life>)? {
                $($(#[$field_meta])* pub $field: $type),*
            }

            impl $(<$life>)? EventData for $name $(<$life>)? {
                const KIND: &'static str = $kind;
            }
        )+
    };
}

/// The families of events, which are the parts of their types before the dot.
pub fn families() -> BTreeSet<&'static str> {
    KINDS.iter().filter_map(|kind| kind.split('.').next()).collect()
}

/// Bytes that someone moved into or out of a workspace.
#[derive(Debug, Serialize)]
pub struct Transfer {
    /// `file`, or `archive` for the whole workspace, whose path is `.`.
    pub kind: &'static str,
    pub path: String,
    pub bytes: u64,
    /// The SHA-256, in hex, of the bytes as they were sent.
    pub sha256: String,
    pub by: String,
    pub principal: String,
}

events! {
    /// A session was made.
    "session.created" => SessionCreated<'a> { session: &'a Session }
    /// A session changed. A field that is left out stays as it was.
    #[derive(Default, Clone, Copy)]
    "session.updated" => SessionChange<'a> {
        #[serde(skip_serializing_if = "Option::is_none")] approval_mode: Option<AskForApproval>,
        #[serde(skip_serializing_if = "Option::is_none")] status: Option<SessionStatus>,
        #[serde(skip_serializing_if = "Option::is_none")] reason: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")] protected: Option<&'a [PathBuf]>,
        #[serde(skip_serializing_if = "Option::is_none")] setup_pending: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")] settings: Option<&'a SessionSettings>,
        #[serde(skip_serializing_if = "Option::is_none")] by: Option<&'a str>,
    }
    /// How far some slow work on a workspace has come, about once a second. `task` names it, as `image` does, and
    /// `done` counts up to `total`.
    #[derive(Deserialize)]
    "session.progress" => SessionProgress {
        #[serde(skip_deserializing)] task: &'static str, message: String,
        #[serde(skip_serializing_if = "Option::is_none")] done: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")] total: Option<u64>,
    }
    /// An idle session gave up its cell.
    "session.suspended" => SessionSuspended {}
    /// Someone cancelled the session's calls and killed its processes.
    "session.stopped" => SessionStopped<'a> { by: &'a str }
    /// The session and its workspace were deleted. Its events stay until it is erased.
    "session.deleted" => SessionDeleted<'a> { by: &'a str }
    /// The session was given a snapshot's files. Undoing `turn_id` brings back those of `previous_snapshot_id`.
    "session.restored" => SessionRestored<'a> {
        snapshot_id: SnapshotId, name: Option<&'a str>, previous_snapshot_id: SnapshotId, turn_id: &'a str, by: &'a str,
    }
    /// The session went to another worker.
    "session.moved" => SessionMoved { from: NodeId, to: NodeId }
    /// Someone gave up the changes that only a lost worker had.
    "session.recovered" => SessionRecovered<'a> { lost: &'a super::Loss, by: &'a str }
    /// The last step of erasing a session.
    "session.erased" => SessionErased { #[serde(flatten)] erased: ContentErased }
    /// The events up to `through` have lost their content. Those whose hashes covered it are in `remains`, each with a
    /// digest of its hash and its facts, and also in `broken` if that hash was wrong.
    #[derive(Deserialize)]
    "content.erased" => ContentErased {
        by: String, through: i64,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] remains: BTreeMap<i64, String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] broken: Vec<i64>,
    }
    /// The events up to `through`, whose hash was `hash`, have been dropped for their age.
    #[derive(Deserialize)]
    "audit.trimmed" => AuditTrimmed { by: String, through: i64, hash: String }

    /// A snapshot was taken of the session.
    "snapshot.created" => SnapshotCreated<'a> {
        snapshot_id: SnapshotId, name: Option<&'a str>, bytes: i64, origin: super::SnapshotOrigin, by: &'a str,
    }
    /// A snapshot was deleted.
    "snapshot.deleted" => SnapshotDeleted<'a> { snapshot_id: SnapshotId, session_id: SessionId, by: &'a str }
    /// An operator began or ended the draining of a worker.
    "node.drained" => NodeDrained<'a> { node_id: NodeId, draining: bool, by: &'a str }
    /// An operator gave up a worker for good.
    "node.retired" => NodeRetired<'a> { node_id: NodeId, by: &'a str }

    /// Someone put a file or an archive into the workspace. `kind` is `file` or `archive`, and `sha256` is that of the
    /// bytes as they were sent.
    "file.uploaded" => FileUploaded { #[serde(flatten)] transfer: Transfer }
    /// More than 64 kB of a download is about to be sent. It is logged first, so that a crash cannot hide it.
    "file.download_started" => FileDownloadStarted { kind: &'static str, path: String, by: String, principal: String }
    /// Someone fetched a file or an archive. `complete` is false if the download broke off. The size and the digest are
    /// then those of what was sent.
    "file.downloaded" => FileDownloaded { #[serde(flatten)] transfer: Transfer, complete: bool }

    /// Someone got a link to a preview of a port, or connected to it. `kind` is `preview` or `forward`.
    "port.opened" => PortOpened<'a> { port: u16, kind: &'static str, by: &'a str, principal: &'a str }

    /// A call brought a new `turn_id`.
    "turn.started" => TurnStarted<'a> { turn_id: &'a TurnId }
    /// A turn's changes were taken back. Undoing `undo_turn_id` redoes them.
    "turn.undone" => TurnUndone<'a> {
        turn_id: &'a str, undo_turn_id: Option<&'a str>, files: u64, force: bool, by: &'a str,
        skipped: &'a [Conflict], total_skipped: u64,
    }
    /// No checkpoint was taken between two turns, so the changes of neither are known.
    #[derive(Deserialize)]
    "checkpoint.failed" => CheckpointFailed {
        turn_id: Option<String>, previous_turn_id: Option<String>, reason: String,
    }

    /// A call has to wait.
    "call.queued" => CallQueued<'a> {
        #[serde(flatten)] call: CallRef, turn_id: Option<&'a TurnId>, tool: &'a str, summary: &'a str,
    }
    /// An attempt started. For a tool that the backend answers, `status` is `awaiting_client`.
    "call.begin" => CallBegin<'a> {
        #[serde(flatten)] call: CallRef, turn_id: Option<&'a TurnId>, parent_call_id: Option<&'a ToolCallId>,
        tool: &'a str, summary: &'a str, status: CallStatus, attempt: i32, decided_by: Option<&'a Decider>,
    }
    /// What a command printed, sent every 100 ms up to `limits.live_output_bytes`.
    #[derive(Deserialize)]
    "call.output" => CallOutput { #[serde(flatten)] call: CallRef, stream: OutputStream, offset: u64, text: String }
    /// The end of a call. `outcome`, `exit_code` and `denials` repeat those fields of its result.
    "call.end" => CallEnd<'a> {
        #[serde(flatten)] call: CallRef, turn_id: Option<&'a TurnId>, tool: &'a str, summary: &'a str,
        status: CallStatus, outcome: Option<&'a Value>, exit_code: Option<&'a Value>, denials: Option<&'a Value>,
        decided_by: Option<&'a Decider>,
    }
    /// The end of a process that `exec_command` left running. `outcome` and the rest are as in a command's result.
    "process.ended" => ProcessEnded { call: CallId, #[serde(flatten)] outcome: Outcome }
    /// Someone ended a process.
    "process.killed" => ProcessKilled<'a> { pid: i32, command: &'a [String], by: &'a str }
    /// A hook replied with a `systemMessage`.
    "hook.message" => HookMessage<'a> { #[serde(flatten)] call: CallRef, message: &'a str }
    /// The model called `update_plan`.
    #[derive(Deserialize)]
    "plan.updated" => PlanUpdated { #[serde(flatten)] call: CallRef, explanation: Option<String>, plan: Vec<PlanStep> }

    /// A question waits for a reviewer.
    "approval.requested" => ApprovalRequested<'a> { approval: &'a Approval }
    /// A pending question changed, as when it got a preview or the first of two approvals.
    "approval.updated" => ApprovalUpdated<'a> { approval: &'a Approval }
    /// A question was answered, or ended without an answer.
    "approval.resolved" => ApprovalResolved<'a> { approval: &'a Approval }
    /// An answer was remembered for the turn or the session.
    "grant.created" => GrantCreated<'a> { grant: &'a Grant }
    /// Someone ended a grant.
    "grant.revoked" => GrantRevoked<'a> { grant: &'a Grant, by: &'a str }

    /// A connection through the gate ended. `verdict` is `allowed`, `denied`, `unreachable`, or `abandoned` by its
    /// client before any verdict. `decided_by` is the list, rule, grant or person behind it.
    #[derive(Deserialize)]
    "network.connection" => NetworkConnection {
        #[serde(flatten)] call: CallRef, host_key: HostApprovalKey, verdict: ConnectionResult, allowed: bool,
        basis: Option<ConnectionBasis>, reason: Option<String>, bytes_sent: u64, bytes_received: u64, duration_ms: u64,
        decided_by: Option<Decider>, #[serde(default)] asked: bool,
    }
    /// Once a minute, the connections beyond `network.logged_per_hour`, which still work. They and their bytes are
    /// counted by verdict and, if they were allowed, by host.
    #[derive(Deserialize)]
    "network.totals" => NetworkTotals { totals: Vec<ConnectionTotal> }
    /// The gate has judged a push that it could read. `updates` are the first hundred.
    "network.push" => NetworkPush<'a> {
        #[serde(flatten)] call: &'a CallRef, repository: &'a str, updates: &'a [RefUpdate], commits: usize,
        verdict: PushResult, basis: Option<ConnectionBasis>, reason: Option<&'a str>,
    }
    /// The backend gave a supplied secret a new value.
    "secret.renewed" => SecretRenewed<'a> { name: &'a str }

    /// The backend registered dynamic tools. Fetch the session's tools again after any event of this type.
    "tools.changed" => ToolsRegistered<'a> { registered: &'a [String], by: &'a str }
    /// The backend removed a dynamic tool.
    "tools.changed" => ToolsRemoved<'a> { removed: &'a [&'a str], by: &'a str }
    /// An MCP server has a new status or a new list of tools.
    "tools.changed" => McpServerChanged { server: String, status: &'static str, error: Option<String>, tools: usize }

    /// The model started a sub-agent. `options` has its wishes: `model`, `agent_type`, `reasoning_effort` and
    /// `fork_turns`.
    "agent.spawned" => AgentSpawned<'a> { session_id: SessionId, path: &'a str, task: &'a str, options: Value }
    /// The agent sent a message or a task to another.
    "agent.sent" => AgentSent<'a> { message_id: MessageId, session_id: SessionId, path: &'a str, kind: MessageKind }
    /// The agent has new mail.
    "agent.message" => AgentMessage<'a> { message: &'a Message }
    /// The backend reported how a sub-agent stands.
    "agent.reported" => AgentReported<'a> { session_id: SessionId, path: &'a str, status: &'a AgentStatus }
    /// A sub-agent was closed.
    "agent.closed" => AgentClosed<'a> { session_id: SessionId, path: &'a str }

    /// A node took up a new configuration. `changed` names whole tables, since the keys in them may name other teams.
    "config.reloaded" => ConfigReloaded<'a> {
        node_id: NodeId, changed: BTreeSet<&'a str>, needs_restart: &'a [String], by: &'a str,
    }
    /// A node kept its configuration. The reason is left out, since it may quote a secret in the file.
    "config.refused" => ConfigRefused<'a> { node_id: NodeId, by: &'a str }

    /// An admin saved a team rule.
    "rule.created" => RuleCreated<'a> { rule: &'a TeamRule, by: &'a str }
    /// An admin deleted a team rule.
    "rule.deleted" => RuleDeleted<'a> { rule: &'a TeamRule, by: &'a str }
    /// A token was made. The event never holds its secret.
    "token.created" => TokenCreated<'a> { token: &'a Token, by: &'a str }
    /// A token was revoked.
    "token.revoked" => TokenRevoked<'a> { token: &'a Token, by: &'a str }
    /// An admin ended a person's links, browsers and tokens.
    "person.removed" => PersonRemoved<'a> { principal: &'a str, name: &'a str, by: &'a str }
    /// An admin made a one-time link to the console.
    "sign_in.invited" => SignInInvited<'a> { sign_in: &'a SignIn, by: &'a str }
    /// A browser signed in.
    "sign_in.started" => SignInStarted<'a> { sign_in: &'a SignIn, by: &'a str }
    /// A browser was signed out, or a link was withdrawn.
    "sign_in.ended" => SignInEnded<'a> { sign_in: &'a SignIn, by: &'a str }
}
