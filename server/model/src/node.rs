//! A worker, as an operator sees it.

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::{NodeId, text_enum};

text_enum!(NodeStatus { Ready = "ready", Draining = "draining", Away = "away" });

#[derive(Debug, Clone, Serialize, ToSchema)]
#[schema(as = Node)]
pub struct NodeSummary {
    pub id: NodeId,
    pub url: String,
    pub status: NodeStatus,
    /// Whether it takes no new sessions, and hands over those that it has. That outlasts a restart.
    pub draining: bool,
    pub lease_until: DateTime<Utc>,
    /// How many more sessions it takes.
    pub room: i32,
    /// Whether it has `[storage]`.
    pub storage: bool,
    /// The workspaces on it, with those that another worker has yet to take in from it.
    pub sessions: i64,
    /// Those of its workspaces that have changes which are on its disk alone.
    pub unsaved_sessions: i64,
    /// The snapshots that are on its disk alone.
    pub unsaved_snapshots: i64,
}
