//! What happened in one session, in order, for pages that must not read whole results.

use futures_util::TryStreamExt;
use sqlx::{query, query_as};
use tollgate_model::{Action, CallId, CallStatus, Error, Event, Result, SessionId, Time, TurnId};

use crate::{Page, Store, documents::decode, packing::either, rows::Row};

/// A call, as one line of a list.
pub struct CallLine {
    pub id: CallId,
    pub turn_id: Option<TurnId>,
    pub tool: String,
    pub summary: String,
    pub status: CallStatus,
    pub runs_command: bool,
    /// How its command ended, such as `exited` or `timed_out`. It is `running` for as long as the process is.
    pub outcome: Option<String>,
    pub exit_code: Option<i32>,
    pub created_at: Time,
}

/// Selects lines from `$source`, which has the columns of `calls`.
macro_rules! select_lines {
    ($source:literal, $($argument:tt)+) => {
        query_as!(
            CallLine,
            r#"select id as "id!", turn_id as "turn_id: _", tool as "tool!", summary as "summary!", status as "status!: _",
                      created_at as "created_at!", is_command as "runs_command!", outcome, exit_code from "# + $source,
            $($argument)+
        )
    };
}

/// The calls of one turn.
pub struct TurnLine {
    pub turn_id: String,
    pub calls: i64,
    pub last_at: Time,
}

/// The newest call of one page of a session's calls.
pub struct PageMark {
    /// Its place among the session's calls, counting from 1.
    pub place: i64,
    pub summary: String,
    pub created_at: Time,
}

impl Store {
    /// A page of the session's calls, last posted first. It begins at the time that `page` gives.
    pub async fn call_lines(&self, session: SessionId, page: Page<Time>) -> Result<Vec<CallLine>> {
        let lines = select_lines! {
            "calls where session_id = $1 and number > 0 and created_at <= coalesce($2::timestamptz, 'infinity')
             order by calls.created_at desc, number desc limit $3",
            session.0, page.after, page.limit
        };
        Ok(lines.fetch_all(&mut *self.snapshot().await?).await?)
    }

    pub async fn call_line(&self, session: SessionId, id: CallId) -> Result<CallLine> {
        let line = select_lines!("calls where session_id = $1 and id = $2", session.0, id.0);
        line.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("call", id))
    }

    /// The session's calls that have not ended, or whose process has not, last posted first.
    pub async fn live_call_lines(&self, session: SessionId) -> Result<Vec<CallLine>> {
        let lines = select_lines! {
            "(select * from calls where session_id = $1 and finished_at is null
              union all select * from calls where session_id = $1 and outcome = 'running' and is_command) live
             order by live.created_at desc",
            session.0
        };
        Ok(lines.fetch_all(&mut *self.snapshot().await?).await?)
    }

    /// A call's whole command line, or its request if it is no command.
    pub async fn call_in_words(&self, session: SessionId, call: CallId) -> Result<CallInWords> {
        let row = query! {
            "select action, packed_action, request, packed_request from calls where session_id = $1 and id = $2",
            session.0, call.0,
        };
        let row = row.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("call", call))?;
        let Some(request) = either(row.request, row.packed_request)? else {
            return Ok(CallInWords::Text("(erased)".into()));
        };
        Ok(CallInWords::Text(match either(row.action, row.packed_action)?.as_deref().map(decode) {
            Some(Ok(Action::Command(command))) => command.command_line,
            Some(Ok(Action::Patch(patch))) if !patch.digest.is_empty() => return Ok(CallInWords::Diff(patch.diff)),
            Some(Ok(Action::Patch(patch))) if !patch.diff.is_empty() => return Ok(CallInWords::Patch(patch.diff)),
            Some(Ok(Action::Tool(tool))) => format!("{:#}", tool.arguments),
            _ => decode::<serde_json::Value>(&request).map_or(request, |request| format!("{request:#}")),
        }))
    }

    /// The session's turns that have calls, newest first.
    pub async fn turn_lines(&self, session: SessionId) -> Result<Vec<TurnLine>> {
        let turns = query_as!(
            TurnLine,
            r#"select turn_id as "turn_id!", count(*) as "calls!", max(created_at) as "last_at!" from calls
               where session_id = $1 and number > 0 and turn_id is not null group by turn_id order by 3 desc"#,
            session.0
        );
        Ok(turns.fetch_all(&self.pool).await?)
    }

    /// Where each page of `length` calls begins, newest first.
    pub async fn page_marks(&self, session: SessionId, length: i64) -> Result<Vec<PageMark>> {
        let marks = query_as! {
            PageMark,
            r#"select place as "place!", summary, placed.created_at
               from (select created_at, (select count(*) from calls where session_id = $1 and number > 0)
                                        - row_number() over newest_first + 1 as place,
                            row_number() over newest_first as behind
                     from calls where session_id = $1 and number > 0
                     window newest_first as (order by created_at desc rows unbounded preceding)) placed,
                    lateral (select summary from calls where session_id = $1 and number > 0 and created_at = placed.created_at
                             order by number desc limit 1) last
               where (behind - 1) % $2 = 0 order by place desc"#,
            session.0, length,
        };
        Ok(marks.fetch_all(&mut *self.snapshot().await?).await?)
    }

    /// A page of the session's events of these types, newest first. It finds no `call.` events.
    pub async fn events_of_kinds(&self, session: SessionId, kinds: &[&str], page: Page<Time>) -> Result<Vec<Event>> {
        let rows = query_as! {
            Row,
            "select session_id, seq, position, at, type as kinds, data, content, hash
             from unnest($2::text[]) kind, lateral (
                 select * from events
                 where session_id = $1 and type = kind and not starts_with(type, 'call.')
                   and at <= coalesce($3::timestamptz, 'infinity')
                 order by seq desc limit $4) latest
             order by at desc, seq desc limit $4",
            session.0, kinds as _, page.after, page.limit,
        };
        let mut events = Vec::new();
        for row in rows.fetch_all(&self.pool).await? {
            events.extend(row.events()?);
        }
        Ok(events)
    }

    /// Hands over the session's events of these types, in order, from the time `since`. It finds no `call.` events.
    pub async fn read_events(
        &self,
        session: SessionId,
        kinds: &[&str],
        since: Time,
        mut read: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let rows = query_as! {
            Row,
            "select session_id, seq, position, at, type as kinds, data, content, hash from events
             where session_id = $1 and type = any($2) and not starts_with(type, 'call.') and at >= $3 order by seq",
            session.0, kinds as _, since,
        };
        let mut sql = self.snapshot().await?;
        let mut rows = rows.fetch(&mut *sql);
        while let Some(row) = rows.try_next().await? {
            row.events()?.iter().try_for_each(&mut read)?;
        }
        Ok(())
    }
}

/// What a call asked for.
pub enum CallInWords {
    Text(String),
    /// The unified diff of an edit that was planned.
    Diff(String),
    /// An edit as the model sent it.
    Patch(String),
}
