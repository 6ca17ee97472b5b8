//! Quotas: how much of each shared pool a team, or one token in it, may hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Config;
use crate::{TeamName, text_enum};

text_enum!(
    /// Something that all teams draw on.
    #[derive(PartialOrd, Ord)]
    Pool {
        Sessions = "sessions",
        LiveSessions = "live_sessions",
        UnfinishedCalls = "unfinished_calls",
        PendingApprovals = "pending_approvals",
        Streams = "streams",
        Connections = "connections",
        OutboundConnections = "outbound_connections",
        Processes = "processes",
        DiskMb = "disk_mb",
        BufferMb = "buffer_mb",
    }
);

impl Pool {
    /// What it holds, in words.
    pub fn description(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::LiveSessions => "live sessions",
            Self::UnfinishedCalls => "unfinished calls",
            Self::PendingApprovals => "pending approvals",
            Self::Streams => "open streams",
            Self::Connections => "requests under way",
            Self::OutboundConnections => "outbound connections",
            Self::Processes => "processes",
            Self::DiskMb => "MiB of disk",
            Self::BufferMb => "MiB of requests and outputs in memory",
        }
    }

    /// The setting that decides its size on one node.
    pub fn node_setting(self) -> &'static str {
        match self {
            Self::Sessions => "limits.sessions_per_node",
            Self::LiveSessions => "limits.live_sessions_per_node",
            Self::UnfinishedCalls => "limits.calls_per_node",
            Self::PendingApprovals => "limits.approvals_per_node",
            Self::Streams => "limits.streams_per_node",
            Self::Connections => "limits.connections_per_node",
            Self::OutboundConnections => "network.max_connections",
            Self::Processes => "node.processes",
            Self::DiskMb => "node.min_free_disk_mb",
            Self::BufferMb => "limits.buffer_mb",
        }
    }

    /// Whether a quota of it counts over all nodes together. The others count on each node by itself.
    pub fn spans_nodes(self) -> bool {
        matches!(self, Self::Sessions | Self::DiskMb)
    }

    /// How many of the units that it is counted in make one of those that it is set and shown in.
    pub fn unit(self) -> u64 {
        if matches!(self, Self::DiskMb | Self::BufferMb) { 1 << 20 } else { 1 }
    }
}

/// The most that may be held of each pool. A pool that it leaves out has the default share.
pub type Quota = BTreeMap<Pool, u64>;

/// Quotas for each team that does not set the same key itself. See `docs/quotas.md`. Each is a table with any of these
/// keys:
///
/// | Key | Counts | The node's pool | Past the share |
/// |---|---|---|---|
/// | `sessions` | workspaces; sub-agents have none | `limits.sessions_per_node` | 429 |
/// | `disk_mb` | what counts towards sessions' `limits.disk_mb` | that, and the free space | writes are refused |
/// | `live_sessions` | sessions and sub-agents awake | `limits.live_sessions_per_node` | one is suspended, or 429 |
/// | `unfinished_calls` | calls that have not ended | `limits.calls_per_node` | 429, but for a repeat |
/// | `pending_approvals` | questions that wait | `limits.approvals_per_node` | the call or connection fails |
/// | `streams` | event streams and WebSockets | `limits.streams_per_node` | 429 |
/// | `connections` | API requests under way | `limits.connections_per_node` | 429 |
/// | `outbound_connections` | connections through the gate | `network.max_connections` | the connection is refused |
/// | `processes` | processes and threads in cells | `node.processes` | `fork` fails |
/// | `buffer_mb` | requests, outputs and answers in memory | `limits.buffer_mb` | they wait on the disk, or 429 |
///
/// `sessions` and `disk_mb` count over the whole installation, and the others on each node. `streams` and `connections`
/// are charged to the caller, and a person in several teams is counted in the first by name. All else is charged to the
/// session's team and owner. Tokens of one principal count as one. A reload applies quotas at once, and lowering one
/// takes away nothing that is held, except where processes are only monitored.
///
/// **Live sessions.** To make room, the longest unused idle session of those who hold most is suspended. A team or
/// token that is at its share displaces nobody who holds less.
///
/// **The reserve.** Reviewers and admins who find their share or the pool used up take connections, streams and the
/// waking of a session from a reserve. It lies on top of each pool, has a sixteenth of its size and at least 32, and is
/// shared out by the default rule. Sessions that an admin creates, and calls in a session that was woken from the
/// reserve, need an ordinary place. Stopping, cancelling, killing a process and the console's pages take nothing from
/// `connections`.
///
/// **Disk** is measured, not reserved, and its pool ends at `node.min_free_disk_mb`. Past the share, calls that may
/// write fail before they start, except a script of only `rm`, `rmdir`, `unlink`, `find`, `du`, `df`, `ls` and `cd`.
/// Running commands are killed if they grow their workspace by more than 1 MiB, and uploads and new sessions get 429. A
/// running command is looked at ten times a second, so it can pass the share by what it writes meanwhile. A workspace
/// is also measured after its commands and edits: within about a second if it has a quota or no room, and otherwise
/// after 30 seconds. Checkpoints take at most a quarter of the quota, since a session cannot delete them. Attached
/// folders, rehearsals, MCP servers' own files and kept output are not counted.
///
/// **Processes** include a few of Tollgate's own for each session that has run a command. With cgroups, each token's
/// cells lie in a cgroup inside their team's, and a clone or a `setup` script starts only if the share has room for 8.
/// Downloads, diffs and file tools go on when the share is full. Without cgroups, processes are counted ten times a
/// second, and the commands of the session that has most are killed.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuotasConfig {
    /// The most that a team may hold. It replaces the default share, and may be higher.
    pub team: Quota,
    /// The most that one token may hold. Without it a team's quota is not divided among its tokens, though each still
    /// leaves a quarter of the node.
    pub token: Quota,
}

