//! Shares out a node's pools among teams and tokens. Whoever holds a part of one holds a [`Permit`].
//!
//! All of it is in memory, and every limit is read from the configuration when it is needed.

mod book;
pub mod bounds;
mod buffer;
pub mod connections;
mod memory;

use std::{path::PathBuf, sync::Arc};

pub use book::Account;
pub use buffer::Buffer;
pub use memory::{Holding, Memory, SMALL_BYTES, Work, json_bytes};
use parking_lot::{Mutex, MutexGuard};
use tollgate_model::{
    Error, Permission, Principal, Result, TeamName,
    config::quota::{Level, Pool, PoolUse, TeamUse},
};

use self::{
    book::Book,
    bounds::{Bound, Held, Situation, Source},
    memory::WorkRoom,
};
use crate::{config::LiveConfig, telemetry::metrics::METRICS};

/// How firmly something is asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// It must fit the account's share.
    Ordinary,
    /// If it does not, it comes from the reserve that is kept for reviewers and admins, on top of the pool.
    Reviewer,
    /// It was admitted earlier, such as before a restart, and is counted even if it no longer fits.
    Recovered,
}

impl Priority {
    pub fn of(caller: &Principal) -> Self {
        if caller.may(Permission::Decide) { Self::Reviewer } else { Self::Ordinary }
    }
}

/// The size of the reserve on top of a pool.
fn reserve_size(pool_size: u64) -> u64 {
    (pool_size / 16).max(32)
}

#[derive(Default)]
struct Ledger {
    here: Book,
    reserve: Book,
    elsewhere: Book,
    /// What the host offers, of a pool that no setting sizes: all its processes, or the bytes that are still free.
    offered: u64,
}

pub struct Quotas {
    config: LiveConfig,
    ledgers: [Mutex<Ledger>; Pool::ALL.len()],
    work_room: WorkRoom,
    /// Where bytes wait that memory has no room for.
    data_dir: PathBuf,
}

/// A part of a pool, which is given back when this is dropped.
#[must_use]
pub struct Permit {
    quotas: Arc<Quotas>,
    pool: Pool,
    account: Account,
    amount: u64,
    is_from_reserve: bool,
}

impl Permit {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn is_from_reserve(&self) -> bool {
        self.is_from_reserve
    }

