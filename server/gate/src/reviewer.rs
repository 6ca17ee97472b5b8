//! What the gate needs to let a push, or a write that carries a secret, leave.

use std::{
    collections::{HashMap, VecDeque},
    fs::File,
    io::{self, Seek, SeekFrom},
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tollgate_model::outgoing::{RequestQuestion, Update};
use tollgate_policy::{hosts::HostApprovalKey, same_repository};

use super::{HostVerdict, spool::Spool};

/// How long an LFS object waits for its push.
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
const MOST_HELD: usize = 10_000;
const MOST_BEGUN: usize = 64;

/// Rules on what one connection sends. An error is the reason for a refusal. A future is dropped if the client gives up.
#[async_trait]
pub trait WriteReviewer: Send + Sync {
    /// Whether the workspace was cloned from this host.
    fn is_workspace_host(&self, key: &HostApprovalKey) -> bool;

    fn is_workspace_repository(&self, url: &str) -> bool;

    /// The verdict on a connection that the gate cannot read, if it is for a push that no rule allows.
    async fn review_unseen_push(&self, key: &HostApprovalKey) -> Option<HostVerdict>;

    /// Does what it can towards a review while the remote is still listing its refs.
    async fn prepare_for_push<'a>(&'a self) -> Box<dyn PushReview + 'a>;

    /// The verdict, if it does not depend on the body.
    async fn known_request_verdict(&self, request: &RequestQuestion) -> Option<Result<(), String>>;

    /// `digest` is that of the whole body.
    async fn review_request(&self, key: &HostApprovalKey, request: RequestQuestion, digest: &str)
    -> Result<(), String>;

    /// Called when an LFS object is kept back for a push that is yet to come.
    fn holds_lfs_objects(&self, key: &HostApprovalKey);

    /// The number of the call behind the connection.
    fn caller(&self) -> u64;

    fn holdings(&self) -> &Holdings;

    /// The folder for bodies that wait, unless its disk is too full.
    fn spool_folder(&self) -> Result<PathBuf, String>;
}

/// The review of one push, ready to begin.
#[async_trait]
pub trait PushReview: Send {
    /// Returns the hashes of the LFS objects that belong to the push.
    async fn review(
        self: Box<Self>,
        push: &IncomingPush<'_>,
        remote: &dyn RemoteHistory,
    ) -> Result<Vec<String>, String>;
}

/// Fetches commits from the repository that is pushed to.
#[async_trait]
pub trait RemoteHistory: Send + Sync {
    /// The remote's whole answer, if it gave one of a bearable size.
    async fn fetch(&self, wants: &[String], haves: &[String]) -> Option<Vec<u8>>;
}

/// A push as it was sent, and its remote as the gate has just seen it.
pub struct IncomingPush<'a> {
    pub key: &'a HostApprovalKey,
    pub repository: &'a str,
    pub updates: &'a [Update],
    pub options: &'a [String],
    /// The name and the id of each of the remote's refs.
    pub advertised: &'a [(String, String)],
    pub default_branch: Option<&'a str>,
    pub(super) body: &'a Spool,
    pub(super) pack_start: u64,
}

impl IncomingPush<'_> {
    pub fn has_pack(&self) -> bool {
        self.body.len() > self.pack_start
    }

    /// A file that cannot be written, positioned at the start of the pack.
    pub fn pack(&self) -> io::Result<File> {
        let mut file = self.body.open()?;
        file.seek(SeekFrom::Start(self.pack_start))?;
        Ok(file)
    }
}

/// What the gate keeps for one workspace from one connection to the next.
#[derive(Default)]
pub struct Holdings {
    /// How much of it is on the disk.
    pub(super) bytes: Arc<AtomicU64>,
    /// The calls that have begun a push, each with its repository.
    begun: Mutex<VecDeque<(u64, String)>>,
    /// LFS objects by the call that sent them and their hashes.
    objects: Mutex<HashMap<(u64, String), HeldObject>>,
}

/// An LFS object that waits for its push.
pub(super) struct HeldObject {
    /// The path of the repository whose LFS server it is for.
    pub repository_path: String,
    pub content: Spool,
    since: Instant,
}

impl Holdings {
    pub(super) fn begin_push(&self, caller: u64, repository: &str) {
        let mut begun = self.begun.lock();
        begun.truncate(MOST_BEGUN);
        begun.push_front((caller, repository.to_owned()));
    }

    pub(super) fn has_begun(&self, caller: u64, repository: &str) -> bool {
        self.begun.lock().iter().any(|(known, url)| *known == caller && same_repository(url, repository))
    }

    pub(super) fn hold(&self, caller: u64, oid: String, repository_path: String, content: Spool) -> Result<(), String> {
        let mut objects = self.objects.lock();
        if objects.len() >= MOST_HELD {
            return Err(format!("a push has at most {MOST_HELD} LFS objects"));
        }
        objects.insert((caller, oid), HeldObject { repository_path, content, since: Instant::now() });
        Ok(())
    }

    /// Ends a call's push, and gives the LFS objects that came for it, by their hashes.
    pub(super) fn end_push(&self, caller: u64, repository: &str, path: &str) -> HashMap<String, HeldObject> {
        self.begun.lock().retain(|(known, url)| *known != caller || !same_repository(url, repository));
        let is_for_it = |(known, _): &(u64, String), object: &mut HeldObject| {
            *known == caller && object.repository_path.trim_end_matches(".git") == path.trim_end_matches(".git")
        };
        self.objects.lock().extract_if(is_for_it).map(|((_, oid), object)| (oid, object)).collect()
    }

    pub(super) fn drop_old_objects(&self) {
        self.objects.lock().retain(|_, object| object.since.elapsed() < LONGEST_HOLD);
    }
}
