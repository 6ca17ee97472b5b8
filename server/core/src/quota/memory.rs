//! The budget for what requests, outputs and answers take of the server's own memory: `limits.buffer_mb`.
//!
//! | Bytes that | Take | And when there is no room |
//! |---|---|---|
//! | only wait, for a client or for a command's end | a [`Holding`], if it can be spared | wait on the disk, in a [`Buffer`](super::Buffer) |
//! | an unfinished call needs | a [`Holding`] | are refused |
//! | are being parsed, encoded or stored | [`Work`] | wait their turn |
//!
//! Nobody waits for a holding, and nobody who has work waits for more or for a client. Work that must wait for anything
//! else that is slow, such as a hook, [steps aside](Work::step_aside).

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tollgate_model::{Result, config::quota::Pool};

use super::{Account, Permit, Quotas};

/// Up to this size nothing is counted, since the limits on calls and connections bound it.
pub const SMALL_BYTES: usize = 32 << 10;
/// Up to this size work takes no turn.
const SMALL_WORK_BYTES: usize = 512 << 10;

/// One account's way into the budget.
#[derive(Clone)]
pub struct Memory {
    pub(super) quotas: Arc<Quotas>,
    account: Arc<Account>,
}

impl Memory {
    pub fn new(quotas: &Arc<Quotas>, account: Account) -> Self {
        Self { quotas: quotas.clone(), account: Arc::new(account) }
    }

    /// A holding of nothing yet.
    pub fn holding(&self) -> Holding {
        Holding { memory: self.clone(), permit: None }
    }

    /// Waits for room to work on something. What is larger than an account's part of the room takes all of that.
    pub async fn work(&self, bytes: usize) -> Work {
        if bytes <= SMALL_WORK_BYTES {
            return Work::default();
        }
        let room = &self.quotas.work_room;
        let kilobytes = u32::try_from(bytes >> 10).unwrap_or(u32::MAX).min(room.kilobytes_for_one);
        // Its own part comes first, so that an account cannot fill the queue that all share.
        let own = room.part_of(&self.account).acquire_many_owned(kilobytes).await;
        let shared = room.shared.clone().acquire_many_owned(kilobytes).await;
        room.note(kilobytes);
        Work { bytes, own: own.ok(), shared: shared.ok(), aside: None }
    }

    /// Waits for room to read a page of a list whose rows may be long.
    pub async fn work_on_a_page(&self) -> Work {
        self.work(2 * tollgate_store::PAGE_BYTES as usize).await
    }
}

/// Bytes that stay in memory, charged to an account's share of the pool until this is dropped.
pub struct Holding {
    pub(super) memory: Memory,
    permit: Option<Permit>,
}

impl Holding {
    /// How much more it takes to hold `bytes` in all.
    fn lacks(&self, bytes: usize) -> u64 {
        if bytes <= SMALL_BYTES {
            return 0;
        }
        (bytes as u64).saturating_sub(self.permit.as_ref().map_or(0, Permit::amount))
    }

    /// Grows to `bytes` if that leaves half of the account's share to what cannot do without it.
    pub fn grow_if_spare(&mut self, bytes: usize) -> bool {
        let more = self.lacks(bytes);
        if more == 0 {
            return true;
        }
        let situation = self.memory.quotas.situation(Pool::BufferMb, &self.memory.account);
        let is_spare = situation.here.by_token + 2 * more <= situation.room();
        if is_spare {
            self.grow_anyway(bytes);
        }
        is_spare
    }

    /// Grows to `bytes`, or says which setting is in the way. One holding counts as three eighths of the pool at most,
    /// so that the largest request fits a default share.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes.min(self.memory.quotas.config.get().limits.buffer_bytes() / 8 * 3);
        self.check_room(bytes)?;
        self.grow_anyway(bytes);
        Ok(())
    }

    /// Says which setting is in the way of growing to `bytes`, if one is.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let Memory { quotas, account } = &self.memory;
        match self.lacks(bytes) {
            0 => Ok(()),
            more => quotas.check(Pool::BufferMb, account, more),
        }
    }

    /// Grows to `bytes` that exist already, whether or not they fit.
    pub fn grow_anyway(&mut self, bytes: usize) {
        if self.lacks(bytes) > 0 {
            let Memory { quotas, account } = &self.memory;
            self.permit.get_or_insert_with(|| quotas.charge(Pool::BufferMb, account, 0)).resize(bytes as u64);
        }
    }

    pub(super) fn release(&mut self) {
        self.permit = None;
    }
}

/// Room to work in, which is given back when this is dropped.
#[derive(Default)]
#[must_use]
pub struct Work {
    bytes: usize,
    own: Option<OwnedSemaphorePermit>,
    shared: Option<OwnedSemaphorePermit>,
    /// What counts it in place of `shared`, once it has stepped aside.
    aside: Option<Permit>,
}

impl Work {
    /// Gives back what `bytes` do not need. Returns false, and changes nothing, if they need more.
    pub fn shrink_to(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes {
            return false;
        }
        self.bytes = bytes;
        for permit in self.own.iter_mut().chain(&mut self.shared) {
            drop(permit.split(permit.num_permits().saturating_sub(bytes >> 10)));
        }
        true
    }

    /// Leaves the room that all accounts share, if the account's share of the pool can count it instead. From then on it
    /// holds up only its own account.
    pub fn step_aside(&mut self, Memory { quotas, account }: &Memory) {
        let Some(shared) = &self.shared else { return };
        let bytes = (shared.num_permits() as u64) << 10;
        if bytes <= quotas.situation(Pool::BufferMb, account).room() {
            (self.aside, self.shared) = (Some(quotas.charge(Pool::BufferMb, account, bytes)), None);
        }
    }
}

/// The node's room for work, in kilobytes. It is half as large as the pool, and one account may use three quarters.
pub(super) struct WorkRoom {
    shared: Arc<Semaphore>,
    kilobytes_for_one: u32,
    /// The work that has begun since free memory last went back to the kernel.
    kilobytes_begun: Mutex<u32>,
    parts: Mutex<HashMap<Account, Weak<Semaphore>>>,
}

impl WorkRoom {
    pub fn new(pool_bytes: usize) -> Self {
        let kilobytes = u32::try_from((pool_bytes / 2) >> 10).unwrap_or(u32::MAX);
        let shared = Arc::new(Semaphore::new(kilobytes as usize));
        Self {
            shared,
            kilobytes_for_one: kilobytes / 4 * 3,
            kilobytes_begun: Mutex::default(),
            parts: Mutex::default(),
        }
    }

    /// Counts work that begins. The allocator keeps what earlier work has freed for the thread that did it, so
    /// work that moves among threads would take many times the room.
    fn note(&self, kilobytes: u32) {
        let mut begun = self.kilobytes_begun.lock();
        *begun = begun.saturating_add(kilobytes);
        if *begun >= self.kilobytes_for_one {
            *begun = 0;
            tokio::task::spawn_blocking(tollgate_sandbox::return_free_pages);
        }
    }

    fn part_of(&self, account: &Account) -> Arc<Semaphore> {
        let mut parts = self.parts.lock();
        if let Some(part) = parts.get(account).and_then(Weak::upgrade) {
            return part;
        }
        parts.retain(|_, part| part.upgrade().is_some());
        let part = Arc::new(Semaphore::new(self.kilobytes_for_one as usize));
        parts.insert(account.clone(), Arc::downgrade(&part));
        part
    }
}

/// The length of a value's JSON, which is not made.
pub fn json_bytes(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}
