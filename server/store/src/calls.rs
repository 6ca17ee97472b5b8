//! Reads calls and their attempts.

use std::time::Duration;

use serde_json::Value;
use sqlx::{query, query_as, query_scalar};
use tollgate_model::{
    ApprovalId, Call, CallId, CallScope, CallStatus, Error, NodeId, ResponseId, Result, SessionId, Time, ToolCallId,
    TurnId,
};
use tollgate_policy::AskForApproval;

use super::{
    CallCursor, Page, Rows, Store,
    documents::{decode, if_readable},
    packing::either,
    page::cut_to_size,
    results::unpack_result,
    steps::Submission,
};

/// Selects calls. The first argument says whether to read `decided_by`.
macro_rules! select_calls {
    ($condition:literal, $($argument:tt)+) => {
        query_as!(
            CallRow,
            r#"select id, session_id, call_id as "call_id: _", response_id as "response_id: _", turn_id as "turn_id: _",
                      parent_call_id as "parent_call_id: _", number, tool, summary, status as "status: _",
                      approval_ids as "approval_ids: _", case when $1 then decided_by end as decided_by,
                      item, result, packed_result, created_at, finished_at,
                      array(select content from events e where e.session_id = calls.session_id
                               and seq = any(output_seqs) and packed_result is not null order by seq) as "quoted_rows!"
                 from calls where "# + $condition,
            $($argument)+
        )
        .try_map(|row| row.read().map_err(|error| sqlx::Error::ColumnDecode { index: "calls".into(), source: error.into() }))
    };
}

/// A call whose documents are not decoded yet.
struct CallRow {
    id: CallId,
    session_id: SessionId,
    call_id: ToolCallId,
    response_id: Option<ResponseId>,
    turn_id: Option<TurnId>,
    parent_call_id: Option<ToolCallId>,
    number: i64,
    tool: String,
    summary: String,
    status: CallStatus,
    approval_ids: Vec<ApprovalId>,
    decided_by: Option<String>,
    item: Option<String>,
    result: Option<String>,
    packed_result: Option<Vec<u8>>,
    quoted_rows: Vec<Vec<u8>>,
    created_at: Time,
    finished_at: Option<Time>,
}

impl CallRow {
    fn read(mut self) -> Result<Call> {
        if let Some(packed) = &self.packed_result
            && let Some([item, result, decided_by]) = unpack_result(packed, &self.quoted_rows)?
        {
            (self.item, self.result) = (Some(item), Some(result));
            self.decided_by = self.decided_by.or(Some(decided_by).filter(|decided_by| !decided_by.is_empty()));
        }
        Ok(Call {
            id: self.id,
            session_id: self.session_id,
            call_id: self.call_id,
            response_id: self.response_id,
            turn_id: self.turn_id,
            parent_call_id: self.parent_call_id,
            number: self.number,
            tool: self.tool,
            summary: self.summary,
            status: self.status,
            approval_ids: self.approval_ids,
            decided_by: self.decided_by.as_deref().map(decode).transpose()?,
            item: self.item.as_deref().map(decode).transpose()?,
            result: self.result.as_deref().map(decode).transpose()?,
            created_at: self.created_at,
            finished_at: self.finished_at,
            replayed: false,
        })
    }
}

struct CallKey {
    session_id: SessionId,
    id: CallId,
}

/// A call that was not final when its worker stopped. Its documents are left for the caller to decode.
#[derive(Clone)]
pub struct Unfinished {
    pub call: Call,
    pub submission: Submission,
    pub action: Option<String>,
    pub last_attempt: Option<StoredAttempt>,
    /// Whether a denial, an expiry, an abort or a stop has ruled out any further attempt.
    pub is_refused: bool,
}

#[derive(Clone)]
pub struct StoredAttempt {
    pub number: i32,
    pub finished: bool,
    pub output: Option<String>,
}

