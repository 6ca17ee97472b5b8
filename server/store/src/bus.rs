//! Hints that something changed. They only save a wait: whoever misses one recovers by reading.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};
use tollgate_model::{Approval, ApprovalId, SessionId, to_json};

#[derive(Debug, Clone)]
pub enum Hint {
    /// An approval was asked, changed or ended.
    Approval(Arc<Approval>),
    /// A session's grants or settings changed, or it was deleted.
    Session(SessionId),
    /// A session's log grew. This stays on the node, since `NOTIFY` would serialise the commits of every call.
    Events(SessionId),
    Rules,
    /// A token or a sign-in was revoked.
    Credentials,
    /// Every node is asked to reload its configuration.
    Reload,
    /// Anything may have changed.
    Missed,
}

/// A hint as other nodes get it. The SQL function `notify_nodes` writes the first two as well.
#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    Approval(ApprovalId),
    Session(SessionId),
    Rules,
    Credentials,
    Reload,
}

/// A count of changes. A cached copy notes the count at which it was read, and is stale once that has moved.
#[derive(Debug, Default)]
pub struct Generation(watch::Sender<u64>);

impl Generation {
    pub fn get(&self) -> u64 {
        *self.0.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<u64> {
        self.0.subscribe()
    }

    pub fn advance(&self) {
        self.0.send_modify(|count| *count += 1);
    }
}

#[derive(Debug, Default)]
pub struct SessionSignals {
    pub changed: Generation,
    pub events: Generation,
}

/// Carries hints to the tasks of this node.
pub struct Bus {
    pub rules: Generation,
    pub reloads: Generation,
    /// Advances when a token or a sign-in may have been revoked.
    pub credentials: Generation,
    /// Advances when one is known to have been revoked.
    pub revocations: Generation,
    /// Advances when this node appends to any session's log.
    pub events: Generation,
    /// The approvals that were asked, changed or ended. `None` means that some were missed.
    approvals: broadcast::Sender<Option<Arc<Approval>>>,
    sessions: Mutex<HashMap<SessionId, Weak<SessionSignals>>>,
    pub(super) origin: u64,
}

impl Default for Bus {
    fn default() -> Self {
        Self {
            rules: Generation::default(),
            reloads: Generation::default(),
            credentials: Generation::default(),
            revocations: Generation::default(),
            events: Generation::default(),
            approvals: broadcast::Sender::new(1024),
            sessions: Mutex::default(),
            origin: rand::random(),
        }
    }
}

pub struct ApprovalFeed(broadcast::Receiver<Option<Arc<Approval>>>);

impl ApprovalFeed {
    /// The next approval that was asked, changed or ended, or `None` if some were missed.
    pub async fn next(&mut self) -> Option<Arc<Approval>> {
        self.0.recv().await.ok().flatten()
    }
}

impl Bus {
    pub fn approvals(&self) -> ApprovalFeed {
        ApprovalFeed(self.approvals.subscribe())
    }

    pub fn session(&self, id: SessionId) -> Arc<SessionSignals> {
        let mut sessions = self.sessions.lock();
        if let Some(signals) = sessions.get(&id).and_then(Weak::upgrade) {
            return signals;
        }
        if sessions.len() == sessions.capacity() {
            sessions.retain(|_, signals| signals.strong_count() > 0);
            let live = sessions.len();
            sessions.reserve(live);
        }
        let signals = Arc::default();
        sessions.insert(id, Arc::downgrade(&signals));
        signals
    }

    pub fn publish(&self, hint: Hint) {
        let signals = |id| self.sessions.lock().get(&id).and_then(Weak::upgrade).into_iter();
        match hint {
            Hint::Approval(approval) => drop(self.approvals.send(Some(approval))),
            Hint::Session(id) => signals(id).for_each(|signals| signals.changed.advance()),
            Hint::Events(id) => {
                signals(id).for_each(|signals| signals.events.advance());
                self.events.advance();
            }
            Hint::Rules => self.rules.advance(),
            Hint::Credentials => {
                self.credentials.advance();
                self.revocations.advance();
            }
            Hint::Reload => self.reloads.advance(),
            Hint::Missed => {
                self.reloads.advance();
                self.rules.advance();
                self.credentials.advance();
                self.sessions.lock().values().filter_map(Weak::upgrade).for_each(|signals| signals.changed.advance());
                drop(self.approvals.send(None));
            }
        }
    }

    pub(super) fn notice(&self, hint: &Hint) -> Option<String> {
        let notice = match hint {
            Hint::Approval(approval) => Notice::Approval(approval.id),
            Hint::Session(id) => Notice::Session(*id),
            Hint::Rules => Notice::Rules,
            Hint::Credentials => Notice::Credentials,
            Hint::Reload => Notice::Reload,
            Hint::Events(_) | Hint::Missed => return None,
        };
        Some(to_json(&(self.origin, notice)))
    }
}
