//! Sub-agents and their mailboxes. A message stays until the backend takes it.

use serde_json::Value;
use sqlx::{PgExecutor, query, query_as, query_scalar};
use tollgate_model::{
    Agent, AgentStatus, CallId, Error, Message, MessageId, MessageKind, ROOT_AGENT, Result, Session, SessionId,
    config::ServiceLimits,
    events::{AgentMessage, AgentReported, AgentSpawned},
    to_json,
};

use super::{
    Store, Transaction,
    documents::{Stored, encode},
    sessions,
};

async fn open_agents(executor: impl PgExecutor<'_>, root: SessionId) -> Result<Vec<Agent>> {
    let agents = query_as!(
        Agent,
        r#"select session_id, path, a.status as "status: Stored<_>", last_task as "last_task: Stored<_>"
             from agents a join sessions s on s.id = a.session_id
            where a.root_id = $1 and s.deleted_at is null order by path"#,
        root.0
    );
    Ok(agents.fetch_all(executor).await?)
}

impl Store {
    /// Every agent of the workspace that `root` owns, that one first.
    pub async fn agents(&self, root: SessionId) -> Result<Vec<Agent>> {
        let first = Agent { session_id: root, path: ROOT_AGENT.into(), status: AgentStatus::Running, last_task: None };
        Ok(std::iter::once(first).chain(open_agents(&self.pool, root).await?).collect())
    }

    /// The sub-agent whose session this is, also after it has been closed.
    pub async fn agent(&self, session: SessionId) -> Result<Option<Agent>> {
        let agent = query_as!(
            Agent,
            r#"select session_id, path, status as "status: Stored<_>", last_task as "last_task: Stored<_>"
               from agents where session_id = $1"#,
            session.0
        );
        Ok(agent.fetch_optional(&self.pool).await?)
    }

    /// Stores `child` with its first task. `options` are the model's wishes, which only the backend can act on.
    pub async fn spawn_agent(
        &self,
        child: &Session,
        path: &str,
        task: &Message,
        options: Value,
        limits: &ServiceLimits,
    ) -> Result<()> {
        let (Some(&root), Some(&parent)) = (child.ancestors.first(), child.ancestors.last()) else {
            return Err(Error::internal("a sub-agent has no parent"));
        };
        let mut tx = self.begin().await?;
        tx.lock(root).await?;
        tx.lock(parent).await?;
        let open = open_agents(&mut *tx.sql, root).await?;
        if open.iter().any(|agent| agent.path == path) {
            return Err(Error::Conflict(format!("the agent {path} exists; choose another task_name, or close it")));
        }
        if open.len() >= limits.agents_per_session {
            let most = limits.agents_per_session;
            return Err(Error::TooMany(format!("{most} agents are open (limits.agents_per_session); close one first")));
        }
        sessions::insert(&mut *tx.sql, child, None, None).await?;
        let (status, last_task) = (encode(&AgentStatus::PendingInit), encode(&task.text));
        let insert =
            query!("insert into agents values ($1, $2, $3, $4, $5)", child.id.0, root.0, path, status, last_task);
        insert.execute(&mut *tx.sql).await?;
        tx.deliver(task, limits.messages_per_agent).await?;
        tx.log(parent, AgentSpawned { session_id: child.id, path, task: &task.text, options }).await?;
        tx.commit().await
    }

    /// Puts a message in its recipient's mailbox, unless that holds `most` already.
    pub async fn send(&self, message: &Message, most: i64) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(message.recipient).await?;
        if message.kind == MessageKind::Task {
            let (id, status, task) = (message.recipient.0, encode(&AgentStatus::Running), encode(&message.text));
            let update =
                query!("update agents set status = $2, last_task = $3 where session_id = $1", id, status, task);
            update.execute(&mut *tx.sql).await?;
        }
        tx.deliver(message, most).await?;
        tx.commit().await
    }

    /// Stores a sub-agent's status, and mails its parent if it has ended. A repeat changes nothing.
    pub async fn report(&self, child: &Session, status: &AgentStatus) -> Result<()> {
        let parent = *child.ancestors.last().ok_or_else(|| Error::Conflict("this session is no sub-agent".into()))?;
        let mut tx = self.begin().await?;
        tx.lock(parent).await?;
        tx.lock(child.id).await?;
        let changed = query_scalar!(
            "update agents set status = $2 where session_id = $1 and status <> $2 returning path",
            child.id.0,
            encode(status)
        );
        let Some(path) = changed.fetch_optional(&mut *tx.sql).await? else { return Ok(()) };
        tx.log(parent, AgentReported { session_id: child.id, path: &path, status }).await?;
        if !matches!(status, AgentStatus::PendingInit | AgentStatus::Running) {
            let report = Message::new(parent, &path, MessageKind::Report, to_json(status));
            // A full mailbox must not hide that an agent has ended.
            tx.deliver(&report, i64::MAX).await?;
        }
        tx.commit().await
    }

    /// The session's messages, oldest first.
    pub async fn mailbox(&self, session: SessionId) -> Result<Vec<Message>> {
        let messages = query_as!(
            Message,
            r#"select id, recipient, sender, kind as "kind: _", text as "text: Stored<_>", interrupt, created_at
                 from messages where recipient = $1 order by id"#,
            session.0
        );
        Ok(messages.fetch_all(&self.pool).await?)
    }

    /// The messages that have woken no other call than this one.
    pub async fn unseen_messages(&self, session: SessionId, call: CallId) -> Result<Vec<Message>> {
        let messages = query_as!(
            Message,
            r#"with news as (update messages set woke = $2 where recipient = $1 and coalesce(woke, $2) = $2 returning *)
               select id, recipient, sender, kind as "kind: _", text as "text: Stored<_>", interrupt, created_at
                 from news order by id"#,
            session.0,
            call.0
        );
        Ok(messages.fetch_all(&self.pool).await?)
    }

    pub async fn take_message(&self, session: SessionId, id: MessageId) -> Result<()> {
        let delete = query!("delete from messages where recipient = $1 and id = $2", session.0, id.0);
        let mut tx = self.begin().await?;
        match delete.execute(&mut *tx.sql).await?.rows_affected() {
            0 => Err(Error::no_such("message", id)),
            _ => tx.commit().await,
        }
    }
}

impl Transaction<'_> {
    async fn deliver(&mut self, message: &Message, most: i64) -> Result<()> {
        let insert = query! {
            "insert into messages (id, recipient, sender, kind, text, interrupt, created_at)
             select $1, $2, $3, $4, $5, $6, $7 where (select count(*) from messages where recipient = $2) < $8",
            message.id.0, message.recipient.0, message.sender, message.kind.as_str(), encode(&message.text),
            message.interrupt, message.created_at, most,
        };
        if insert.execute(&mut *self.sql).await?.rows_affected() == 0 {
            return Err(Error::TooMany(format!("that agent has {most} unread messages (limits.messages_per_agent)")));
        }
        self.log(message.recipient, AgentMessage { message }).await
    }
}
