//! Records in a session's log who uploaded or downloaded what.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::task::JoinHandle;
use tollgate_model::{
    NewEvent, Principal, SessionId,
    events::{FileDownloadStarted, FileDownloaded, FileUploaded, Transfer},
};
use tollgate_store::retry_while_unavailable;

use super::{Download, LiveSession, Worker};

/// How long a request waits for its event to be stored. That goes on afterwards.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

/// The most of a download that is sent before the log says anything of it.
const UNANNOUNCED_BYTES: u64 = 64 << 10;

/// One transfer that is under way.
pub struct TransferLog {
    worker: Arc<Worker>,
    session: SessionId,
    caller: Principal,
    /// `None` for an archive of the workspace.
    path: Option<String>,
    bytes: u64,
    digest: Sha256,
}

impl TransferLog {
    pub fn new(session: &LiveSession, caller: &Principal, path: Option<String>) -> Self {
        let (worker, caller) = (session.worker.clone(), caller.clone());
        Self { worker, session: session.id, caller, path, bytes: 0, digest: Sha256::new() }
    }

    pub(super) fn count(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len() as u64;
        self.digest.update(chunk);
    }

    fn transfer(&self) -> Transfer {
        Transfer {
            kind: if self.path.is_some() { "file" } else { "archive" },
            path: self.path.clone().unwrap_or_else(|| ".".into()),
            bytes: self.bytes,
            sha256: hex::encode(self.digest.clone().finalize()),
            by: self.caller.name.clone(),
            principal: self.caller.id.clone(),
        }
    }

    /// Stores the event in a task of its own, for which a worker that is asked to stop waits.
    fn record(&self, event: NewEvent) -> JoinHandle<()> {
        let (store, session, events) = (self.worker.store.clone(), self.session, [event]);
        self.worker.lease.spawn_logging(async move {
            if let Err(error) = retry_while_unavailable(|| store.append(session, &events)).await {
                tracing::error!(%session, %error, "cannot log a transfer");
            }
        })
    }

    pub(super) async fn record_upload(self) {
        let recorded = self.record(NewEvent::new(&FileUploaded { transfer: self.transfer() }));
        let _ = tokio::time::timeout(RECORD_TIMEOUT, recorded).await;
    }

    /// Counts a chunk of a download, and records its start if this chunk makes it a large one.
    async fn count_download(&mut self, chunk: &[u8]) {
        let was_small = self.bytes <= UNANNOUNCED_BYTES;
        self.count(chunk);
        if was_small && self.bytes > UNANNOUNCED_BYTES {
            let Transfer { kind, path, by, principal, .. } = self.transfer();
            let _ = self.record(NewEvent::new(&FileDownloadStarted { kind, path, by, principal })).await;
        }
    }

    fn record_download(&self, complete: bool) -> JoinHandle<()> {
        self.record(NewEvent::new(&FileDownloaded { transfer: self.transfer(), complete }))
    }

    /// Passes a download on, and records it before its end, or when it breaks off.
    pub fn follow(self, download: Download) -> Download {
        let next = async |(mut download, mut unrecorded): (Download, Unrecorded)| {
            let Some(chunk) = download.next().await else {
                let _ = tokio::time::timeout(RECORD_TIMEOUT, unrecorded.0.take()?.record_download(true)).await;
                return None;
            };
            match (&chunk, &mut unrecorded.0) {
                (Ok(bytes), Some(log)) => log.count_download(bytes).await,
                _ => unrecorded = Unrecorded(None),
            }
            Some((chunk, (download, unrecorded)))
        };
        stream::unfold((download, Unrecorded(Some(self))), next).boxed()
    }
}

/// A download that is recorded as incomplete if this is dropped.
struct Unrecorded(Option<TransferLog>);

impl Drop for Unrecorded {
    fn drop(&mut self) {
        if let Some(log) = &self.0 {
            log.record_download(false);
        }
    }
}
