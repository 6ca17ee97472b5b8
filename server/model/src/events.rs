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
    "session.created" => SessionCreated<'a> { session: &'a Session }
    /// A change to a session. `None` leaves a field as it is.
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
    /// How far some slow work on a workspace has come. `task` names it, as `image` does, and `done` counts up to `total`.
    #[derive(Deserialize)]
    "session.progress" => SessionProgress {
        #[serde(skip_deserializing)] task: &'static str, message: String,
        #[serde(skip_serializing_if = "Option::is_none")] done: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")] total: Option<u64>,
    }
    "session.suspended" => SessionSuspended {}
    "session.stopped" => SessionStopped<'a> { by: &'a str }
    "session.deleted" => SessionDeleted<'a> { by: &'a str }
    "session.restored" => SessionRestored<'a> {
        snapshot_id: SnapshotId, name: Option<&'a str>, previous_snapshot_id: SnapshotId, turn_id: &'a str, by: &'a str,
    }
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

    "snapshot.created" => SnapshotCreated<'a> {
        snapshot_id: SnapshotId, name: Option<&'a str>, bytes: i64, origin: super::SnapshotOrigin, by: &'a str,
    }
    "snapshot.deleted" => SnapshotDeleted<'a> { snapshot_id: SnapshotId, session_id: SessionId, by: &'a str }
    /// An operator began or ended the draining of a worker.
    "node.drained" => NodeDrained<'a> { node_id: NodeId, draining: bool, by: &'a str }
    "node.retired" => NodeRetired<'a> { node_id: NodeId, by: &'a str }

    "file.uploaded" => FileUploaded { #[serde(flatten)] transfer: Transfer }
    /// A download too large to be sent at once, which a crash could therefore keep from being logged at its end.
    "file.download_started" => FileDownloadStarted { kind: &'static str, path: String, by: String, principal: String }
    /// `complete` is false if the download broke off. The size and the digest are then those of what was sent.
    "file.downloaded" => FileDownloaded { #[serde(flatten)] transfer: Transfer, complete: bool }

    /// Someone got a link to a preview of a port, or connected to it. `kind` is `preview` or `forward`.
    "port.opened" => PortOpened<'a> { port: u16, kind: &'static str, by: &'a str, principal: &'a str }

    "turn.started" => TurnStarted<'a> { turn_id: &'a TurnId }
    "turn.undone" => TurnUndone<'a> {
        turn_id: &'a str, undo_turn_id: Option<&'a str>, files: u64, force: bool, by: &'a str,
        skipped: &'a [Conflict], total_skipped: u64,
    }
    /// No checkpoint was taken between two turns, so the changes of neither are known.
    #[derive(Deserialize)]
    "checkpoint.failed" => CheckpointFailed {
        turn_id: Option<String>, previous_turn_id: Option<String>, reason: String,
    }

    "call.queued" => CallQueued<'a> {
        #[serde(flatten)] call: CallRef, turn_id: Option<&'a TurnId>, tool: &'a str, summary: &'a str,
    }
    "call.begin" => CallBegin<'a> {
        #[serde(flatten)] call: CallRef, turn_id: Option<&'a TurnId>, parent_call_id: Option<&'a ToolCallId>,
        tool: &'a str, summary: &'a str, status: CallStatus, attempt: i32, decided_by: Option<&'a Decider>,
    }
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
    "process.killed" => ProcessKilled<'a> { pid: i32, command: &'a [String], by: &'a str }
    "hook.message" => HookMessage<'a> { #[serde(flatten)] call: CallRef, message: &'a str }
    #[derive(Deserialize)]
    "plan.updated" => PlanUpdated { #[serde(flatten)] call: CallRef, explanation: Option<String>, plan: Vec<PlanStep> }

    "approval.requested" => ApprovalRequested<'a> { approval: &'a Approval }
    "approval.updated" => ApprovalUpdated<'a> { approval: &'a Approval }
    "approval.resolved" => ApprovalResolved<'a> { approval: &'a Approval }
    "grant.created" => GrantCreated<'a> { grant: &'a Grant }
    "grant.revoked" => GrantRevoked<'a> { grant: &'a Grant, by: &'a str }

    #[derive(Deserialize)]
    "network.connection" => NetworkConnection {
        #[serde(flatten)] call: CallRef, host_key: HostApprovalKey, verdict: ConnectionResult, allowed: bool,
        basis: Option<ConnectionBasis>, reason: Option<String>, bytes_sent: u64, bytes_received: u64, duration_ms: u64,
        decided_by: Option<Decider>, #[serde(default)] asked: bool,
    }
    /// The connections that were too many to log one by one.
    #[derive(Deserialize)]
    "network.totals" => NetworkTotals { totals: Vec<ConnectionTotal> }
    /// The gate has judged a push that it could read. `updates` are the first hundred.
    "network.push" => NetworkPush<'a> {
        #[serde(flatten)] call: &'a CallRef, repository: &'a str, updates: &'a [RefUpdate], commits: usize,
        verdict: PushResult, basis: Option<ConnectionBasis>, reason: Option<&'a str>,
    }
    "secret.renewed" => SecretRenewed<'a> { name: &'a str }

    "tools.changed" => ToolsRegistered<'a> { registered: &'a [String], by: &'a str }
    "tools.changed" => ToolsRemoved<'a> { removed: &'a [&'a str], by: &'a str }
    "tools.changed" => McpServerChanged { server: String, status: &'static str, error: Option<String>, tools: usize }

    "agent.spawned" => AgentSpawned<'a> { session_id: SessionId, path: &'a str, task: &'a str, options: Value }
    "agent.sent" => AgentSent<'a> { message_id: MessageId, session_id: SessionId, path: &'a str, kind: MessageKind }
    "agent.message" => AgentMessage<'a> { message: &'a Message }
    "agent.reported" => AgentReported<'a> { session_id: SessionId, path: &'a str, status: &'a AgentStatus }
    "agent.closed" => AgentClosed<'a> { session_id: SessionId, path: &'a str }

    /// `changed` names whole tables, since the keys in them may name other teams.
    "config.reloaded" => ConfigReloaded<'a> {
        node_id: NodeId, changed: BTreeSet<&'a str>, needs_restart: &'a [String], by: &'a str,
    }
    /// A node kept its configuration. The reason is left out, since it may quote a secret in the file.
    "config.refused" => ConfigRefused<'a> { node_id: NodeId, by: &'a str }

    "rule.created" => RuleCreated<'a> { rule: &'a TeamRule, by: &'a str }
    "rule.deleted" => RuleDeleted<'a> { rule: &'a TeamRule, by: &'a str }
    "token.created" => TokenCreated<'a> { token: &'a Token, by: &'a str }
    "token.revoked" => TokenRevoked<'a> { token: &'a Token, by: &'a str }
    "person.removed" => PersonRemoved<'a> { principal: &'a str, name: &'a str, by: &'a str }
    "sign_in.invited" => SignInInvited<'a> { sign_in: &'a SignIn, by: &'a str }
    "sign_in.started" => SignInStarted<'a> { sign_in: &'a SignIn, by: &'a str }
    "sign_in.ended" => SignInEnded<'a> { sign_in: &'a SignIn, by: &'a str }
}
