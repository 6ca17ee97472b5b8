//! Takes what was erased out of the files of a private database, and gives the space back.
//!
//! PostgreSQL leaves a deleted value in its table, its indexes, its statistics and its write-ahead log until something
//! happens to overwrite it. A scrub writes the first three afresh, and then removes every older segment of the log. That
//! needs a superuser, and locks each table while it is copied, so it is not done to a database that others run.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, query_scalar};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep, sleep_until},
};
use tollgate_model::{Error, Result};

use crate::Store;

/// How long a scrub waits for other transactions before it gives up, to be tried again later.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);
/// The pause after a scrub, as a multiple of the time for which it held tables, so that erasures cannot starve calls.
const REST: u32 = 4;
/// How much deletions must have freed to be worth a scrub.
const WORTH_FREEING: i64 = 16 << 20;
/// The size up to which a scrub holds a table for no more than about a second.
const SMALL_DATABASE: i64 = 128 << 20;
/// The free space that a scrub needs besides that for its copies.
const SPARE_BYTES: i64 = 48 << 20;
const LOCK_NOT_AVAILABLE: &str = "55P03";

/// A database that runs in this node's data directory, and that no other node uses.
pub(crate) struct PrivateDatabase {
    folder: PathBuf,
    /// When the next scrub may start. Whoever scrubs holds this.
    rested_at: Mutex<Instant>,
    /// The bytes that deletions have freed within its files since the last scrub.
    freed: AtomicI64,
}

/// The right to scrub, which one task has at a time.
pub(crate) struct Scrubber<'a> {
    store: &'a Store,
    database: &'a PrivateDatabase,
    rested_at: MutexGuard<'a, Instant>,
}

impl Store {
    /// Says that the database is this node's own, and keeps its files under `folder`.
    pub fn private(self, folder: PathBuf) -> Self {
        let database = PrivateDatabase { folder, rested_at: Mutex::new(Instant::now()), freed: AtomicI64::new(0) };
        Self { private: Some(Arc::new(database)), ..self }
    }

    /// Whether the database shares the disk of this node's data directory.
    pub fn is_private(&self) -> bool {
        self.private.is_some()
    }

    pub(crate) fn note_freed(&self, bytes: i64) {
        if let Some(database) = &self.private {
            database.freed.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    /// Waits for the right to scrub. `None` if the database is not private.
    pub(crate) async fn scrubber(&self) -> Option<Scrubber<'_>> {
        let database = self.private.as_deref()?;
        Some(Scrubber { store: self, database, rested_at: database.rested_at.lock().await })
    }

    /// Scrubs if deletions have freed a fair share of the database, or anything much while the disk is low.
    pub async fn give_space_back(&self, disk_is_low: bool) -> Result<()> {
        let freed = self.private.as_ref().map_or(0, |database| database.freed.load(Ordering::Relaxed));
        if freed < WORTH_FREEING {
            return Ok(());
        }
        self.scrub_if_under(if disk_is_low { i64::MAX } else { freed.saturating_mul(4) }).await
    }

    /// Scrubs if that holds up no call for long.
    pub async fn scrub_if_small(&self) -> Result<()> {
        self.scrub_if_under(SMALL_DATABASE).await
    }

    async fn scrub_if_under(&self, bytes: i64) -> Result<()> {
        let Some(mut scrubber) = self.scrubber().await else { return Ok(()) };
        let size = query_scalar!(r#"select pg_database_size(current_database()) as "size!""#);
        if size.fetch_one(&self.pool).await? < bytes { scrubber.scrub().await } else { Ok(()) }
    }
}

impl Scrubber<'_> {
    /// Leaves in the database's files nothing that was deleted or overwritten before this was called.
    pub async fn scrub(&mut self) -> Result<()> {
        sleep_until(*self.rested_at).await;
        let freed = self.database.freed.load(Ordering::Relaxed);
        // A connection of its own, since those of the pool may all be waiting for it.
        let sql = &mut self.store.pool.connect_options().connect().await?;
        // Whatever waits behind a lock that this is waiting for goes on after this time.
        sql.execute("set lock_timeout = '250ms'").await?;
        // Old segments of the log are otherwise renamed to be written over later, and keep their bytes until then.
        sql.execute("alter system set wal_recycle = off").await?;
        sql.execute("select pg_reload_conf()").await?;
        let scrubbed = async {
            self.make_room(sql).await?;
            self.rewrite_tables(sql).await?;
            remove_old_log(sql).await
        };
        let scrubbed = scrubbed.await;
        sql.execute("alter system reset wal_recycle").await?;
        sql.execute("select pg_reload_conf()").await?;
        scrubbed?;
        self.database.freed.fetch_sub(freed, Ordering::Relaxed);
        Ok(())
    }

    /// Makes sure that the disk can take a copy of what the tables hold, and the log of making it. PostgreSQL stops if
    /// it cannot write its log.
    async fn make_room(&self, sql: &mut PgConnection) -> Result<()> {
        let held = query_scalar!(
            r#"select ((select coalesce(sum(250 + coalesce(pg_column_size(content), pg_column_size(data), 0)), 0) from events)
                     + (select coalesce(sum(1000 + coalesce(pg_column_size(packed_request), pg_column_size(request), 0)
                                            + coalesce(pg_column_size(packed_action), pg_column_size(action), 0)
                                            + coalesce(pg_column_size(packed_result), 2 * pg_column_size(result), 0)), 0)
                          from calls)
                     + (select coalesce(sum(length(filter)), 0) from search_index)
                     + (select coalesce(sum(1000 + pg_column_size(question)), 0) from approvals)
                     + (select coalesce(sum(100 + pg_column_size(text)), 0) from push_diffs))::bigint as "held!""#
        );
        let needed = 2 * held.fetch_one(&mut *sql).await? + SPARE_BYTES;
        if self.free_bytes()? < needed {
            // This frees the ends of tables, and the log, with no need for room.
            sql.execute("vacuum").await?;
            remove_old_log(sql).await?;
        }
        if self.free_bytes()? < needed {
            let megabytes = needed >> 20;
            return Err(Error::NoSpace(format!(
                "rewriting the database's files needs {megabytes} MB of free disk space"
            )));
        }
        Ok(())
    }

