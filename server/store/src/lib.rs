//! All SQL. Postgres is the truth: whatever is kept elsewhere is a copy that can be read again.
//!
//! The compiler checks every query against `.sqlx`. Run `scripts/prepare-sql` after changing a query or a migration.

pub mod activity;
pub mod agents;
pub mod approvals;
pub mod audit;
pub mod bus;
mod call_cursor;
pub mod calls;
pub mod census;
pub mod chain;
pub mod documents;
pub mod erasure;
pub mod events;
pub mod extensions;
mod facts;
pub mod grants;
pub mod history;
pub mod inbox;
pub mod layers;
mod letter_case;
mod listen;
pub mod moves;
pub mod network;
pub mod nodes;
pub mod outbox;
mod packing;
mod page;
pub mod past;
pub mod people;
pub mod previews;
mod processes;
pub mod provisioning;
pub mod pushes;
pub mod quotas;
pub mod reloads;
pub mod results;
pub mod retention;
mod rows;
pub mod rules;
pub mod saves;
mod scrub;
mod search_index;
pub mod sessions;
pub mod sign_ins;
pub mod snapshots;
pub mod steps;
pub mod stops;
pub mod timeline;
pub mod tokens;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
    query, query_scalar,
};
use tollgate_model::{Error, EventData, NewEvent, Result, SessionId, TeamName};

use self::{
    bus::{Bus, Hint},
    rows::NewRows,
    scrub::PrivateDatabase,
};
pub use self::{
    call_cursor::CallCursor,
    page::{PAGE_BYTES, Page, Rows},
};

/// A handle on the database, which is cheap to clone.
#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    /// Connections kept out of the pool for `step`, which retries by itself and so can do without the pool's
    /// round trips on acquire and release.
    hot: Arc<Mutex<Vec<PoolConnection<Postgres>>>>,
    public_url: Arc<Mutex<String>>,
    pub bus: Arc<Bus>,
    /// `None` if the database is not this node's own.
    private: Option<Arc<PrivateDatabase>>,
}

impl Store {
    /// Connects, migrates and starts listening for other nodes. `public_url` has no final slash.
    pub async fn open(options: PgConnectOptions, connections: u32, public_url: &str) -> anyhow::Result<Self> {
        // A paused node must not hold a session's lock for ever.
        let options = options.options([("idle_in_transaction_session_timeout", "10s")]).disable_statement_logging();
        let pool = PgPoolOptions::new().max_connections(connections).acquire_timeout(Duration::from_secs(5));
        let pool = pool.connect_with(options).await.context("cannot connect to PostgreSQL")?;
        // The migrator takes an advisory lock, so nodes that start together migrate once.
        sqlx::migrate!("../../migrations").run(&pool).await.context("cannot migrate the database")?;
        let public_url = Arc::new(Mutex::new(public_url.to_owned()));
        let store = Self { pool, hot: Arc::default(), public_url, bus: Arc::default(), private: None };
        store.realign_positions().await?;
        store.listen().await?;
        Ok(store)
    }

    pub fn public_url(&self) -> String {
        self.public_url.lock().clone()
    }

    pub fn set_public_url(&self, url: String) {
        *self.public_url.lock() = url;
    }

    pub async fn ping(&self) -> Result<()> {
        query!("select").execute(&self.pool).await?;
        Ok(())
    }

    async fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction { sql: self.pool.begin().await?, store: self, hints: Vec::new() })
    }

    /// Begins a read-only transaction whose queries see one state of the database, and are planned for their own
    /// arguments. A filter such as `$1 is null or id = $1` then reaches an index, which a kept plan would not let it.
    async fn snapshot(&self) -> Result<sqlx::Transaction<'static, Postgres>> {
        let begin = "begin isolation level repeatable read read only; set local plan_cache_mode = force_custom_plan";
        Ok(self.pool.begin_with(begin).await?)
    }
}

/// A transaction that writes. Its changes, their events and their hints all take effect together.
struct Transaction<'a> {
    sql: sqlx::Transaction<'static, Postgres>,
    store: &'a Store,
    hints: Vec<Hint>,
}

impl Transaction<'_> {
    /// Locks a live session. Every writer of a session does so first, so none of them can deadlock with another.
    async fn lock(&mut self, session: SessionId) -> Result<()> {
        let head =
            query!("select from heads where session_id = $1 and version is not null for no key update", session.0);
        head.fetch_optional(&mut *self.sql).await?.map(drop).ok_or_else(|| Error::no_such("session", session))
    }

    /// Appends an event to the session's log.
    async fn log(&mut self, session: SessionId, event: impl EventData) -> Result<()> {
        events::append(&mut *self.sql, session, NewRows::of(&[NewEvent::new(&event)])).await?;
        self.hints.push(Hint::Events(session));
        Ok(())
    }

    /// Appends an event to a team's own chain. With no team it is the installation's, which `default` shares.
    async fn log_for(&mut self, team: Option<&TeamName>, event: impl EventData) -> Result<()> {
        let team = team.cloned().unwrap_or_default();
        // This one lock comes before that of any team's chain, so that writers of several cannot deadlock.
        self.lock(SessionId::TEAM).await?;
        let start = query! {
            "insert into heads (session_id, team) values ($1, $2) on conflict do nothing",
            team.chain().0, team.as_str(),
        };
        start.execute(&mut *self.sql).await?;
        self.log(team.chain(), event).await
    }

    /// Marks copies of the session's grants and settings as stale, in its sub-agents too.
    async fn invalidate(&mut self, session: SessionId) -> Result<()> {
        let members = query_scalar!(r#"select touch_session($1) as "id!: SessionId""#, session.0);
        self.hints.extend(members.fetch_all(&mut *self.sql).await?.into_iter().map(Hint::Session));
        Ok(())
    }

    async fn commit(mut self) -> Result<()> {
        let notices: Vec<String> = self.hints.iter().filter_map(|hint| self.store.bus.notice(hint)).collect();
        if !notices.is_empty() {
            let notify =
                query!("select pg_notify($1, notice) from unnest($2::text[]) notice", listen::CHANNEL, &notices);
            notify.execute(&mut *self.sql).await?;
        }
        let Self { sql, store, hints } = self;
        let bus = store.bus.clone();
        // In a task of its own, since a request that is dropped during its commit must still wake this node.
        let committed = tokio::spawn(async move {
            let result = sql.commit().await;
            match &result {
                Ok(()) => hints.into_iter().for_each(|hint| bus.publish(hint)),
                Err(_) => bus.publish(Hint::Missed),
            }
            result
        });
        Ok(committed.await.map_err(Error::internal)??)
    }
}

/// Repeats `work` until Postgres answers. It must be safe to repeat, since a commit may have landed unseen.
pub async fn retry_while_unavailable<T, F: Future<Output = Result<T>>>(mut work: impl FnMut() -> F) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        // A server that vanished without closing its connections never answers.
        match tokio::time::timeout(Duration::from_secs(30), work()).await {
            Ok(Err(Error::Unavailable(cause))) => tracing::warn!(cause, "waiting for the database"),
            Err(_) => tracing::warn!("the database gave no answer"),
            Ok(other) => return other,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}

/// Makes free text fit a `text` column, which cannot hold NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{2400}")
}
