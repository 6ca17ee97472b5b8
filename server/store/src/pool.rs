//! Connections to PostgreSQL, and their replacement when the server behind them has changed.
//!
//! Connections belong to a generation. When one turns out to be lost or read-only, the others most likely are too, so
//! the whole generation is retired and later statements connect anew. No statement needs a ping before it.

use std::{
    fmt::Debug,
    io,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use sqlx::{
    Connection as _, Describe, Either, Execute, Executor, PgConnection, PgPool, Postgres, SqlSafeStr, SqlStr,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};
use tokio_util::sync::CancellationToken;

use crate::requirements;

pub(crate) const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has been idle for longer is pinged, since a firewall or a pooler may have closed it alone.
const TRUSTED_WHILE_IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the statements of a retired generation may still take.
const GRACE: Duration = Duration::from_secs(30);

/// Whether the connection broke, so that what was sent on it may or may not have been carried out.
pub(crate) fn is_lost(error: &sqlx::Error) -> bool {
    // A connection failure, a time-out of an idle transaction, or a shutdown.
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_))
        || has_code(error, &["08", "25P03", "57P"])
}

fn has_code(error: &sqlx::Error, prefixes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| prefixes.iter().any(|prefix| code.starts_with(prefix)))
}

pub(crate) fn no_answer() -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it gave no answer").into()
}

fn read_only() -> sqlx::Error {
    io::Error::other("it is read-only").into()
}

/// The connections that were made since the last sign of trouble.
#[derive(Debug)]
pub(crate) struct Generation {
    pub connections: PgPool,
    pub retired: CancellationToken,
    /// Cancelled when its statements are no longer waited for.
    abandoned: CancellationToken,
    /// Whether the latest attempt to connect reached a read-only server.
    found_read_only: Arc<AtomicBool>,
}

impl Generation {
    fn new(limits: PgPoolOptions, address: PgConnectOptions) -> Arc<Self> {
        let (retired, found_read_only) = (CancellationToken::new(), Arc::new(AtomicBool::new(false)));
        let (is_retired, found) = (retired.clone(), found_read_only.clone());
        let connections = limits
            .test_before_acquire(false)
            // After an error here the pool connects again, so a request waits out a short failover.
            .after_connect(move |connection, _| {
                let found = found.clone();
                Box::pin(async move {
                    let is_writable = requirements::set_up(connection).await?;
                    found.store(!is_writable, Ordering::Relaxed);
                    if is_writable { Ok(()) } else { Err(read_only()) }
                })
            })
            .before_acquire(|connection, about| {
                Box::pin(async move {
                    if about.idle_for > TRUSTED_WHILE_IDLE {
                        tokio::time::timeout(PING_TIMEOUT, connection.ping()).await.map_err(|_| no_answer())??;
                    }
                    Ok(true)
                })
            })
            .after_release(move |connection, _| {
                // Its buffers would keep the size of the largest row that it has ever carried.
                connection.shrink_buffers();
                Box::pin(ready(Ok(!is_retired.is_cancelled())))
            })
            .connect_lazy_with(address);
        Arc::new(Self { connections, retired, abandoned: CancellationToken::new(), found_read_only })
    }

    /// Closes its idle connections now, and the others as they come back.
    pub fn retire(&self) {
        if self.retired.is_cancelled() {
            return;
        }
        self.retired.cancel();
        while let Some(idle) = self.connections.try_acquire() {
            drop(idle.detach());
        }
        let abandoned = self.abandoned.clone();
        tokio::spawn(tokio::time::sleep(GRACE).map(move |()| abandoned.cancel()));
    }

    /// Retires it and fails its statements. A server that vanished without closing its connections never answers them.
    pub fn abandon(&self) {
        self.retire();
        self.abandoned.cancel();
    }

    /// Retires it if `error` calls for that, and returns the error to report.
    fn failed(&self, error: sqlx::Error) -> sqlx::Error {
        if matches!(error, sqlx::Error::PoolTimedOut) && self.found_read_only.load(Ordering::Relaxed) {
            return read_only();
        }
        if is_lost(&error) || has_code(&error, &["25006"]) {
            self.retire();
        }
        error
    }

    /// Awaits work on its connections, and learns from how that ends.
    pub async fn watch<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        let result = self.abandoned.run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(no_answer())).map_err(|error| self.failed(error))
    }

    fn watch_future<'e, T: Send + 'e>(
        self: Arc<Self>,
        work: BoxFuture<'e, sqlx::Result<T>>,
    ) -> BoxFuture<'e, sqlx::Result<T>> {
        Box::pin(async move { self.watch(work).await })
    }

    fn watch_stream<'e>(self: Arc<Self>, mut results: Results<'e>) -> Results<'e> {
        let mut abandoned = Box::pin(self.abandoned.clone().cancelled_owned());
        Box::pin(stream::poll_fn(move |context| match results.poll_next_unpin(context) {
            Poll::Ready(Some(Err(error))) => Poll::Ready(Some(Err(self.failed(error)))),
            Poll::Pending if abandoned.poll_unpin(context).is_ready() => Poll::Ready(Some(Err(no_answer()))),
            other => other,
        }))
    }
}

