//! Summaries of sessions, for lists.

use std::collections::HashMap;

use sqlx::{query, query_as};
use tollgate_model::{AgentStatus, Labels, Result, Scope, SessionId, SessionStatus, TeamName, Time};

use crate::{
    Page, Store,
    documents::Stored,
    letter_case::{capitals_of, folded},
};

/// A session, as one line of a list.
pub struct SessionLine {
    pub id: SessionId,
    pub name: Option<String>,
    pub labels: Labels,
    pub team: TeamName,
    pub owner: String,
    pub status: SessionStatus,
    pub is_deleted: bool,
    /// For a sub-agent, what its backend last reported.
    pub agent: Option<AgentStatus>,
    pub pending: i64,
    pub busy: bool,
    pub last_call: Option<String>,
    pub active_at: Time,
}

/// Which sessions a list has.
pub enum SessionSearch<'a> {
    /// The live ones that match every term, in any case. A term is a whole `key=value` label, or else a part of the
    /// name, the owner, the id, a label's key or its value.
    Terms(&'a [String]),
    /// This one and its sub-agents, also after they have been closed.
    Family(SessionId),
}

impl Store {
    /// A page of sessions, newest first.
    pub async fn session_lines(
        &self,
        scope: &Scope,
        search: &SessionSearch<'_>,
        page: Page<SessionId>,
    ) -> Result<Vec<SessionLine>> {
        let (terms, family): (Vec<String>, _) = match search {
            SessionSearch::Terms(terms) => (terms.iter().map(|term| folded(term)).collect(), None),
            SessionSearch::Family(id) => (Vec::new(), Some(*id)),
        };
        let (capitals, small) = capitals_of(&terms.concat());
        let lines = query_as! {
            SessionLine,
            r#"select id, name, labels::text as "labels!: Stored<_>", owner, active_at,
                      shown_status(status, node_id, coalesce(ancestors[1], id)) as "status!: _",
                      team as "team: _", deleted_at is not null as "is_deleted!",
                      (select status from agents where session_id = s.id) as "agent!: Stored<_>",
                      (select count(*) from approvals where session_id = s.id and status = 'pending') as "pending!",
                      s.id in (select session_id from calls where finished_at is null) as "busy!",
                      (select summary from calls where session_id = s.id and number > 0
                       order by created_at desc limit 1) as last_call
               from (select id, name, labels, owner, status, deleted_at, node_id, ancestors from sessions
                     where case when $2::uuid is null then deleted_at is null
                                else erased_at is null and (id = $2 or (ancestors <> '{}' and ancestors @> array[$2])) end
                       and ($1::uuid is null or id < $1) and ($5::text[] is null or team = any($5))
                       and not exists (
                           select from unnest($3::text[]) term
                           where strpos(translate(lower(concat_ws(' ', name, owner, id)), $6, $7), term) = 0
                             and not exists (
                                 select from jsonb_each_text(labels), translate(lower(key || '=' || value), $6, $7) label
                                 where label = term or (strpos(term, '=') = 0 and strpos(label, term) > 0)))
                     order by id desc limit $4) s
               join heads h on h.session_id = s.id order by s.id desc"#,
            page.after as _, family as _, &terms, page.limit, scope.teams(), capitals, small,
        };
        Ok(lines.fetch_all(&mut *self.snapshot().await?).await?)
    }

    pub async fn session_names(&self, ids: &[SessionId]) -> Result<HashMap<SessionId, String>> {
        let rows = query!("select id, name from sessions where id = any($1)", ids as _).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().filter_map(|row| Some((row.id.into(), row.name?))).collect())
    }
}
