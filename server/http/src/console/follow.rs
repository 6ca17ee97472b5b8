//! Tells a session's page when its log has grown.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};
use tollgate_model::{Result, SessionId};
use tollgate_store::{Store, bus::SessionSignals};

/// The shortest time between two looks at a busy session's log.
const PAUSE: Duration = Duration::from_millis(100);
/// The longest time between two looks, since another node's events come with no hint.
const POLL: Duration = Duration::from_secs(1);

/// A page's place in its session's log.
pub struct Follower {
    session: SessionId,
    /// It starts at zero, since the log may have grown while the page was loading.
    seq: i64,
    read_at: Instant,
    hints: watch::Receiver<u64>,
    /// The session's hints flow only while someone holds this.
    _signals: Arc<SessionSignals>,
}

impl Follower {
    pub fn new(store: &Store, session: SessionId) -> Self {
        let signals = store.bus.session(session);
        Self { session, seq: 0, read_at: Instant::now() - POLL, hints: signals.events.watch(), _signals: signals }
    }

    /// Waits for new events. It is cancel-safe.
    pub async fn next(&mut self, store: &Store) -> Result<()> {
        loop {
            tokio::time::sleep_until(self.read_at + PAUSE).await;
            drop(tokio::time::timeout_at(self.read_at + POLL, self.hints.changed()).await);
            let seq = store.last_seq(self.session).await?;
            self.read_at = Instant::now();
            if std::mem::replace(&mut self.seq, seq) != seq {
                return Ok(());
            }
        }
    }
}
