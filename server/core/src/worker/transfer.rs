//! Moves files and archives between a request and the workspace. The cell opens the paths; the server sees only pipes.

use std::{io, os::fd::OwnedFd, path::Path, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use tollgate_files::{Job, Unpack, Unpacked, WriteFile, Written};
use tollgate_model::{Error, Principal, Result};
use tollgate_sandbox::{Stream, View, ViewKind, pipe};

use super::{LiveSession, TransferLog, jobs};

pub type Upload = BoxStream<'static, io::Result<Bytes>>;
pub type Download = BoxStream<'static, io::Result<Bytes>>;

const CHUNK: usize = 256 << 10;
/// How much is read past the end mark of an archive, so that the log has the digest of all of it.
const MOST_PADDING: usize = 1 << 20;

fn pipe_with(ours: fn((OwnedFd, OwnedFd)) -> (OwnedFd, OwnedFd)) -> Result<(Stream, OwnedFd)> {
    let (ours, theirs) = ours(pipe().map_err(Error::internal)?);
    Ok((Stream::new(ours).map_err(Error::internal)?, theirs))
}

impl LiveSession {
    /// Streams what `job` writes to its pipe. If it fails before its first byte, so does this; if later, the stream.
    pub async fn download<J: Job<Output: 'static> + 'static>(self: &Arc<Self>, job: J) -> Result<Download> {
        self.download_in(self.workspace.service_view().await?, job).await
    }

    /// Like [`Self::download`], with the sight of `view`.
    pub async fn download_in<J>(self: &Arc<Self>, view: Arc<View>, job: J) -> Result<Download>
    where
        J: Job<Output: 'static> + 'static,
    {
        let (reader, writer) = pipe_with(|ends| ends)?;
        let session = self.clone();
        let done = tokio::spawn(async move {
            let result = jobs::run(&view, job, vec![writer]).await;
            session.touch();
            result.map(drop)
        });
        let done = async move { done.await.map_err(Error::internal)? };
        let mut chunks = ReaderStream::with_capacity(reader, CHUNK);
        let Some(first) = chunks.next().await else {
            return done.await.map(|()| futures_util::stream::empty().boxed());
        };
        let failure = futures_util::stream::once(done).filter_map(async |end| Some(Err(io::Error::other(end.err()?))));
        Ok(futures_util::stream::iter([first]).chain(chunks).chain(failure).boxed())
    }

    pub async fn write_file(&self, path: String, body: Upload, by: &Principal) -> Result<Written> {
        let (paths, log) = (&self.workspace.paths, TransferLog::new(self, by, Some(path.clone())));
        let may_protect =
            Path::new(&path).iter().any(|part| [".git", ".codex", ".agents"].iter().any(|it| part == *it));
        let job = WriteFile {
            workspace: paths.workspace.clone(),
            journal: paths.journal(ViewKind::Service),
            path,
            max_bytes: self.most_uploaded(),
        };
        self.upload(job, body, may_protect, log).await
    }

    pub async fn unpack(&self, body: Upload, by: &Principal) -> Result<Unpacked> {
        let (paths, limits) = (&self.workspace.paths, &self.worker.config.get().limits);
        let job = Unpack {
            workspace: paths.workspace.clone(),
            journal: paths.journal(ViewKind::Service),
            max_bytes: self.most_uploaded(),
            max_entries: limits.upload_entries,
        };
        self.upload(job, body, true, TransferLog::new(self, by, None)).await
    }

    fn most_uploaded(&self) -> u64 {
        self.worker.config.get().limits.upload_bytes.min(self.settings().limits.disk_mb << 20)
    }

    async fn upload<J: Job>(
        &self,
        job: J,
        mut body: Upload,
        may_protect: bool,
        mut log: TransferLog,
    ) -> Result<J::Output> {
        self.worker.check_disk()?;
        let charge = &self.workspace.charge;
        let mut room = self.worker.disk_room(charge, 1).await?;
        let view = self.workspace.service_view().await?;
        let _writing = view.begin_writing().await?;
        let before = if may_protect { Some(self.workspace.inspect().await?.paths) } else { None };
        let (mut data, their_data) = pipe_with(|(read, write)| (write, read))?;
        let (mut whole, their_whole) = pipe_with(|(read, write)| (write, read))?;
        let counted = &mut log;
        let ended = self.workspace.tracker.uploads_ended.lock().clone();
        let overtaken = || Error::Conflict("a forced undo or a restore ended this upload; nothing was written".into());
        let feed = async move {
            let (mut sent, mut unread) = (0, 0);
            while let Some(chunk) = ended.run_until_cancelled(body.next()).await.ok_or_else(overtaken)? {
                let chunk = chunk.map_err(|error| Error::Invalid(format!("the body was cut short: {error}")))?;
                self.worker.check_disk()?;
                counted.count(&chunk);
                sent += chunk.len() as u64;
                if sent > room {
                    room = self.worker.disk_room(charge, sent).await?;
                }
                // The job stops reading when it fails, or at an archive's end mark; its result says which.
                if data.write_all(&chunk).await.is_err() {
                    unread += chunk.len();
                }
                if unread > MOST_PADDING {
                    break;
                }
            }
            drop(data);
            charge.grow(sent);
            let _ = whole.write_all(&[1]).await;
            Ok::<_, Error>(())
        };
        let mut job = pin!(jobs::run(&view, job, vec![their_data, their_whole]));
        let output = tokio::select! {
            fed = feed => {
                let output = job.await;
                fed.and(output)?
            }
            output = &mut job => output?,
        };
        log.record_upload().await;
        if let Some(before) = before {
            self.protect_arrivals(&before).await?;
        }
        self.touch();
        Ok(output)
    }
}
