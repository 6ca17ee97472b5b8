//! What a worker needs to know to provision a session again, after it stopped in the middle.

use sqlx::{query, query_as};
use tollgate_model::{NodeId, Result, SessionId};

use super::Store;

/// A session whose pull, clone or `setup` was cut short.
pub struct Interrupted {
    pub id: SessionId,
    /// Whether it has uploaded files. These come after the clone, so only its `setup` can have been running.
    pub has_uploads: bool,
    /// How often that has happened to it, this time included.
    pub interruptions: i32,
}

impl Store {
    /// Counts an interruption for each session that a starting node was provisioning, and returns them.
    pub async fn interrupt_provisioning(&self, node: NodeId) -> Result<Vec<Interrupted>> {
        let found = query_as! {
            Interrupted,
            "update sessions set interruptions = interruptions + 1
              where node_id = $1 and deleted_at is null and status = 'provisioning' and ancestors = '{}'
                and not exists (select from saves where session_id = id and is_arriving)
             returning id, has_uploads, interruptions",
            node.0,
        };
        Ok(found.fetch_all(&self.pool).await?)
    }

    /// Records that a workspace is about to get files which provisioning it again would not bring back.
    pub async fn note_upload(&self, id: SessionId) -> Result<()> {
        let note = query!("update sessions set has_uploads = true where id = $1 and not has_uploads", id.0);
        note.execute(&self.pool).await?;
        Ok(())
    }
}
