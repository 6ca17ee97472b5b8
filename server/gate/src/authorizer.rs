//! What the gate needs from whoever owns a cell: verdicts, secrets, and somewhere to report.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::TcpStream;
pub use tollgate_model::network::ConnectionBasis as Basis;
use tollgate_policy::hosts::HostApprovalKey;

use super::{Secret, WriteReviewer};

/// Decides whether one connection may pass, and hears what became of it.
#[async_trait]
pub trait ConnectionAuthorizer: Send + Sync {
    /// The verdict, if it needs no question. Has no effects: the gate also calls it on a guess.
    fn known_verdict(&self, key: &HostApprovalKey) -> Option<HostVerdict>;

    /// Brings what `known_verdict` rests on up to date.
    async fn refresh(&self);

    /// The verdict of a reviewer. The future is dropped if the client gives up.
    async fn ask(&self, key: &HostApprovalKey) -> HostVerdict;

    /// Resolves, with the reason, when a connection let through on `basis` may go on no longer.
    async fn revoked(&self, key: &HostApprovalKey, basis: Basis) -> String;

    /// Connects to a port on the loopback of the session itself, or says why it cannot.
    async fn connect_to_session(&self, port: u16) -> Result<TcpStream, String>;

    fn secrets(&self) -> Vec<Arc<Secret>>;

    fn reviewer(&self) -> &dyn WriteReviewer;

    /// Why the connection is one too many, if it is.
    fn lack_of_room(&self) -> Option<String>;

    /// Called before the client can notice, so that the refusal is in the result of its call.
    fn refused(&self, key: &HostApprovalKey, refusal: &Refusal);

    /// Called once, however the connection ends.
    fn closed(&self, record: ConnectionRecord);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostVerdict {
    Allow(Basis),
    Deny(String),
}

/// Why a connection did not pass, or was cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Denied,
    /// Allowed, but the host could not be reached.
    Unreachable,
}

impl Refusal {
    pub(super) fn denied(reason: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Denied, reason: reason.into() }
    }

    pub(super) fn unreachable(reason: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Unreachable, reason: reason.into() }
    }
}

/// A connection that has ended. With neither a basis nor a refusal, its client left before any verdict.
#[derive(Clone, Debug)]
pub struct ConnectionRecord {
    pub key: HostApprovalKey,
    pub basis: Option<Basis>,
    pub refusal: Option<Refusal>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub duration: Duration,
}
