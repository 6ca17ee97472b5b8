//! The recent past of all sessions, on which rules are tried and from which they are suggested.

use sqlx::{query_as, query_scalar};
use tollgate_model::{
    Action, Approval, CommandAction, GrantId, Result, Scope, SessionId, SessionSettings, TeamName,
    events::NetworkConnection,
};
use tollgate_policy::AskForApproval;

use crate::{Store, documents::decode, packing::either, rows::Row};

/// Calls of one command that were decided under the same settings and grants.
pub struct PastCommand {
    action: Option<String>,
    packed_action: Option<Vec<u8>>,
    approval_mode: String,
    settings: String,
    pub team: TeamName,
    pub grants: Vec<GrantId>,
    pub calls: i64,
    /// How many of them a reviewer denied.
    pub denied: i64,
}

impl PastCommand {
    /// Decodes it. There may be a thousand, so the caller does this off the runtime.
    pub fn read(&self) -> Option<(CommandAction, AskForApproval, SessionSettings)> {
        let action = either(self.action.clone(), self.packed_action.clone()).ok()??;
        let Action::Command(action) = decode(&action).ok()? else { return None };
        Some((action, self.approval_mode.parse().ok()?, decode(&self.settings).ok()?))
    }
}

impl Store {
    /// The commands among the last `calls` calls that may run one of these programs: first those that name one, then
    /// those that quote or expand something. The commonest come first.
    pub async fn past_commands(
        &self,
        scope: &Scope,
        programs: &[&str],
        calls: i64,
        limit: i64,
    ) -> Result<Vec<PastCommand>> {
        // A summary is the whole command, unless that is longer than about 300 bytes. A call that asked did so
        // without the grants that came while it waited.
        let commands = query_as! {
            PastCommand,
            r#"select action, packed_action, c.approval_mode, settings, team as "team: _",
                      array(select g.id from grants g
                            where g.session_id = any(ancestors || s.id) and (g.ended_at > c.created_at) is not false
                              and g.created_at <= case when approval_ids = '{}' then coalesce(finished_at, now())
                                                       else c.created_at end
                            order by g.id) as "grants!: _",
                      count(*) as "calls!",
                      count(*) filter (where c.status = 'rejected' and exists (
                          select from approvals where id = any(approval_ids) and status = 'denied')) as "denied!"
               from (select *, exists (select from unnest($1::text[]) word where strpos(summary, word) > 0) as names_one
                     from calls
                     where $4::text[] is null or session_id in (select session_id from heads where team = any($4))
                     order by number desc limit $2) c
               join sessions s on s.id = c.session_id
               where is_command and (names_one or octet_length(summary) > 290 or summary ~ '[$`"''\\*?{[]')
               group by 1, 2, 3, 4, 5, 6 order by bool_or(names_one) desc, 7 desc limit $3"#,
            programs as _, calls, limit, scope.teams(),
        };
        Ok(commands.fetch_all(&mut *self.snapshot().await?).await?)
    }

    /// The last `limit` connections that were logged and have not been erased, each with its session.
    pub async fn past_connections(&self, scope: &Scope, limit: i64) -> Result<Vec<(SessionId, NetworkConnection)>> {
        let rows = query_as! {
            Row,
            "select session_id, seq, position, at, type as kinds, data, content, hash from events
             where type = 'network.connection'
               and ($2::text[] is null or session_id in (select session_id from heads where team = any($2)))
             order by position desc limit $1",
            limit, scope.teams(),
        };
        let mut connections = Vec::new();
        for row in rows.fetch_all(&mut *self.snapshot().await?).await? {
            for event in row.events()? {
                connections.extend(event.read::<NetworkConnection>()?.map(|connection| (event.session_id, connection)));
            }
        }
        Ok(connections)
    }

    /// What people answered about commands and hosts, among the last `limit` approvals that ended.
    pub async fn past_answers(&self, scope: &Scope, limit: i64) -> Result<Vec<Approval>> {
        let mut sql = self.snapshot().await?;
        let ids = query_scalar!(
            r#"select id as "id: _"
               from (select * from approvals where decided_at is not null
                       and ($2::text[] is null or session_id in (select session_id from heads where team = any($2)))
                     order by decided_at desc limit $1) ended
               where kind in ('command', 'network') and decider_kind = 'reviewer' order by id"#,
            limit,
            scope.teams()
        );
        let ids = ids.fetch_all(&mut *sql).await?;
        self.readable_approvals(&mut sql, &ids).await
    }
}
