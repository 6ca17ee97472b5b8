//! Carries an archive's objects between the object store and the job that writes or reads them.

use std::{io, os::fd::OwnedFd, path::PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate_model::{Error, Result};
use tollgate_sandbox::{Stream, pipe};
use tollgate_workspace::{Archive, Restore, Save, object_name};

use super::{Storage, layers::layer_folder};
use crate::worker::{Worker, jobs, progress::Reporter};

/// How many objects of one archive are on their way at a time.
const IN_FLIGHT: usize = 4;
const MOST_OBJECT_BYTES: usize = 256 << 20;

impl Worker {
    pub(super) fn storage(&self) -> Result<&Storage> {
        self.volumes.storage.as_ref().ok_or_else(|| Error::Unavailable("this worker has no [storage]".into()))
    }

    /// Runs a save, and puts its new objects in the folder of `owner`. `catalogs` are as [`Save`] takes them.
    /// Returns the archive, and the names of those objects.
    pub(super) async fn send_archive(
        &self,
        owner: &str,
        job: Save,
        catalogs: Vec<OwnedFd>,
    ) -> Result<(Archive, Vec<String>)> {
        let storage = self.storage()?;
        let (reader, writer) = pipe().map_err(Error::internal)?;
        let mut sent = Vec::new();
        let upload = stream::try_unfold(Stream::new(reader).map_err(Error::internal)?, next_object)
            .map_ok(|object| {
                let name = tokio::task::block_in_place(|| object_name(&object));
                sent.push(name.clone());
                async move { storage.put(owner, &name, object).await }
            })
            .try_buffer_unordered(IN_FLIGHT)
            .try_collect::<()>();
        let folders = (vec![job.folder.clone()], Vec::<PathBuf>::new());
        let fds = [writer].into_iter().chain(catalogs).collect();
        // A failed upload is dropped at once. That closes the pipe, which ends the job.
        let (uploaded, archive) = tokio::join!(upload, jobs::run_on_disk(&self.sandbox, folders, job, fds));
        match uploaded.and(archive) {
            Ok(archive) => Ok((archive, sent)),
            Err(error) => {
                let _ = storage.delete(owner, sent).await;
                Err(error)
            }
        }
    }

    /// Restores an archive into `target`, an empty layer. Returns its extra bytes.
    pub(super) async fn fetch_archive(
        &self,
        (owner, archive): (&str, Archive),
        target: &str,
        catalog: Option<OwnedFd>,
        reporter: &Reporter,
    ) -> Result<Vec<u8>> {
        let storage = self.storage()?;
        let (reader, writer) = pipe().map_err(Error::internal)?;
        let (mut writer, names) =
            (Stream::new(writer).map_err(Error::internal)?, Vec::from_iter(archive.objects().cloned()));
        let download = async move {
            let (total, mut done) = (names.len() as u64, 0);
            let mut objects =
                stream::iter(names).map(|name| async move { storage.get(owner, &name).await }).buffered(IN_FLIGHT);
            while let Some(object) = objects.try_next().await? {
                let length = u32::try_from(object.len()).map_err(Error::internal)?;
                // The job stops reading when it fails, and its result says why.
                if writer.write_u32_le(length).await.is_err() || writer.write_all(&object).await.is_err() {
                    break;
                }
                done += 1;
                reporter.report("Fetching files from storage", Some((done, total)));
            }
            Ok::<_, Error>(())
        };
        let job = Restore { archive, target: layer_folder(target) };
        let (folders, fds) = ((Vec::new(), vec![job.target.clone()]), [reader].into_iter().chain(catalog).collect());
        let (downloaded, extra) = tokio::join!(download, jobs::run_on_disk(&self.sandbox, folders, job, fds));
        downloaded.and(extra)
    }
}

async fn next_object(mut pipe: Stream) -> Result<Option<(Vec<u8>, Stream)>> {
    let length = match pipe.read_u32_le().await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        length => length.map_err(Error::internal)? as usize,
    };
    if length > MOST_OBJECT_BYTES {
        return Err(Error::TooLarge(format!("a save has an object of over {} MiB", MOST_OBJECT_BYTES >> 20)));
    }
    let mut object = vec![0; length];
    pipe.read_exact(&mut object).await.map_err(Error::internal)?;
    Ok(Some((object, pipe)))
}