/// The current generation of connections. It is cheap to clone, and a reference to it runs statements.
#[derive(Debug, Clone)]
pub(crate) struct Pool {
    limits: PgPoolOptions,
    address: Arc<PgConnectOptions>,
    current: Arc<Mutex<Arc<Generation>>>,
}

impl Pool {
    pub fn new(address: PgConnectOptions, connections: u32) -> Self {
        let limits = PgPoolOptions::new().max_connections(connections).acquire_timeout(ACQUIRE_TIMEOUT);
        let current = Arc::new(Mutex::new(Generation::new(limits.clone(), address.clone())));
        Self { limits, address: Arc::new(address), current }
    }

    pub fn options(&self) -> &PgPoolOptions {
        &self.limits
    }

    pub fn connect_options(&self) -> &PgConnectOptions {
        &self.address
    }

    pub fn current(&self) -> Arc<Generation> {
        let mut current = self.current.lock();
        if current.retired.is_cancelled() {
            *current = Generation::new(self.limits.clone(), PgConnectOptions::clone(&self.address));
        }
        current.clone()
    }

    pub async fn acquire(&self) -> sqlx::Result<Connection> {
        let generation = self.current();
        let inner = generation.watch(generation.connections.acquire()).await?;
        Ok(Box::new(Watched { inner, generation }))
    }

    /// Begins a transaction with `statements`, of which the first is a `begin`.
    pub async fn begin_with(&self, statements: impl SqlSafeStr) -> sqlx::Result<OpenTransaction> {
        let (generation, statements) = (self.current(), statements.into_sql_str());
        let inner = generation.watch(generation.connections.begin_with(statements)).await?;
        Ok(Box::new(Watched { inner, generation }))
    }
}

/// A connection whose generation learns how its statements end.
#[derive(Debug)]
pub(crate) struct Watched<C> {
    inner: C,
    generation: Arc<Generation>,
}

// These are boxed so that the usual `&mut *connection` is the watched connection, and not the bare one.
pub(crate) type Connection = Box<Watched<PoolConnection<Postgres>>>;
pub(crate) type OpenTransaction = Box<Watched<sqlx::Transaction<'static, Postgres>>>;

impl Watched<PoolConnection<Postgres>> {
    /// Whether a connection that has been kept out of the pool may be used again. It asks the server nothing.
    pub fn is_current(&self) -> bool {
        !self.generation.retired.is_cancelled()
    }
}

impl Watched<sqlx::Transaction<'static, Postgres>> {
    pub async fn commit(self) -> sqlx::Result<()> {
        self.generation.watch(self.inner.commit()).await
    }
}

impl<C: Deref<Target = PgConnection>> Deref for Watched<C> {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.inner
    }
}

impl<C: DerefMut<Target = PgConnection>> DerefMut for Watched<C> {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.inner
    }
}

type Results<'e> = BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>;

impl<'c, C: DerefMut<Target = PgConnection> + Debug + Send> Executor<'c> for &'c mut Watched<C> {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(self, query: E) -> Results<'e>
    where
        'c: 'e,
    {
        self.generation.clone().watch_stream((&mut *self.inner).fetch_many(query))
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'c: 'e,
    {
        self.generation.clone().watch_future((&mut *self.inner).fetch_optional(query))
    }

    fn prepare_with<'e>(self, sql: SqlStr, types: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'c: 'e,
    {
        self.generation.clone().watch_future((&mut *self.inner).prepare_with(sql, types))
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'c: 'e,
    {
        (&mut *self.inner).describe(sql)
    }
}

impl<'c> Executor<'c> for &'_ Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(self, query: E) -> Results<'e>
    where
        'c: 'e,
    {
        let generation = self.current();
        let results = generation.connections.fetch_many(query);
        generation.watch_stream(results)
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'c: 'e,
    {
        let generation = self.current();
        let row = generation.connections.fetch_optional(query);
        generation.watch_future(row)
    }

    fn prepare_with<'e>(self, sql: SqlStr, types: &'e [PgTypeInfo]) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'c: 'e,
    {
        let generation = self.current();
        let statement = generation.connections.prepare_with(sql, types);
        generation.watch_future(statement)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'c: 'e,
    {
        self.current().connections.describe(sql)
    }
}
