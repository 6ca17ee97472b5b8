//! The start of a turn, which ends the previous one with its grants.

use sqlx::query_scalar;
use tollgate_model::{NewEvent, Result, SessionId, TurnId, events::TurnStarted};

use super::{Store, bus::Hint, receipts::Receipt, rows::new_row};

/// A turn that the store may not know yet. Its start can be stored any number of times, and counts once.
#[derive(Debug, Clone)]
pub struct NewTurn {
    pub id: TurnId,
    /// Its place among the session's turns.
    pub number: i64,
}

impl NewTurn {
    pub(super) fn event(&self) -> String {
        new_row(&[NewEvent::new(&TurnStarted { turn_id: &self.id })])
    }
}

impl Store {
    /// Starts a turn in a commit of its own. A step can carry that instead.
    pub async fn start_turn(&self, session: SessionId, turn: NewTurn) -> Result<()> {
        let (mut sql, receipt) = (self.pool.acquire().await?, Receipt::new());
        let start = async move {
            let start = query_scalar! {
                r#"with receipt as (insert into receipts values ($5))
                   select start_turn($1, $2, $3, $4) as "ids: Vec<SessionId>""#,
                session.0, turn.id.as_str(), turn.number, turn.event(), receipt.0,
            };
            start.fetch_one(&mut *sql).await
        };
        self.announce(receipt, vec![Hint::Events(session)], start).await.map(drop)
    }
}
