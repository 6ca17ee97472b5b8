//! What the object store has of each workspace, and what has changed since.

use sqlx::{PgExecutor, query, query_as, query_scalar};
use tollgate_model::{Error, NodeId, Result, SessionId};
use uuid::Uuid;

use super::{Store, layers};

/// What stands for the changes of whatever was still running during a save.
const RUNNING: &str = "processes that were running";

/// A workspace, and how often it had moved when it became its worker's.
#[derive(Debug, Clone, Copy)]
pub struct Fence {
    pub workspace: SessionId,
    pub epoch: i32,
}

impl Fence {
    /// The error for work that comes too late.
    pub fn moved(self) -> Error {
        Error::Unavailable(format!("session {} has moved to another worker; try again", self.workspace))
    }

    /// Locks the workspace unless it has moved, and records `what` as an unsaved change.
    pub(super) async fn hold(self, sql: impl PgExecutor<'_>, what: Option<&str>) -> Result<()> {
        if self.try_hold(sql, what).await? { Ok(()) } else { Err(self.moved()) }
    }

    async fn try_hold(self, sql: impl PgExecutor<'_>, what: Option<&str>) -> Result<bool> {
        let held = query_scalar!("select hold_workspace($1, $2, null, null, $3)", self.workspace.0, self.epoch, what);
        Ok(held.fetch_one(sql).await? == Some(true))
    }
}

/// The objects of one archive.
pub struct Objects {
    pub store: Uuid,
    pub manifests: Vec<String>,
    pub packs: Vec<String>,
}

pub struct Save {
    pub layers: Vec<String>,
    pub start: Vec<String>,
    /// `None` if the workspace has never been saved.
    pub store: Option<Uuid>,
    pub manifests: Vec<String>,
    pub packs: Vec<String>,
    pub is_damaged: bool,
    pub has_loss: bool,
}

pub struct UnsavedChange {
    pub id: i64,
    /// Whether it is a call that has not ended.
    pub is_open: bool,
}

/// A save whose objects are all in the store.
pub struct NewSave<'a> {
    pub objects: &'a Objects,
    pub layers: &'a [String],
    pub start: &'a [String],
    /// Every layer that the session still needs.
    pub held: &'a [String],
    /// The changes that were known before its files were read.
    pub changes: &'a [UnsavedChange],
    /// Whether all of those had ended by then, and had left no process.
    pub was_quiet: bool,
}

impl Store {
    /// Records `what` as an unsaved change, and returns false if the workspace has moved. It can be repeated.
    pub async fn mark_unsaved(&self, fence: Fence, what: &str) -> Result<bool> {
        fence.try_hold(&self.pool, Some(what)).await
    }

    pub async fn save_of(&self, workspace: SessionId) -> Result<Save> {
        let save = query_as! {
            Save,
            "select layers, start, store, manifests, packs, is_damaged, has_loss from saves where session_id = $1",
            workspace.0,
        };
        save.fetch_optional(&self.pool).await?.ok_or_else(|| Error::no_such("session", workspace))
    }

    /// Notes that a workspace is about to have objects. Returns its unsaved changes, and the sessions that share it.
    pub async fn begin_save(&self, fence: Fence) -> Result<(Vec<UnsavedChange>, Vec<SessionId>)> {
        let (mut tx, id) = (self.begin().await?, fence.workspace);
        tx.lock(id).await?;
        fence.hold(&mut *tx.sql, None).await?;
        let changes = query_as! {
            UnsavedChange,
            r#"with save as (insert into saves (session_id) values ($1) on conflict do nothing)
               select u.id, exists (select from calls c where c.session_id = caller and c.id = call
                                       and num_nulls(finished_at) = 1) as "is_open!"
                 from unsaved_changes u where session_id = $1"#,
            id.0,
        };
        let (changes, family) = (changes.fetch_all(&mut *tx.sql).await?, tx.family(id).await?);
        tx.commit().await.map(|()| (changes, family))
    }

    /// Makes a save the workspace's latest. It can be repeated.
    pub async fn finish_save(&self, fence: Fence, save: &NewSave<'_>) -> Result<()> {
        let (mut tx, id) = (self.begin().await?, fence.workspace);
        tx.lock(id).await?;
        fence.hold(&mut *tx.sql, (!save.was_quiet).then_some(RUNNING)).await?;
        let covered: Vec<i64> =
            save.changes.iter().filter(|it| save.was_quiet || !it.is_open).map(|it| it.id).collect();
        let update = query! {
            "with covered as (delete from unsaved_changes where session_id = $1 and id = any($7))
             update saves set layers = $2, start = $3, store = $4, manifests = $5, packs = $6, is_damaged = false
              where session_id = $1",
            id.0, save.layers, save.start, save.objects.store, &save.objects.manifests, &save.objects.packs, &covered,
        };
        update.execute(&mut *tx.sql).await?;
        layers::hold_only(&mut *tx.sql, id.0, save.held).await?;
        tx.commit().await
    }

    /// Records which object store a worker has, if any. What it put in another no longer counts as saved.
    pub async fn set_node_storage(&self, node: NodeId, store: Option<Uuid>, kind: &str) -> Result<()> {
        let update = query! {
            "with node as (update nodes set store = $2, kind = $3 where id = $1),
                  own as (update layers set store = null where node_id = $1 and store <> $2)
             insert into unsaved_changes (session_id, what)
             select id, 'anything since its worker lost this object store' from sessions join saves on session_id = id
              where node_id = $1 and store is distinct from $2 and not is_arriving and is_saved(id)",
            node.0, store, kind,
        };
        update.execute(&self.pool).await?;
        Ok(())
    }

    /// The workspaces that a worker has taken in, or only those whose saves are not current.
    pub async fn workspaces_held_by(&self, node: NodeId, only_unsaved: bool) -> Result<Vec<SessionId>> {
        let ids = query_scalar! {
            r#"select id as "id: _" from sessions
                where node_id = $1 and deleted_at is null and ancestors = '{}' and not ($2 and is_saved(id))
                  and not exists (select from saves where session_id = id and is_arriving) order by id desc"#,
            node.0, only_unsaved,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }
}