impl Store {
    pub async fn call(&self, session: SessionId, id: CallId) -> Result<Call> {
        let call = select_calls!("session_id = $2 and id = $3", true, session.0, id.0);
        call.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("call", id))
    }

    /// The call with the body that made it, if there is such a call.
    pub async fn call_with_request(&self, session: SessionId, id: CallId) -> Result<Option<(Call, Value)>> {
        let row =
            query!("select request, packed_request from calls where session_id = $1 and id = $2", session.0, id.0);
        let Some(row) = row.fetch_optional(&self.pool).await? else { return Ok(None) };
        let Some(request) = either(row.request, row.packed_request)? else {
            let why = "a call with this call_id has run, and has since been erased (retention.content_days); \
                if this is a new call, pass the id of the model's response as response_id";
            return Err(Error::Conflict(why.into()));
        };
        Ok(Some((self.call(session, id).await?, decode(&request)?)))
    }

    /// The id of the call that a client means by `name`: that id itself, or else the newest call with that `call_id`.
    pub async fn call_named(&self, session: SessionId, name: &ToolCallId) -> Result<CallId> {
        let found = query_scalar! {
            r#"select id as "id!: CallId" from (
                   select id, number from calls where session_id = $1 and id in ($2, $3)
                   union all
                   (select id, number from calls
                     where session_id = $1 and (response_id is not null or parent_call_id is not null)
                       and left(call_id, 200) = left($4::text collate "C", 200) and call_id = $4
                     order by number desc limit 1)) found
                order by id is not distinct from $2 desc, number desc limit 1"#,
            session.0, name.as_str().parse::<CallId>().ok() as _,
            CallId::derive(session, CallScope::Session, name, 0).0, name.as_str(),
        };
        found.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("call", name))
    }

    /// Up to `limit` ids of the session's calls, each with whether the call has a `response_id`.
    pub async fn call_ids(&self, session: SessionId, limit: i64) -> Result<Vec<(CallId, bool)>> {
        let calls = query!(
            r#"select id, response_id is not null as "has_response!" from calls where session_id = $1 limit $2"#,
            session.0,
            limit
        );
        Ok(calls.map(|call| (CallId(call.id), call.has_response)).fetch_all(&self.pool).await?)
    }

    pub async fn has_turn(&self, session: SessionId, turn: &TurnId) -> Result<bool> {
        let any = query!("select from calls where session_id = $1 and turn_id = $2 limit 1", session.0, turn.as_str());
        Ok(any.fetch_optional(&self.pool).await?.is_some())
    }

    /// A page of the session's calls, in the order of posting, each with the place after it.
    pub async fn calls(&self, session: SessionId, page: Page<CallCursor>) -> Result<Rows<(Call, CallCursor)>> {
        let mut sql = self.snapshot().await?;
        // A session's calls are numbered while its head is locked, so none up to this number is still to come.
        let newest = query_scalar!("select max(number) from calls where session_id = $1 and number > 0", session.0);
        let newest = newest.fetch_one(&mut *sql).await?.unwrap_or(0);
        let current = page.after.unwrap_or_default();
        let next = current.next_round(newest);
        let mut keys = Vec::new();
        for from in [current, next] {
            let found = query! {
                r#"select id, coalesce(result_bytes, octet_length(item) + octet_length(result), 0) as "bytes!" from calls
                    where session_id = $1 and number > 0 and number > $2 and number <= $3
                      and (created_at, number) > ($4, $5)
                    order by created_at, number limit $6"#,
                session.0, from.round.0, from.round.1, from.last.0, from.last.1, page.limit - keys.len() as i64,
            };
            keys.extend(found.fetch_all(&mut *sql).await?);
        }
        let is_cut = cut_to_size(&mut keys, |key| key.bytes);
        let ids: Vec<_> = keys.iter().map(|key| key.id).collect();
        let calls =
            select_calls!("session_id = $2 and id = any($3) order by array_position($3, id)", true, session.0, &ids);
        let with_place = |call: Call| {
            let round = if call.number <= current.round.1 { current } else { next };
            let place = round.after(&call);
            (call, place)
        };
        Ok(Rows { rows: calls.fetch_all(&mut *sql).await?.into_iter().map(with_place).collect(), is_cut })
    }

    /// The unfinished calls of one node, oldest first: those of the workspace that is `arriving` there, or with none,
    /// those of all that have arrived.
    pub async fn unfinished_calls(&self, node: NodeId, arriving: Option<SessionId>) -> Result<Vec<Unfinished>> {
        let keys = query_as! {
            CallKey,
            "select session_id, c.id from calls c join sessions s on s.id = c.session_id
              where c.finished_at is null and s.node_id = $1 and $2::uuid is not distinct from (
                    select session_id from saves where session_id = coalesce(s.ancestors[1], s.id) and is_arriving)",
            node.0, arriving as _,
        };
        self.unfinished(&keys.fetch_all(&self.pool).await?).await
    }

    /// The calls of workers with no lease, whose status is no longer true. One that can never start counts at once.
    /// One that was running, or whose question has been answered, counts when the lease has been gone for `age`.
    pub async fn abandoned_calls(&self, age: Duration) -> Result<Vec<Unfinished>> {
        let keys = query_as! {
            CallKey,
            "select session_id, c.id from calls c join sessions s on s.id = c.session_id join nodes n on n.id = s.node_id,
                    lateral (select attempt is not null and not is_attempt_finished as is_running,
                                    lease_until < now() - $1 * interval '1 second' as is_long_gone) facts
              where c.finished_at is null and lease_until < now()
                and case when is_running then is_long_gone
                         when is_refused or s.deleted_at is not null then true
                         else is_long_gone and c.status = 'awaiting_approval' and not exists (
                              select from approvals a where a.id = any(c.approval_ids) and a.status = 'pending') end",
            age.as_secs_f64(),
        };
        self.unfinished(&keys.fetch_all(&self.pool).await?).await
    }

    /// The calls of a session and its sub-agents that are not running, and can never start.
    pub async fn refused_calls(&self, session: SessionId) -> Result<Vec<Unfinished>> {
        let keys = query_as! {
            CallKey,
            "select session_id, c.id from calls c join sessions s on s.id = c.session_id
              where c.finished_at is null and is_refused and (attempt is null or is_attempt_finished)
                and (s.id = $1 or (ancestors <> '{}' and ancestors @> array[$1]))",
            session.0,
        };
        self.unfinished(&keys.fetch_all(&self.pool).await?).await
    }

    /// Reads those of the calls that are still unfinished, oldest first.
    async fn unfinished(&self, keys: &[CallKey]) -> Result<Vec<Unfinished>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (sessions, ids): (Vec<_>, Vec<_>) = keys.iter().map(|key| (key.session_id.0, key.id.0)).unzip();
        let rows = query! {
            r#"select session_id, id, request, packed_request, submitted_by, approval_mode, action, packed_action,
                      is_refused, attempt, is_attempt_finished is true as "is_attempt_finished!", attempt_output as output
                 from calls
                where (session_id, id) in (select * from unnest($1::uuid[], $2::uuid[])) and num_nulls(finished_at) = 1
                order by created_at, number"#,
            &sessions, &ids,
        };
        let mut unfinished = Vec::new();
        for row in rows.fetch_all(&self.pool).await? {
            let read = |whole: bool| select_calls!("session_id = $2 and id = $3", whole, row.session_id, row.id);
            let what = format!("call {}", row.id);
            let whole = if_readable(&what, read(true).fetch_one(&self.pool).await)?;
            let mode = AskForApproval::ALL.into_iter().find(|mode| mode.as_str() == row.approval_mode);
            // A call whose mode or last decision cannot be read must not go on, and can be ended without them.
            let is_refused = row.is_refused || whole.is_none() || mode.is_none();
            let call = match whole {
                Some(call) => Some(call),
                None => if_readable(&what, read(false).fetch_one(&self.pool).await)?,
            };
            let Some(call) = call else { continue };
            // What cannot be unpacked is left empty, which cannot be decoded either.
            let [request, action] = [either(row.request, row.packed_request), either(row.action, row.packed_action)]
                .map(|document| document.unwrap_or(Some(String::new())));
            let (request, mode) = (request.unwrap_or_default(), mode.unwrap_or_default());
            let submission = Submission { request, submitted_by: row.submitted_by, mode };
            let (finished, output) = (row.is_attempt_finished, row.output);
            let last_attempt = row.attempt.map(|number| StoredAttempt { number, finished, output });
            unfinished.push(Unfinished { call, submission, action, last_attempt, is_refused });
        }
        Ok(unfinished)
    }
}
