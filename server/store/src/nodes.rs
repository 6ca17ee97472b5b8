//! Workers and their leases.

use std::time::Duration;

use sqlx::{query, query_as, query_scalar};
use tollgate_model::{
    Error, NodeId, NodeSummary, Result,
    events::{NodeDrained, NodeRetired},
};
use uuid::Uuid;

use super::Store;

/// One run of a worker: `id` names its disk, and `lease` this process.
#[derive(Debug, Clone, Copy)]
pub struct Holder {
    pub id: NodeId,
    pub lease: Uuid,
}

/// The cluster key that a starting node has.
pub struct KeyClaim {
    pub node: NodeId,
    pub fingerprint: Vec<u8>,
    /// Whether the operator gave it, as opposed to the node making it for itself.
    pub is_shared: bool,
    /// The fingerprint of the key that it is meant to replace.
    pub replaces: Option<Vec<u8>>,
}

impl Store {
    /// Records the key, and returns false if the cluster keeps another. It gives up a key that the claim replaces, and
    /// one that a node made for itself, unless some other node is at work.
    pub async fn claim_cluster_key(&self, claim: &KeyClaim) -> Result<bool> {
        let claimed = query! {
            "insert into cluster_key as known (fingerprint, is_shared) values ($1, $2)
             on conflict (singleton) do update
                set fingerprint = $1, is_shared = $2 or (known.is_shared and known.fingerprint = $1)
              where known.fingerprint = $1 or known.fingerprint = $3
                 or (not known.is_shared and not exists (select from nodes where id <> $4 and lease_until > now()))",
            claim.fingerprint, claim.is_shared, claim.replaces, claim.node.0,
        };
        Ok(claimed.execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn cluster_key_fingerprint(&self) -> Result<Option<Vec<u8>>> {
        Ok(query_scalar!("select fingerprint from cluster_key").fetch_optional(&self.pool).await?)
    }

    /// Takes the lease from any earlier run. Holding the data directory's lock shows that it has ended.
    pub async fn claim_node(&self, holder: Holder, url: &str, report: &str) -> Result<()> {
        let claim = query! {
            "insert into nodes values ($1, $2, $3, now(), 0, $4)
             on conflict (id) do update set url = $2, lease = $3, lease_until = now(), room = 0, report = $4
              where nodes.retired_at is null",
            holder.id.0, url, holder.lease, report,
        };
        if claim.execute(&self.pool).await?.rows_affected() == 0 {
            let why =
                "this node was retired, and its sessions may have gone on elsewhere; give it an empty data directory";
            return Err(Error::Conflict(why.into()));
        }
        Ok(())
    }

    /// Extends the lease, and returns whether the node is to be drained. `None` if another run has claimed the node since,
    /// or it has been retired.
    pub async fn renew_lease(
        &self,
        holder: Holder,
        length: Duration,
        room: usize,
        is_stopping: bool,
    ) -> Result<Option<bool>> {
        let renewed = query_scalar! {
            "update nodes set lease_until = now() + $3 * interval '1 second', room = $4, is_stopping = $5
              where id = $1 and lease = $2 and retired_at is null returning is_draining",
            holder.id.0, holder.lease, length.as_secs_f64(), i32::try_from(room).unwrap_or(i32::MAX), is_stopping,
        };
        Ok(renewed.fetch_optional(&self.pool).await?)
    }

    /// The workers that have not been retired, or only the one with this id.
    pub async fn nodes(&self, only: Option<NodeId>) -> Result<Vec<NodeSummary>> {
        let nodes = query_as! {
            NodeSummary,
            r#"select id, url, is_draining as draining, lease_until, store is not null as "storage!",
                      case when lease_until <= now() then 'away' when is_draining then 'draining' else 'ready' end
                          as "status!: _",
                      case when lease_until <= now() or is_draining then 0 else room end as "room!",
                      own.total + (select count(*) from left_copies c join saves using (session_id)
                                    where c.node_id = n.id and is_arriving and not is_lost) as "sessions!",
                      own.unsaved as "unsaved_sessions!",
                      (select count(*) from snapshots s where exists (
                           select from layers l where l.id = any(s.layers) and l.node_id = n.id and l.store is null))
                          as "unsaved_snapshots!"
                 from nodes n, lateral (
                      select count(*) as total, count(*) filter (where not is_saved(id)) as unsaved from sessions
                       where node_id = n.id and deleted_at is null and ancestors = '{}') own
                where retired_at is null and ($1::uuid is null or id = $1) order by url, id"#,
            only as _,
        };
        Ok(nodes.fetch_all(&self.pool).await?)
    }

    pub async fn node(&self, id: NodeId) -> Result<NodeSummary> {
        self.nodes(Some(id)).await?.pop().ok_or_else(|| Error::no_such("node", id))
    }

    pub async fn set_draining(&self, node_id: NodeId, draining: bool, by: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        let update = query! {
            "update nodes set is_draining = $2 where id = $1 and is_draining <> $2 and retired_at is null",
            node_id.0, draining,
        };
        if update.execute(&mut *tx.sql).await?.rows_affected() > 0 {
            tx.log_for(None, NodeDrained { node_id, draining, by }).await?;
        }
        tx.commit().await
    }

    /// Gives up a worker for good, with whatever was being kept for its return. Returns false if it has a lease.
    pub async fn retire_node(&self, node_id: NodeId, by: &str) -> Result<bool> {
        let mut tx = self.begin().await?;
        let retire = query!("update nodes set retired_at = now() where id = $1 and lease_until <= now()", node_id.0);
        if retire.execute(&mut *tx.sql).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let forget = query! {
            "with copies as (delete from left_copies where node_id = $1),
                  stops as (delete from pending_stops where node_id = $1)
             delete from snapshots s
              where exists (select from layers l where l.id = any(s.layers) and l.node_id = $1 and l.store is null)",
            node_id.0,
        };
        forget.execute(&mut *tx.sql).await?;
        tx.log_for(None, NodeRetired { node_id, by }).await?;
        tx.commit().await.map(|()| true)
    }

    /// Where other nodes reach this one, while it has a lease.
    pub async fn node_url(&self, id: NodeId) -> Result<Option<String>> {
        let url = query_scalar!("select url from nodes where id = $1 and lease_until > now()", id.0);
        Ok(url.fetch_optional(&self.pool).await?)
    }

    /// Whether a worker is stopping in good order, or did so no longer ago than `within`.
    pub async fn is_restarting(&self, id: NodeId, within: Duration) -> Result<bool> {
        let found = query! {
            "select from nodes
              where id = $1 and is_stopping and retired_at is null and lease_until > now() - $2 * interval '1 second'",
            id.0, within.as_secs_f64(),
        };
        Ok(found.fetch_optional(&self.pool).await?.is_some())
    }

    /// The nodes that take sessions. Their order is random and favours more room, since `room` lags by a renewal.
    pub async fn nodes_with_room(&self) -> Result<Vec<NodeId>> {
        let ids = query_scalar!(
            r#"select id as "id: _" from nodes where lease_until > now() and room > 0 and not is_draining
                order by -ln(1 - random()) / room"#
        );
        Ok(ids.fetch_all(&self.pool).await?)
    }
}