    /// Changes the amount to what has been measured, whether or not that fits.
    pub fn resize(&mut self, amount: u64) {
        let mut ledger = self.quotas.ledger(self.pool);
        let book = if self.is_from_reserve { &mut ledger.reserve } else { &mut ledger.here };
        book.change(&self.account, self.amount, amount);
        self.amount = amount;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Quotas {
    pub fn new(config: LiveConfig, data_dir: PathBuf) -> Arc<Self> {
        let work_room = WorkRoom::new(config.get().limits.buffer_bytes());
        Arc::new(Self { config, ledgers: Default::default(), work_room, data_dir })
    }

    fn ledger(&self, pool: Pool) -> MutexGuard<'_, Ledger> {
        self.ledgers[pool as usize].lock()
    }

    /// Takes one of a pool, or says which setting is in the way.
    pub fn take(self: &Arc<Self>, pool: Pool, account: &Account, priority: Priority) -> Result<Permit> {
        self.try_take(pool, account, priority).map_err(|bound| self.refuse(pool, account, bound))
    }

    /// Like [`Self::take`], for a caller that may be able to make room.
    pub fn try_take(self: &Arc<Self>, pool: Pool, account: &Account, priority: Priority) -> Result<Permit, Bound> {
        let mut ledger = self.ledger(pool);
        let situation = self.situation_in(&ledger, pool, account);
        let is_from_reserve = match (situation.obstacle(1), priority) {
            (None, _) | (_, Priority::Recovered) => false,
            (Some(bound), Priority::Ordinary) => return Err(bound),
            (Some(bound), Priority::Reviewer) => {
                let (size, here) = (reserve_size(situation.size), ledger.reserve.held(account));
                let has_other_teams = situation.has_other_teams;
                if (Situation { size, here, has_other_teams, ..Situation::default() }).room() == 0 {
                    return Err(bound);
                }
                true
            }
        };
        let book = if is_from_reserve { &mut ledger.reserve } else { &mut ledger.here };
        book.change(account, 0, 1);
        Ok(Permit { quotas: self.clone(), pool, account: account.clone(), amount: 1, is_from_reserve })
    }

    /// Charges an amount that exists already, whether or not it fits.
    pub fn charge(self: &Arc<Self>, pool: Pool, account: &Account, amount: u64) -> Permit {
        self.ledger(pool).here.change(account, 0, amount);
        Permit { quotas: self.clone(), pool, account: account.clone(), amount, is_from_reserve: false }
    }

    /// Refuses unless the account could take `amount` more.
    pub fn check(&self, pool: Pool, account: &Account, amount: u64) -> Result<()> {
        self.situation(pool, account).obstacle(amount).map_or(Ok(()), |bound| Err(self.refuse(pool, account, bound)))
    }

    /// Refuses one more if what is `held` on all nodes together has reached a quota of the operator's.
    pub fn check_installation(&self, pool: Pool, account: &Account, held: Held) -> Result<()> {
        let everywhere =
            Situation { size: u64::MAX, here: held, elsewhere: Held::default(), ..self.situation(pool, account) };
        everywhere.obstacle(1).map_or(Ok(()), |bound| Err(self.refuse(pool, account, bound)))
    }

    pub fn situation(&self, pool: Pool, account: &Account) -> Situation {
        self.situation_in(&self.ledger(pool), pool, account)
    }

    fn situation_in(&self, ledger: &Ledger, pool: Pool, account: &Account) -> Situation {
        let config = self.config.get();
        let quota = |level| config.quota(&account.team, level, pool).map(|most| most.saturating_mul(pool.unit()));
        let size = match config.pool_size(pool) {
            Some(size) => size,
            None if pool == Pool::DiskMb => ledger.offered.saturating_add(ledger.here.total()),
            None => ledger.offered,
        };
        Situation {
            size,
            here: ledger.here.held(account),
            elsewhere: ledger.elsewhere.held(account),
            token_quota: quota(Level::Token),
            team_quota: quota(Level::Team),
            has_other_teams: config.has_teams(),
        }
    }

    /// Counts a refusal, and puts it into words.
    pub fn refuse(&self, pool: Pool, account: &Account, bound: Bound) -> Error {
        let (team, most, what) = (&account.team, bound.most / pool.unit(), pool.description());
        METRICS.quota_refusals.get_or_create(&[("team", team.to_string()), ("pool", pool.to_string())]).inc();
        let (config, of_node) = (self.config.get(), pool.node_setting());
        let who = |level| if level == Level::Token { "this token".to_owned() } else { format!("the team {team}") };
        match bound.source {
            Source::Quota(level) => {
                let (who, setting) = (who(level), config.quota_setting(team, level, pool));
                let place = if pool.spans_nodes() { "" } else { " on one node" };
                Error::TooMany(format!("{who} may have {most} {what}{place} ({setting})"))
            }
            Source::DefaultShare(level) => {
                let (who, setting) = (who(level), config.quota_setting(team, level, pool));
                Error::TooMany(format!(
                    "{who} may have {most} {what} here, which is its share of the node's ({of_node}) unless {setting} is set"
                ))
            }
            Source::Node if pool == Pool::DiskMb => {
                Error::NoSpace(format!("the worker's disk is nearly full ({of_node})"))
            }
            Source::Node => Error::Unavailable(format!("this node has all the {most} {what} that it may ({of_node})")),
        }
    }

    /// Notes what the host offers, of a pool that no setting sizes: all its processes, or the bytes that are still free.
    pub fn set_offered(&self, pool: Pool, offered: u64) {
        self.ledger(pool).offered = offered;
    }

    /// Notes what each account holds on the other nodes.
    pub fn set_elsewhere(&self, pool: Pool, held: impl IntoIterator<Item = (Account, u64)>) {
        let mut book = Book::default();
        for (account, amount) in held {
            book.change(&account, 0, amount);
        }
        self.ledger(pool).elsewhere = book;
    }

    /// How much of a pool is held on this node, its reserve included.
    pub fn total(&self, pool: Pool) -> u64 {
        let ledger = self.ledger(pool);
        ledger.here.total() + ledger.reserve.total()
    }

    /// What a team holds of each pool on this node, its reserve included, and the most that it may now.
    pub fn use_by(&self, team: &TeamName) -> TeamUse {
        let account = Account { team: team.clone(), principal: String::new() };
        let of_pool = |&pool: &Pool| {
            let situation = self.situation(pool, &account);
            let held = situation.here.by_team + self.ledger(pool).reserve.held(&account).by_team;
            let (used, limit) = (held.div_ceil(pool.unit()), situation.team().most / pool.unit());
            (pool, PoolUse { used, limit })
        };
        Pool::ALL.iter().map(of_pool).collect()
    }
}
