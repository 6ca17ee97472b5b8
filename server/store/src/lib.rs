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
pub mod decisions;
pub mod documents;
pub mod erasure;
pub mod events;
pub mod extensions;
mod facts;
pub mod grants;
mod group_commit;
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
mod pool;
pub mod previews;
mod processes;
pub mod provisioning;
pub mod pushes;
pub mod quotas;
mod receipts;
pub mod reloads;
mod requirements;
pub mod results;
pub mod retention;
mod retry;
mod rows;
pub mod rules;
pub mod saves;
mod scrub;
mod search_index;
pub mod sessions;
pub mod sign_ins;
pub mod snapshots;
mod step_rows;
pub mod steps;
pub mod stops;
pub mod timeline;
pub mod tokens;
pub mod turns;

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use sqlx::{postgres::PgConnectOptions, query, query_scalar};
use tollgate_model::{Error, EventData, NewEvent, Result, SessionId, TeamName};

use self::{
    bus::{Bus, Hint},
    group_commit::StepQueue,
    pool::{Connection, OpenTransaction, Pool},
    receipts::Receipt,
    rows::NewRows,
    scrub::PrivateDatabase,
};
pub use self::{
    call_cursor::CallCursor,
    page::{PAGE_BYTES, Page, Rows},
    retry::retry_while_unavailable,
};

/// A handle on the database, which is cheap to clone.
#[derive(Clone)]
pub struct Store {
    pool: Pool,
    /// Connections kept out of the pool for `step`, which retries by itself and so can do without the pool's
    /// round trip on release.
    hot: Arc<Mutex<Vec<Connection>>>,
    steps: Arc<Mutex<StepQueue>>,
    public_url: Arc<Mutex<String>>,
    pub bus: Arc<Bus>,
    /// `None` if the database is not this node's own.
    private: Option<Arc<PrivateDatabase>>,
}

impl Store {
    /// Connects, migrates and starts listening for other nodes. `public_url` has no final slash.
    pub async fn open(options: PgConnectOptions, connections: u32, public_url: &str) -> anyhow::Result<Self> {
        let options = requirements::connect_options(options);
        requirements::check(&options).await?;
        let pool = Pool::new(options, connections);
        // The migrator takes an advisory lock, so nodes that start together migrate once.
        let migrator = sqlx::migrate!("../../migrations");
        migrator.run(&pool.current().connections).await.context("cannot migrate the database")?;
        let public_url = Arc::new(Mutex::new(public_url.to_owned()));
        let store =
            Self { pool, hot: Arc::default(), steps: Arc::default(), public_url, bus: Arc::default(), private: None };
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
        let receipt = Receipt::new();
        Ok(Transaction { sql: self.pool.begin_with(receipt.begin()).await?, receipt, store: self, hints: Vec::new() })
    }

    /// Awaits a commit, and gives this node `hints` and the sessions that the commit names as changed. `commit` gives
    /// `None` if it wrote nothing, and must otherwise write `receipt`. Returns whether it wrote.
    async fn announce(
        &self,
        receipt: Receipt,
        hints: Vec<Hint>,
        commit: impl Future<Output = sqlx::Result<Option<Vec<SessionId>>>> + Send + 'static,
    ) -> Result<bool> {
        let store = self.clone();
        // In a task of its own, since a request that is dropped during its commit must still wake this node.
        let committed = tokio::spawn(async move {
            let mut changed = None;
            let answered = async { Ok(changed.insert(commit.await?).is_some()) };
            let is_written = store.confirm(receipt, answered).await;
            match changed {
                Some(sessions) => sessions.into_iter().flatten().for_each(|id| store.bus.publish(Hint::Session(id))),
                None => store.bus.publish(Hint::Missed),
            }
            if is_written == Ok(true) {
                hints.into_iter().for_each(|hint| store.bus.publish(hint));
            }
            is_written
        });
        retry::uninterrupted(committed).await.map_err(Error::internal)?
    }

    /// Begins a read-only transaction whose queries see one state of the database, and are planned for their own
    /// arguments. A filter such as `$1 is null or id = $1` then reaches an index, which a kept plan would not let it.
    async fn snapshot(&self) -> Result<OpenTransaction> {
        let begin = "begin isolation level repeatable read read only; set local plan_cache_mode = force_custom_plan";
        Ok(self.pool.begin_with(begin).await?)
    }
}

/// A transaction that writes. Its changes, their events and their hints all take effect together.
struct Transaction<'a> {
    sql: OpenTransaction,
    receipt: Receipt,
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

    /// After any error but `Internal`, nothing has been written.
    async fn commit(mut self) -> Result<()> {
        let notices: Vec<String> = self.hints.iter().filter_map(|hint| self.store.bus.notice(hint)).collect();
        if !notices.is_empty() {
            let notify =
                query!("select pg_notify($1, notice) from unnest($2::text[]) notice", listen::CHANNEL, &notices);
            notify.execute(&mut *self.sql).await?;
        }
        let Self { sql, receipt, store, hints } = self;
        store.announce(receipt, hints, async { sql.commit().await.map(|()| Some(Vec::new())) }).await.map(drop)
    }
}

/// Makes free text fit a `text` column, which cannot hold NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{2400}")
}
