//! The HTTP API. A handler parses its request, calls an operation or reads the store, and renders the answer.

mod agents;
mod approvals;
mod audit;
mod bodies;
mod calls;
mod drain;
mod effects;
mod events;
mod extensions;
pub mod extract;
pub(crate) mod files;
mod fragments;
mod health;
mod list;
mod mcp;
mod nodes;
mod openapi;
mod people;
mod ports;
pub mod problem;
mod processes;
mod rate_limit;
mod reload;
mod router;
pub mod routing;
mod rules;
mod sandbox;
mod sessions;
mod sign_in;
mod slow_body;
mod snapshots;
mod socket;
pub mod streams;
mod strict;
mod teams;
mod telemetry;
mod tokens;
mod webhooks;

use std::sync::Arc;

use rate_limit::RateLimit;
pub use router::router;
use tollgate_core::ops::{Node, Ops};
use tollgate_model::Principal;

/// What every request handler is given: the node, and its limits on requests. Cloning it is one reference count.
#[derive(Clone)]
pub struct App(Arc<Shared>);

struct Shared {
    node: Arc<Node>,
    rate_limit: RateLimit,
}

impl App {
    pub fn new(node: Node) -> Self {
        Self(Arc::new(Shared { rate_limit: RateLimit::default(), node: Arc::new(node) }))
    }

    /// The operations, on behalf of `caller`.
    pub fn ops(&self, caller: Principal) -> Ops {
        Ops { node: self.0.node.clone(), caller }
    }
}

impl std::ops::Deref for App {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0.node
    }
}
