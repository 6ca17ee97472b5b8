//! The append-only log: one numbered, hash-chained sequence per session.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use sqlx::{PgExecutor, query, query_as, query_scalar};
use tollgate_model::{Error, Event, EventData, NewEvent, Result, Scope, SessionId, TurnId, events::CheckpointFailed};

use super::{
    Store,
    bus::Hint,
    receipts::Receipt,
    rows::{NewRows, Row},
};

/// The size at which a page of events ends. It is small, since every open stream may hold one.
const PAGE_BYTES: i64 = 1 << 20;

/// How long a reader of the whole log waits for a transaction that may yet add events.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Selects rows from `$source`, which has the columns of the table.
macro_rules! select_events {
    ($source:literal, $($argument:tt)+) => {
        query_as!(
            Row,
            "select session_id, seq, position, at, type as kinds, data, content, hash from " + $source,
            $($argument)+
        )
    };
}

/// A place in the log of all sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub(super) position: i64,
    pub(super) session_id: SessionId,
    pub(super) seq: i64,
}

impl Position {
    pub const START: Self = Self { position: 0, session_id: SessionId::TEAM, seq: 0 };

    pub fn of(event: &Event) -> Self {
        Self { position: event.position, session_id: event.session_id, seq: event.seq }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.position, self.session_id, self.seq)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || match text.split('.').collect::<Vec<_>>()[..] {
            ["0"] => Some(Self::START),
            [position, session_id, seq] => Some(Self {
                position: position.parse().ok()?,
                session_id: session_id.parse().ok()?,
                seq: seq.parse().ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| Error::Invalid(format!("{text:?} is not the id of an event in this stream")))
    }
}

/// Returns false, and appends nothing, if the rows have content and the session has been erased.
pub(super) async fn append(sql: impl PgExecutor<'_>, session: SessionId, rows: NewRows) -> Result<bool> {
    let last = query_scalar!("select append_events($1, $2, $3)", session.0, &rows.types, &rows.data);
    Ok(last.fetch_one(sql).await?.is_some())
}

/// The first `limit` of the rows' events that are `wanted`. A page may begin and end within a row.
fn events_of(rows: Vec<Row>, limit: i64, wanted: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for row in rows {
        events.extend(row.events()?.into_iter().filter(&wanted));
    }
    events.truncate(limit as usize);
    Ok(events)
}

impl Store {
    /// Appends events that go with no other change. If the session has been erased meanwhile, only their facts are kept.
    pub async fn append(&self, session: SessionId, events: &[NewEvent]) -> Result<()> {
        if !self.append_alone(session, NewRows::of(events)).await? {
            self.append_alone(session, NewRows::of_facts(events)).await?;
        }
        self.bus.publish(Hint::Events(session));
        Ok(())
    }

    /// Like [`append`], as a commit of its own.
    async fn append_alone(&self, session: SessionId, rows: NewRows) -> Result<bool> {
        let (mut sql, receipt) = (self.pool.acquire().await?, Receipt::new());
        let append = query! {
            "insert into receipts select $4 where append_events($1, $2, $3) is not null",
            session.0, &rows.types, &rows.data, receipt.0,
        };
        self.confirm(receipt, async move { Ok(append.execute(&mut *sql).await?.rows_affected() > 0) }).await
    }

    /// One event, unless it has been dropped for its age.
    pub(super) async fn event(&self, session: SessionId, seq: i64) -> Result<Option<Event>> {
        Ok(self.session_events(session, seq - 1, 1).await?.pop().filter(|event| event.seq == seq))
    }

    /// A page of one session's events, in order.
    pub async fn session_events(&self, session: SessionId, after: i64, limit: i64) -> Result<Vec<Event>> {
        let events = select_events! {
            "(select *, sum(coalesce(bytes, octet_length(data))) over (order by seq) - coalesce(bytes, octet_length(data)) as bytes_before
                from (select * from events where session_id = $1 and seq > $2 order by seq limit $3) page) sized
             where bytes_before < $4 order by seq",
            session.0, after, limit, PAGE_BYTES
        };
        events_of(events.fetch_all(&self.pool).await?, limit, |event| event.seq > after)
    }

