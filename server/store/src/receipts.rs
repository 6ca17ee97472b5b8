//! Finds out whether a commit took place when its reply was lost, so that an error means that nothing was written.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr, query, query_scalar};
use tokio::time::timeout;
use tollgate_model::{Error, Result};
use uuid::{Builder, Uuid};

use crate::{
    Store,
    pool::{is_lost, no_answer},
    retry::{retry_while_unavailable, uninterrupted},
};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a node tries to learn what became of a commit.
const ASKED_FOR: Duration = Duration::from_mins(10);
/// This is longer, also by any node's clock.
const KEPT_FOR: Duration = Duration::from_mins(30);

/// The id of a row that a transaction writes along with its changes.
#[derive(Clone, Copy)]
pub(crate) struct Receipt(pub Uuid);

impl Receipt {
    pub fn new() -> Self {
        Self(Uuid::now_v7())
    }

    /// The statements that begin a transaction with this receipt, in one round trip.
    pub fn begin(self) -> SqlStr {
        AssertSqlSafe(format!("begin; insert into receipts values ('{}')", self.0)).into_sql_str()
    }
}

impl Store {
    /// Awaits `commit`, which gives true if it has written `receipt`. If its reply is lost, this waits for the database
    /// and looks for the receipt.
    pub(crate) async fn confirm(
        &self,
        receipt: Receipt,
        commit: impl Future<Output = sqlx::Result<bool>>,
    ) -> Result<bool> {
        uninterrupted(async {
            let error = match timeout(REPLY_TIMEOUT, commit).await.unwrap_or_else(|_| Err(no_answer())) {
                Err(error) if is_lost(&error) => error,
                answered => return Ok(answered?),
            };
            let Ok(is_found) = timeout(ASKED_FOR, retry_while_unavailable(|| self.find_or_void(receipt)).boxed()).await
            else {
                // Not `Unavailable`, which would have the change repeated.
                return Err(Error::internal("the database went away during a commit, which may have taken place"));
            };
            if is_found? { Ok(true) } else { Err(error.into()) }
        })
        .await
    }

    /// Whether the receipt was committed. It waits for a transaction that is still running, and rules out a late one.
    async fn find_or_void(&self, receipt: Receipt) -> Result<bool> {
        let is_void = query_scalar!(
            "insert into receipts values ($1, true) on conflict (id) do update set id = $1 returning is_void",
            receipt.0
        );
        Ok(!is_void.fetch_one(&self.pool).await?)
    }

    pub async fn drop_old_receipts(&self) -> Result<()> {
        let cutoff = (SystemTime::now() - KEPT_FOR).duration_since(UNIX_EPOCH).map_err(Error::internal)?;
        let first_kept = Builder::from_unix_timestamp_millis(cutoff.as_millis() as u64, &[0; 10]).into_uuid();
        query!("delete from receipts where id < $1", first_kept).execute(&self.pool).await?;
        Ok(())
    }
}
