//! What a session must know to take in a call: which calls it has had, and which turn it is in.

use std::collections::HashSet;

use tollgate_model::{CallId, Result, Session, TurnId};
use tollgate_store::turns::NewTurn;

use super::LiveSession;

/// A session with more calls than this asks the store about each new one, rather than keep all their ids in memory.
const MOST_KNOWN: usize = 20_000;

/// The ids of a session's calls. Only its worker adds calls, so an id that is not among them is certainly new.
#[derive(Default)]
pub struct KnownCalls {
    is_read: bool,
    /// Once it is full, some are missing.
    ids: HashSet<CallId>,
    /// Some call has a `response_id`, so that its id does not follow from its `call_id` alone.
    has_responses: bool,
}

impl KnownCalls {
    /// Those of a session that has just been made.
    pub(super) fn none() -> Self {
        Self { is_read: true, ..Self::default() }
    }

    /// Reads them from the store, unless that has been done.
    pub async fn read(&mut self, session: &LiveSession) -> Result<()> {
        if !self.is_read {
            for (id, has_response) in session.worker.store.call_ids(session.id, MOST_KNOWN as i64).await? {
                self.add(id, has_response);
            }
            self.is_read = true;
        }
        Ok(())
    }

    pub fn add(&mut self, id: CallId, has_response: bool) {
        if !self.is_full() {
            self.ids.insert(id);
        }
        self.has_responses |= has_response;
    }

    pub fn may_have(&self, id: CallId) -> bool {
        self.is_full() || self.ids.contains(&id)
    }

    pub fn may_have_responses(&self) -> bool {
        self.is_full() || self.has_responses
    }

    fn is_full(&self) -> bool {
        self.ids.len() >= MOST_KNOWN
    }
}

/// A session's current turn. The store hears of a new one with the session's next step.
pub(super) struct CurrentTurn {
    id: Option<TurnId>,
    number: i64,
    is_stored: bool,
}

impl CurrentTurn {
    pub(super) fn of(record: &Session) -> Self {
        Self { id: record.turn_id.clone(), number: record.turn_number, is_stored: true }
    }
}

impl LiveSession {
    /// The turn that a new call belongs to. A new id ends the previous turn; no id continues it.
    /// The caller holds `known_calls`, so turns are entered one at a time.
    pub async fn enter_turn(&self, given: Option<TurnId>) -> Result<Option<TurnId>> {
        if given.is_some() && given != self.turn() {
            self.store_turn().await?;
            let mut current = self.turn.lock();
            *current = CurrentTurn { id: given, number: current.number + 1, is_stored: false };
        }
        // The previous turn's grants must have ended before the call is decided.
        if self.unstored_turn().is_some() && self.policy().await?.grants.has_some_for_a_turn {
            self.store_turn().await?;
        }
        Ok(self.turn())
    }

    pub fn turn(&self) -> Option<TurnId> {
        self.turn.lock().id.clone()
    }

    /// The current turn, unless the store is known to have it.
    pub fn unstored_turn(&self) -> Option<NewTurn> {
        let current = self.turn.lock();
        if current.is_stored {
            return None;
        }
        Some(NewTurn { id: current.id.clone()?, number: current.number })
    }

    pub fn note_turn_stored(&self, turn: &NewTurn) {
        let mut current = self.turn.lock();
        if current.number == turn.number {
            current.is_stored = true;
        }
    }

    async fn store_turn(&self) -> Result<()> {
        if let Some(turn) = self.unstored_turn() {
            self.worker.store.start_turn(self.id, turn.clone()).await?;
            self.note_turn_stored(&turn);
        }
        Ok(())
    }
}
