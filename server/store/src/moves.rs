//! Gives a workspace to another worker, and keeps track of the copy that it leaves behind.

use sqlx::{query, query_as, query_scalar};
use tollgate_model::{
    Error, Loss, NodeId, Result, SessionId, SessionStatus,
    events::{SessionChange, SessionMoved, SessionRecovered},
};
use uuid::Uuid;

use super::{Store, Transaction, saves::Fence};

/// How many of the calls whose changes are lost are named.
const MOST_NAMED: i64 = 100;

/// Why a workspace moves.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// Its worker has no lease, and its save is current.
    WorkerAway,
    /// Its worker hands it over, with a current save. The model is told `notice`.
    Drain { fence: Fence, notice: Option<&'a str> },
    /// Its worker has no lease, and `by` accepts the loss of what is not saved.
    Recovery { by: &'a str },
}

pub enum Moved {
    To(NodeId, Loss),
    /// The cause does not hold, or no longer does.
    Stays,
    /// No other worker of the same kind and with the same object store has room.
    Nowhere,
}

/// The files that a workspace left on a worker.
pub struct LeftCopy {
    pub id: Uuid,
    pub session_id: SessionId,
    pub epoch: i32,
    /// Whether they have changes that the session went on without.
    pub is_lost: bool,
    /// Whether the session may yet need them, since it has not arrived anywhere.
    pub is_needed: bool,
}

impl Store {
    /// Whether some worker could take a workspace from `node`.
    pub async fn has_successor(&self, node: NodeId) -> Result<bool> {
        Ok(self.begin().await?.successor(node, None).await?.is_some())
    }

    /// Gives a workspace to another worker: to `preferred`, if that can take it.
    pub async fn move_workspace(&self, id: SessionId, cause: Cause<'_>, preferred: Option<NodeId>) -> Result<Moved> {
        let mut tx = self.begin().await?;
        tx.lock(id).await?;
        // The worker's row is locked too, so that it learns of this move if it renews its lease a moment later.
        let now = query! {
            r#"select n.id as "node: NodeId", lease_until > clock_timestamp() as "has_lease!", epoch,
                      is_saved(s.id) as "is_saved!"
                 from sessions s join heads on session_id = s.id join nodes n on n.id = s.node_id
                where s.id = $1 for share of n"#,
            id.0,
        };
        let now = now.fetch_one(&mut *tx.sql).await?;
        let may_move = match cause {
            Cause::WorkerAway => !now.has_lease && now.is_saved,
            Cause::Drain { fence, .. } => fence.epoch == now.epoch && now.is_saved,
            Cause::Recovery { .. } => !now.has_lease,
        };
        if !may_move {
            return Ok(Moved::Stays);
        }
        let Some(to) = tx.successor(now.node, preferred).await? else { return Ok(Moved::Nowhere) };
        let loss = tx.take_unsaved_changes(id).await?;
        let leave = query! {
            "with copy as (insert into left_copies
                           select $2, $1, id, $4, $5 from nodes where id = $3 and retired_at is null
                              and not exists (select from saves where session_id = $1 and is_arriving) returning id),
                  uses as (insert into layer_uses select id, layer_id from copy, layer_uses where holder = $1)
             insert into saves (session_id, is_arriving, has_loss) values ($1, true, $5)
                 on conflict (session_id) do update set is_arriving = true, has_loss = saves.has_loss or $5",
            id.0, Uuid::now_v7(), now.node.0, now.epoch, !now.is_saved,
        };
        leave.execute(&mut *tx.sql).await?;
        match cause {
            Cause::Recovery { by } if !now.is_saved => {
                tx.log(id, SessionRecovered { lost: &loss, by }).await?;
                tx.notify_family(id, &loss.notice()).await?;
            }
            Cause::Drain { notice: Some(notice), .. } => tx.notify_family(id, notice).await?,
            _ => {}
        }
        tx.assign(id, SessionMoved { from: now.node, to }, now.epoch + 1).await?;
        tx.commit().await.map(|()| Moved::To(to, loss))
    }

    /// Returns a workspace whose save cannot be restored to the worker that still has its files, if that has a lease.
    pub async fn hand_back(&self, fence: Fence, from: NodeId) -> Result<bool> {
        let (mut tx, id) = (self.begin().await?, fence.workspace);
        tx.lock(id).await?;
        fence.hold(&mut *tx.sql, None).await?;
        let copy = query! {
            r#"delete from left_copies
                where id = (select id from left_copies where session_id = $1 order by epoch desc limit 1)
                  and epoch = $2 - 1 and not is_lost and has_lease(node_id) returning node_id as "node: NodeId", epoch"#,
            id.0, fence.epoch,
        };
        let Some(copy) = copy.fetch_optional(&mut *tx.sql).await? else { return Ok(false) };
        fence.hold(&mut *tx.sql, Some("anything, since its save is damaged")).await?;
        query!("update saves set is_damaged = true where session_id = $1", id.0).execute(&mut *tx.sql).await?;
        tx.assign(id, SessionMoved { from, to: copy.node }, copy.epoch).await?;
        tx.commit().await.map(|()| true)
    }

    /// Records that a workspace's files are on its worker, with the `change` that makes the session fit them.
    pub async fn arrived(&self, fence: Fence, change: Option<&SessionChange<'_>>) -> Result<()> {
        let (mut tx, id) = (self.begin().await?, fence.workspace);
        tx.lock(id).await?;
        fence.hold(&mut *tx.sql, None).await?;
        let update = query!("update saves set is_arriving = false, has_loss = false where session_id = $1", id.0);
        update.execute(&mut *tx.sql).await?;
        if let Some(change) = change {
            if change.status == Some(SessionStatus::Provisioning) {
                // It starts from nothing again.
                query!("update sessions set has_uploads = false where id = $1", id.0).execute(&mut *tx.sql).await?;
            }
            tx.change_session(id, change).await?;
        }
        tx.commit().await
    }

    /// The workspaces that `node` has been given, and has yet to take in.
    pub async fn arriving_at(&self, node: NodeId) -> Result<Vec<SessionId>> {
        let ids = query_scalar! {
            r#"select id as "id: _" from saves join sessions on id = session_id where is_arriving and node_id = $1"#,
            node.0,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// The saved workspaces in which a call waits, on workers that have no lease.
    pub async fn stranded_workspaces(&self) -> Result<Vec<SessionId>> {
        let ids = query_scalar!(
            r#"select distinct root as "id!: _" from calls c join sessions s on s.id = c.session_id,
                      coalesce(s.ancestors[1], s.id) root
                where c.finished_at is null and s.node_id in (select id from nodes where lease_until <= now())
                  and is_saved(root) limit 100"#
        );
        Ok(ids.fetch_all(&self.pool).await?)
    }

    pub async fn left_copies(&self, node: NodeId, only: Option<SessionId>) -> Result<Vec<LeftCopy>> {
        let copies = query_as! {
            LeftCopy,
            r#"select id, session_id, epoch, is_lost,
                      exists (select from saves s where s.session_id = c.session_id and is_arriving) as "is_needed!"
                 from left_copies c where node_id = $1 and ($2::uuid is null or session_id = $2)"#,
            node.0, only as _,
        };
        Ok(copies.fetch_all(&self.pool).await?)
    }

    pub async fn forget_left_copy(&self, id: Uuid) -> Result<()> {
        query!("delete from left_copies where id = $1", id).execute(&self.pool).await?;
        Ok(())
    }

    /// Forgets a notice that the model has been told, unless more has been added to it.
    pub async fn notice_told(&self, session: SessionId, text: &str) -> Result<()> {
        query!("delete from notices where session_id = $1 and text = $2", session.0, text).execute(&self.pool).await?;
        Ok(())
    }
}

impl Transaction<'_> {
    /// A worker that can take a workspace from `from`. Without `preferred`, the choice is random and favours more room.
    async fn successor(&mut self, from: NodeId, preferred: Option<NodeId>) -> Result<Option<NodeId>> {
        let found = query_scalar! {
            r#"select n.id as "id: NodeId" from nodes n join nodes old on old.store = n.store and old.kind = n.kind
                where old.id = $1 and n.id <> $1 and n.lease_until > now() and n.room > 0 and not n.is_draining
                order by n.id is not distinct from $2 desc, -ln(1 - random()) / n.room limit 1"#,
            from.0, preferred as _,
        };
        Ok(found.fetch_optional(&mut *self.sql).await?)
    }

    async fn take_unsaved_changes(&mut self, id: SessionId) -> Result<Loss> {
        let loss = query_as! {
            Loss,
            r#"with lost as (delete from unsaved_changes where session_id = $1 returning *),
                    ran as (select call_id, number from calls
                             where (session_id, id) in (select caller, call from lost) and attempt is not null)
               select array(select left(call_id, 200) from ran order by number limit $2) as "calls!",
                      (select count(*) from ran) as "total_calls!",
                      array(select distinct what from lost where what is not null order by what) as "other!""#,
            id.0, MOST_NAMED,
        };
        Ok(loss.fetch_one(&mut *self.sql).await?)
    }

    /// Makes a workspace, which is locked, and its sub-agents another worker's.
    async fn assign(&mut self, id: SessionId, moved: SessionMoved, epoch: i32) -> Result<()> {
        let family = self.family(id).await?;
        let update = query! {
            "with head as (update heads set epoch = $4 where session_id = $1),
                  restore as (delete from pending_restores where session_id = $1)
             update sessions set node_id = $3 where id = any($2)",
            id.0, family as _, moved.to.0, epoch,
        };
        if update.execute(&mut *self.sql).await?.rows_affected() == 0 {
            return Err(Error::no_such("session", id));
        }
        self.invalidate(id).await?;
        self.log(id, moved).await
    }

    /// Has the model of a session, and those of its sub-agents, told `text` with their next results.
    pub(super) async fn notify_family(&mut self, id: SessionId, text: &str) -> Result<()> {
        let family = self.family(id).await?;
        let add = query! {
            "insert into notices select unnest($1::uuid[]), $2
                 on conflict (session_id) do update set text = notices.text || E'\n' || $2 where strpos(notices.text, $2) = 0",
            family as _, text,
        };
        add.execute(&mut *self.sql).await?;
        Ok(())
    }
}
