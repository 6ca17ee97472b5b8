//! What Tollgate needs of its database: checked when a node starts, and set up on each connection.

use anyhow::{Context, ensure};
use sqlx::{
    ConnectOptions, PgConnection, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
    query, query_scalar, raw_sql,
};

use crate::pool::ACQUIRE_TIMEOUT;

const OLDEST_VERSION: u32 = 14;

/// How every connection's `application_name` begins. The SQL function `settled_position` knows our transactions by it.
const NAME: &str = "tollgate";

/// The options to connect with. They add no start-up parameter that a pooler would refuse.
pub(crate) fn connect_options(given: PgConnectOptions) -> PgConnectOptions {
    let name = match given.get_application_name() {
        Some(own) if own.starts_with(NAME) => own.to_owned(),
        Some(own) => format!("{NAME} {own}"),
        None => NAME.to_owned(),
    };
    given.application_name(&name).extra_float_digits(None).disable_statement_logging()
}

/// Overrides the settings that our guarantees rest on, and returns whether the connection can write.
pub(crate) async fn set_up(connection: &mut PgConnection) -> sqlx::Result<bool> {
    // The time-out keeps a paused node from holding a session's lock for ever. Compiling a query takes longer than any of
    // ours runs.
    let is_writable = query_scalar!(
        r#"select current_setting('transaction_read_only') = 'off' as "is_writable!"
             from set_config('idle_in_transaction_session_timeout', '10s', false) timeout,
                  set_config('default_transaction_isolation', 'read committed', false) isolation,
                  set_config('jit', 'off', false) jit,
                  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false) sync"#
    );
    is_writable.fetch_one(connection).await
}

/// Refuses a database that cannot work, and warns of one that could lose what it has confirmed.
pub(crate) async fn check(options: &PgConnectOptions) -> anyhow::Result<()> {
    // A pool, because that waits for a server which is still starting.
    let pool = PgPoolOptions::new().acquire_timeout(ACQUIRE_TIMEOUT).test_before_acquire(false);
    let pool = pool.connect_with(options.clone()).await.context("cannot connect to PostgreSQL")?;
    let mut first = pool.acquire().await?;
    if let Some(version) = first.server_version_num().map(|number| number / 10_000) {
        ensure!(version >= OLDEST_VERSION, "PostgreSQL {version} is too old: Tollgate needs {OLDEST_VERSION} or later");
    }
    let mut second = pool.acquire().await.context("cannot connect to PostgreSQL")?;
    let own_sessions = tokio::time::timeout(ACQUIRE_TIMEOUT * 2, have_own_sessions(&mut first, &mut second)).await;
    ensure!(
        own_sessions.context("PostgreSQL gave no answer; behind a pooler, raise the size of its pool")??,
        "the database is behind a pooler in transaction mode, where LISTEN and session settings do not work; \
         use session mode (PgBouncer's pool_mode = session), or connect to PostgreSQL itself"
    );
    check_settings(&mut first).await?;
    drop((first, second));
    pool.close().await;
    Ok(())
}

/// Whether each connection keeps a server process to itself. A pooler in transaction mode either takes its processes in
/// turn, or lends the second connection the one that the first has just used.
async fn have_own_sessions(first: &mut PgConnection, second: &mut PgConnection) -> sqlx::Result<bool> {
    let own = process_of(first).await?;
    Ok(process_of(first).await? == own && process_of(second).await? != own && process_of(first).await? == own)
}

async fn process_of(connection: &mut PgConnection) -> sqlx::Result<i32> {
    // Not with `query!`, whose prepared statement would stay behind in a process that others use.
    let row = raw_sql("select pg_backend_pid()").fetch_one(connection).await?;
    row.try_get(0)
}

async fn check_settings(connection: &mut PgConnection) -> anyhow::Result<()> {
    let settings = query!(
        r#"select pg_is_in_recovery() as "is_standby!", current_setting('transaction_read_only') = 'on' as "is_read_only!",
                  current_setting('synchronous_commit') as "synchronous_commit!", current_setting('fsync') = 'on' as "syncs!",
                  current_setting('synchronous_standby_names') <> '' as "has_standbys!""#
    );
    let settings = settings.fetch_one(connection).await?;
    ensure!(!settings.is_standby, "the database is a standby; give the address of the primary");
    ensure!(!settings.is_read_only, "the database is read-only (default_transaction_read_only)");
    if settings.synchronous_commit == "off" {
        tracing::warn!("synchronous_commit is off; Tollgate turns it on for its own connections");
    }
    if settings.synchronous_commit == "local" && settings.has_standbys {
        tracing::warn!("synchronous_commit is local, so a failover can lose decisions and run a call twice");
    }
    if !settings.syncs {
        tracing::warn!("PostgreSQL has fsync off, so a power cut can lose decisions and run a call twice");
    }
    Ok(())
}
