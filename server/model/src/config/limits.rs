//! The `[limits]` table: bounds on what the service itself holds.

use serde::Deserialize;

use crate::{Error, Result};

const MIB: usize = 1 << 20;

/// Bounds on what the service itself holds. Reaching one gives an error that names it, unless it cuts output or a wait
/// short. Teams and tokens have shares of those for a node. A session's memory, processes and disk are in
/// `[defaults.limits]`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceLimits {
    /// The largest JSON request. It may also hold at most 500,000 values, and so may a call's `arguments`.
    pub body_bytes: usize,
    /// How long a request's body, such as an upload, may take to bring its next kilobyte before the request fails.
    pub body_stall_seconds: u32,
    /// How much of the server's own memory requests, outputs and answers may hold while they wait. Teams and tokens
    /// have shares of it. Past half of its share, a token's outputs, bodies and answers wait in the data directory. An
    /// unfinished call of over 3 kB counts ten times its request, or eight times its question, and one that does not
    /// fit the share is refused. Large things are parsed and stored in turns, in half as much memory again.
    pub buffer_mb: u32,
    /// The longest command, counting its words or its script.
    pub command_bytes: usize,
    /// The largest uploaded file, or archive once unpacked.
    pub upload_bytes: u64,
    /// The most entries in an uploaded archive.
    pub upload_entries: u64,
    /// How much a result keeps of each stream, from its head and its tail. `stdout_omitted_bytes` then counts the gap,
    /// and `stdout_bytes` the whole. It also bounds what is kept of a process's output between two calls.
    pub result_bytes: usize,
    /// How much output a call sends as `call.output` events.
    pub live_output_bytes: usize,
    /// How much can be fetched of each stream by offset.
    pub output_bytes: u64,
    /// How much of a whole session's output can be fetched. The oldest output goes first.
    pub session_output_bytes: u64,
    /// The time limit of a command that names none. Waiting for a person does not count.
    pub default_timeout_seconds: u64,
    /// The longest time limit that a command may name.
    pub max_timeout_seconds: u64,
    /// The time limit of a pull, a clone or a `setup` script.
    pub provision_seconds: u64,
    /// The longest `wait` of a request.
    pub wait_seconds: u64,
    /// How many of a session's calls may be unfinished.
    pub calls_per_session: usize,
    /// How many of a worker's calls may be unfinished.
    pub calls_per_node: usize,
    /// How many of a session's approvals may be pending.
    pub approvals_per_session: i64,
    /// How many approvals of a worker's sessions may be pending.
    pub approvals_per_node: usize,
    /// How many snapshots a team may keep.
    pub snapshots_per_team: usize,
    /// The total size of pending approvals. The one that passes it is still asked.
    pub approval_bytes_per_session: i64,
    /// How many `exec_command` processes may run.
    pub terminals_per_session: usize,
    /// How many workspaces a worker may hold.
    pub sessions_per_node: usize,
    /// How many sessions may be awake, as opposed to suspended. An idle one makes way.
    pub live_sessions_per_node: usize,
    /// How many HTTP connections may have a request under way. An idle one is closed after two minutes. A node keeps
    /// this many open, and twice the reviewers' reserve, and then closes the one that has been idle longest for each
    /// newcomer. Its limit of open files must cover those, two for each outbound connection, and a few for each live
    /// session.
    pub connections_per_node: usize,
    /// How many event streams, WebSockets and connections to sessions' ports may be open.
    pub streams_per_node: usize,
    /// How many sub-agents may be open in one workspace.
    pub agents_per_session: usize,
    /// How many levels of sub-agents there may be below the first agent.
    pub agent_depth: usize,
    /// How many messages one mailbox may hold.
    pub messages_per_agent: i64,
    /// The longest message or task that an agent may send.
    pub message_bytes: usize,
}

impl Default for ServiceLimits {
    fn default() -> Self {
        Self {
            body_bytes: 16 * MIB,
            body_stall_seconds: 60,
            buffer_mb: 160,
            command_bytes: 2 * MIB,
            upload_bytes: 4096 * MIB as u64,
            upload_entries: 1_000_000,
            result_bytes: MIB,
            live_output_bytes: MIB / 4,
            output_bytes: 16 * MIB as u64,
            session_output_bytes: 256 * MIB as u64,
            default_timeout_seconds: 300,
            max_timeout_seconds: 24 * 3600,
            provision_seconds: 1800,
            wait_seconds: 600,
            calls_per_session: 256,
            calls_per_node: 10_000,
            approvals_per_session: 256,
            approvals_per_node: 20_000,
            snapshots_per_team: 10_000,
            approval_bytes_per_session: 8 * MIB as i64,
            terminals_per_session: 64,
            sessions_per_node: 100_000,
            live_sessions_per_node: 2000,
            connections_per_node: 16_384,
            streams_per_node: 4096,
            agents_per_session: 6,
            agent_depth: 1,
            messages_per_agent: 1000,
            message_bytes: MIB / 16,
        }
    }
}

impl ServiceLimits {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let needed = [
            ("body_bytes", self.body_bytes as u64),
            ("body_stall_seconds", self.body_stall_seconds.into()),
            ("buffer_mb", self.buffer_mb.into()),
            ("command_bytes", self.command_bytes as u64),
            ("default_timeout_seconds", self.default_timeout_seconds),
            ("max_timeout_seconds", self.max_timeout_seconds),
            ("provision_seconds", self.provision_seconds),
            ("calls_per_session", self.calls_per_session as u64),
            ("calls_per_node", self.calls_per_node as u64),
            ("approvals_per_session", self.approvals_per_session.max(0).cast_unsigned()),
            ("approval_bytes_per_session", self.approval_bytes_per_session.max(0).cast_unsigned()),
            ("approvals_per_node", self.approvals_per_node as u64),
            ("live_sessions_per_node", self.live_sessions_per_node as u64),
            ("connections_per_node", self.connections_per_node as u64),
        ];
        needed.into_iter().try_for_each(|(name, value)| {
            anyhow::ensure!((1..1 << 48).contains(&value), "limits.{name} must be at least 1, and below 2^48");
            Ok(())
        })
    }

    pub fn buffer_bytes(&self) -> usize {
        self.buffer_mb as usize * MIB
    }

    pub fn check_command(&self, words: &[String]) -> Result<()> {
        at_most(words.iter().map(String::len).sum(), self.command_bytes, "command")
    }

    pub fn check_message(&self, text: &str) -> Result<()> {
        at_most(text.len(), self.message_bytes, "message")
    }
}

fn at_most(bytes: usize, most: usize, what: &str) -> Result<()> {
    if bytes > most {
        return Err(Error::TooLarge(format!("a {what} is at most {most} bytes long (limits.{what}_bytes)")));
    }
    Ok(())
}