    /// A page of the events of all sessions in scope, and how far the log has been read with it. It stops short of the
    /// oldest running transaction, which may yet add events before later ones.
    pub async fn all_events(&self, scope: &Scope, after: Position, limit: i64) -> Result<(Vec<Event>, Position)> {
        // A team's reader goes by stretches, so that it passes other teams' events once however quiet its own are.
        let end = match scope.teams() {
            Some(_) => Some(self.end_of_stretch(after).await?),
            None => None,
        };
        let events = select_events! {
            "(select *, sum(coalesce(bytes, octet_length(data))) over (order by position, session_id, seq)
                        - coalesce(bytes, octet_length(data)) as bytes_before
                from (select * from events e
                       where position >= $1 and (position, session_id, seq) > ($1, $2, $3)
                         and position < (select coalesce($7::bigint + 1, settled_position()))
                         and ($6::text[] is null or (select team from heads where session_id = e.session_id) = any($6))
                       order by position, session_id, seq limit $4) page) sized
             where bytes_before < $5 order by position, session_id, seq",
            after.position, after.session_id.0, after.seq, limit, PAGE_BYTES, scope.teams(), end.map(|end| end.position)
        };
        let events = events_of(events.fetch_all(&self.pool).await?, limit, |event| Position::of(event) > after)?;
        let reached = events.last().map(Position::of).or(end).unwrap_or(after);
        Ok((events, reached))
    }

    /// The position of the newest event, once no transaction can add another at or before it.
    pub async fn settled_end_of_log(&self) -> Result<i64> {
        let (end, deadline) = (self.end_of_log().await?.unwrap_or(0), Instant::now() + SETTLE_TIMEOUT);
        while query_scalar!(r#"select settled_position() as "position!""#).fetch_one(&self.pool).await? <= end {
            if Instant::now() > deadline {
                let why = "a transaction of Tollgate's is still open and may add earlier events; try again shortly";
                return Err(Error::Unavailable(why.into()));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(end)
    }

    /// The last of the next thousand settled events, or `after` if there is none.
    async fn end_of_stretch(&self, after: Position) -> Result<Position> {
        let last = query_as! {
            Position,
            "select * from (select position, session_id, seq from events
                             where position >= $1 and (position, session_id, seq) > ($1, $2, $3)
                               and position < (select settled_position())
                             order by position, session_id, seq limit 1000) stretch
              order by position desc, session_id desc, seq desc limit 1",
            after.position, after.session_id.0, after.seq,
        };
        Ok(last.fetch_optional(&self.pool).await?.unwrap_or(after))
    }

    /// The session's events of one type, newest first. It finds no `call.` events, which have no index by type.
    pub async fn latest_events<T: EventData + DeserializeOwned>(
        &self,
        session: SessionId,
        limit: i64,
    ) -> Result<Vec<T>> {
        let events = select_events! {
            "events where session_id = $1 and type = $2 and not starts_with(type, 'call.') order by seq desc limit $3",
            session.0, T::KIND, limit
        };
        let events = events_of(events.fetch_all(&self.pool).await?, limit, |_| true)?;
        events.iter().filter_map(|event| event.read().transpose()).collect()
    }

    /// Why no checkpoint was taken at the start or the end of this turn, if none was.
    pub async fn missed_checkpoint(&self, session: SessionId, turn: &TurnId) -> Result<Option<String>> {
        let (failures, turn) =
            (self.latest_events::<CheckpointFailed>(session, i64::MAX).await?, Some(turn.to_string()));
        let first = failures.into_iter().rfind(|failure| failure.turn_id == turn || failure.previous_turn_id == turn);
        Ok(first.map(|failure| failure.reason))
    }

    /// The `seq` of the session's newest event, or zero.
    pub async fn last_seq(&self, session: SessionId) -> Result<i64> {
        let seq = query_scalar!("select seq from heads where session_id = $1", session.0);
        Ok(seq.fetch_optional(&self.pool).await?.unwrap_or(0))
    }

    /// Keeps new positions above old ones, which are ahead of transaction ids after a restore into a younger cluster.
    pub(super) async fn realign_positions(&self) -> Result<()> {
        let realign = query!(
            "update team set position_offset = greatest(position_offset,
                 (select max(position) + 1 from events) - pg_snapshot_xmax(pg_current_snapshot())::text::bigint)"
        );
        realign.execute(&self.pool).await?;
        Ok(())
    }
}
