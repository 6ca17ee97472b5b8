//! Frozen layers: who holds each, where its objects are, and which are no longer wanted.

use sqlx::{PgExecutor, query, query_as, query_scalar};
use tollgate_model::{Error, NodeId, Result, SessionId};
use uuid::Uuid;

use super::{Store, saves::Objects};

pub struct Layer {
    pub id: String,
    pub bytes: Option<i64>,
    /// The object store that has it, if one does.
    pub store: Option<Uuid>,
    pub manifests: Vec<String>,
    pub packs: Vec<String>,
}

/// Keeps `layers` for `holder`. It fails if one has just been collected.
pub(super) async fn hold(sql: impl PgExecutor<'_>, holder: Uuid, layers: &[String]) -> Result<()> {
    let found = query_scalar! {
        r#"with found as (select id from layers where id = any($2) for key share),
                held as (insert into layer_uses select $1, id from found on conflict do nothing)
           select coalesce(array_agg(id), '{}') @> $2 as "has_all!" from found"#,
        holder, layers,
    };
    if !found.fetch_one(sql).await? {
        return Err(Error::Conflict("the snapshot has just been deleted or replaced; try again".into()));
    }
    Ok(())
}

/// Lets go of the holder's layers other than `kept`.
pub(super) async fn hold_only(sql: impl PgExecutor<'_>, holder: Uuid, kept: &[String]) -> Result<()> {
    query!("delete from layer_uses where holder = $1 and layer_id <> all($2)", holder, kept).execute(sql).await?;
    Ok(())
}

impl Store {
    /// Records a layer that `node` is about to make of a session's files, and keeps it for `holder`.
    pub async fn add_layer(&self, id: &str, session: SessionId, holder: Uuid, node: NodeId) -> Result<()> {
        let add = query! {
            "with head as (select from heads where session_id = $2 and version is not null for no key update),
                  layer as (insert into layers (id, team, principal, node_id)
                            select $1, team, principal, $4 from sessions, head where id = $2 returning id)
             insert into layer_uses select $3, id from layer",
            id, session.0, holder, node.0,
        };
        if add.execute(&self.pool).await?.rows_affected() == 0 {
            return Err(Error::no_such("session", session));
        }
        Ok(())
    }

    pub async fn set_layer_bytes(&self, id: &str, bytes: u64) -> Result<()> {
        query!("update layers set bytes = $2 where id = $1", id, bytes.cast_signed()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn hold_layers(&self, session: SessionId, layers: &[String]) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.lock(session).await?;
        hold(&mut *tx.sql, session.0, layers).await?;
        tx.commit().await
    }

    /// Lets go of a session's layers other than `kept`, and those of its save.
    pub async fn hold_only_layers(&self, session: SessionId, kept: &[String]) -> Result<()> {
        let saved = query_scalar!(r#"select layers || start as "all!" from saves where session_id = $1"#, session.0);
        let saved = saved.fetch_optional(&self.pool).await?.unwrap_or_default();
        hold_only(&self.pool, session.0, &[kept, &saved].concat()).await
    }

    /// Those of `ids` that exist, in that order.
    pub async fn layers(&self, ids: &[String]) -> Result<Vec<Layer>> {
        let layers = query_as! {
            Layer,
            "select id, bytes, store, manifests, packs from layers where id = any($1) order by array_position($1, id)",
            ids,
        };
        Ok(layers.fetch_all(&self.pool).await?)
    }

    /// The finished layers that `node` made and that no object store has.
    pub async fn unstored_layers(&self, node: NodeId) -> Result<Vec<String>> {
        let ids = query_scalar! {
            "select id from layers where node_id = $1 and store is null and bytes is not null order by id limit 100",
            node.0,
        };
        Ok(ids.fetch_all(&self.pool).await?)
    }

    /// Records where a layer's objects are. Returns false if it has been collected meanwhile.
    pub async fn layer_stored(&self, id: &str, objects: &Objects) -> Result<bool> {
        let update = query! {
            "update layers set store = $2, manifests = $3, packs = $4 where id = $1",
            id, objects.store, &objects.manifests, &objects.packs,
        };
        Ok(update.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Discards the layers that have no holder.
    pub async fn discard_unheld_layers(&self) -> Result<()> {
        let mut tx = self.begin().await?;
        let unheld = query_scalar!(
            "select id from layers where not exists (select from layer_uses where layer_id = id) for update skip locked"
        );
        let unheld = unheld.fetch_all(&mut *tx.sql).await?;
        // One may have got a holder just before it was locked.
        let discard = query! {
            "with gone as (delete from layers
                            where id = any($1) and not exists (select from layer_uses where layer_id = id) returning id)
             insert into discarded (id, is_layer) select id, true from gone",
            &unheld,
        };
        discard.execute(&mut *tx.sql).await?;
        tx.commit().await
    }

    /// Those of `ids` that were discarded, as opposed to unknown to this database.
    pub async fn discarded_among(&self, ids: &[String]) -> Result<Vec<String>> {
        Ok(query_scalar!("select id from discarded where id = any($1)", ids).fetch_all(&self.pool).await?)
    }

    /// Some of the discarded layers and saves whose objects are due to be deleted.
    pub async fn objects_to_sweep(&self) -> Result<Vec<String>> {
        let ids = query_scalar!("select id from discarded where sweep_at <= now() order by sweep_at desc limit 100");
        Ok(ids.fetch_all(&self.pool).await?)
    }

    pub async fn objects_swept(&self, id: &str) -> Result<()> {
        // A layer's row stays, for the workers that are away and still have its folder.
        let update = query! {
            "with done as (delete from discarded
                            where id = $1 and not is_layer and discarded_at < now() - interval '1 hour' returning id)
             update discarded set sweep_at = case when discarded_at >= now() - interval '1 hour'
                                                  then discarded_at + interval '61 minutes' end
              where id = $1 and not exists (select from done)",
            id,
        };
        update.execute(&self.pool).await?;
        Ok(())
    }
}