    fn free_bytes(&self) -> Result<i64> {
        let disk = nix::sys::statvfs::statvfs(&self.database.folder).map_err(Error::internal)?;
        Ok(disk.blocks_available().saturating_mul(disk.fragment_size()).try_into().unwrap_or(i64::MAX))
    }

    async fn rewrite_tables(&mut self, sql: &mut PgConnection) -> Result<()> {
        // Those that are left out hold no content, and every step, lease or transaction needs them.
        let tables = query_scalar!(
            r#"select quote_ident(tablename) as "name!" from pg_tables
                where schemaname = current_schema() and tablename not in ('heads', 'nodes', 'receipts')"#
        );
        let tables = tables.fetch_all(&mut *sql).await?;
        outlast_transactions(sql).await?;
        let started = Instant::now();
        for table in &tables {
            let rewritten = patiently(sql, &format!("vacuum full {table}")).await;
            *self.rested_at = Instant::now() + started.elapsed() * REST;
            rewritten?;
        }
        // Statistics quote values, and `analyze` leaves those of an empty table as they are.
        let forget = "delete from pg_statistic where starelid in \
            (select oid from pg_class where relnamespace = current_schema()::regnamespace)";
        patiently(sql, &format!("{forget}; analyze heads, nodes, {}", tables.join(", "))).await?;
        outlast_transactions(sql).await?;
        patiently(sql, "vacuum full pg_statistic").await
    }
}

fn busy() -> Error {
    Error::Unavailable("a long transaction, such as a dump, keeps the database's files from being rewritten".into())
}

/// Runs a statement, again and again while it cannot get its locks.
async fn patiently(sql: &mut PgConnection, statement: &str) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match sql.execute(AssertSqlSafe(statement.to_owned())).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) => {}
            done => return Ok(done.map(drop)?),
        }
        if Instant::now() > deadline {
            return Err(busy());
        }
        stop_autovacuum(sql).await?;
        sleep(POLL * 10).await;
    }
}

/// Cancels what the autovacuum workers are doing, which would yield a lock only after a second. They take it up again.
async fn stop_autovacuum(sql: &mut PgConnection) -> Result<()> {
    sql.execute("select pg_cancel_backend(pid) from pg_stat_activity where backend_type = 'autovacuum worker'").await?;
    Ok(())
}

/// Waits until no transaction can see what has been deleted so far, since a rewrite would copy that.
async fn outlast_transactions(sql: &mut PgConnection) -> Result<()> {
    let now = query_scalar!(r#"select pg_current_xact_id()::xid::text as "now!""#).fetch_one(&mut *sql).await?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        let older = query_scalar!(
            r#"select exists (select from pg_stat_activity where pid <> pg_backend_pid()
                                 and greatest(age(backend_xmin), age(backend_xid)) >= age($1::text::xid)) as "older!""#,
            now
        );
        if !older.fetch_one(&mut *sql).await? {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(busy());
        }
        stop_autovacuum(sql).await?;
        sleep(POLL).await;
    }
}

/// Removes every segment of the write-ahead log that exists now, also those that wait to be written over.
async fn remove_old_log(sql: &mut PgConnection) -> Result<()> {
    // A checkpoint that began while segments were still being recycled has ended after this one.
    sql.execute("checkpoint").await?;
    let (_, last) = log_segments(sql).await?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        // A segment in which nothing was written cannot be left.
        let next =
            query_scalar!(r#"select pg_walfile_name(pg_logical_emit_message(false, 'tollgate', '')) as "segment!""#);
        if next.fetch_one(&mut *sql).await? > last {
            break;
        }
        sql.execute("select pg_switch_wal()").await?;
    }
    loop {
        sql.execute("checkpoint").await?;
        if log_segments(sql).await?.0 > last {
            return Ok(());
        }
        if Instant::now() > deadline {
            let why = "PostgreSQL keeps its old log, for an archive, a replication slot or wal_keep_size";
            return Err(Error::Unavailable(why.into()));
        }
        sleep(POLL * 10).await;
    }
}

/// The names of the first and the last segment of the write-ahead log.
async fn log_segments(sql: &mut PgConnection) -> Result<(String, String)> {
    let names = sqlx::query!(
        r#"select min(name) as "first!", max(name) as "last!" from pg_ls_waldir() where name ~ '^[0-9A-F]{24}$'"#
    );
    Ok(names.map(|names| (names.first, names.last)).fetch_one(sql).await?)
}