/// Whom a quota is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Token,
    Team,
}

/// What a team holds of one pool, and the most that it may.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolUse {
    pub used: u64,
    pub limit: u64,
}

pub type TeamUse = BTreeMap<Pool, PoolUse>;

impl Config {
    /// The quota that the operator has set, if any.
    pub fn quota(&self, team: &TeamName, level: Level, pool: Pool) -> Option<u64> {
        let common = match level {
            Level::Token => &self.quotas.token,
            Level::Team => &self.quotas.team,
        };
        self.own_quota(team, level, pool).or_else(|| common.get(&pool).copied())
    }

    /// The lower of the quotas that the operator has set for a team and for its tokens.
    pub fn lowest_quota(&self, team: &TeamName, pool: Pool) -> Option<u64> {
        [Level::Token, Level::Team].into_iter().filter_map(|level| self.quota(team, level, pool)).min()
    }

    /// The name of the setting that [`Self::quota`] comes from, or else of the one that would set it for all teams.
    pub fn quota_setting(&self, team: &TeamName, level: Level, pool: Pool) -> String {
        match (self.own_quota(team, level, pool), level) {
            (Some(_), Level::Token) => format!("teams.{team}.token_quota.{pool}"),
            (Some(_), Level::Team) => format!("teams.{team}.quota.{pool}"),
            (None, Level::Token) => format!("quotas.token.{pool}"),
            (None, Level::Team) => format!("quotas.team.{pool}"),
        }
    }

    fn own_quota(&self, team: &TeamName, level: Level, pool: Pool) -> Option<u64> {
        let team = self.teams.get(team)?;
        match level {
            Level::Token => team.token_quota.get(&pool).copied(),
            Level::Team => team.quota.get(&pool).copied(),
        }
    }

    /// The size of a pool on one node, unless that depends on the host.
    pub fn pool_size(&self, pool: Pool) -> Option<u64> {
        let size = match pool {
            Pool::Sessions => self.limits.sessions_per_node,
            Pool::LiveSessions => self.limits.live_sessions_per_node,
            Pool::UnfinishedCalls => self.limits.calls_per_node,
            Pool::PendingApprovals => self.limits.approvals_per_node,
            Pool::Streams => self.limits.streams_per_node,
            Pool::Connections => self.limits.connections_per_node,
            Pool::OutboundConnections => self.network.max_connections,
            Pool::BufferMb => self.limits.buffer_bytes(),
            Pool::Processes | Pool::DiskMb => return None,
        };
        Some(size as u64)
    }
}
