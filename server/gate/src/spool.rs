//! A request's body, kept on the disk while it is reviewed.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use flate2::write::MultiGzDecoder;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use ring::digest::{Context, SHA256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio_util::io::ReaderStream;

use super::{Refusal, WriteReviewer, relay::Stop, upstream::Outgoing};

const BUFFER: usize = 256 << 10;
/// How much is inflated at once. It can grow a thousandfold.
const GZIP_STEP: usize = 2 << 10;
/// After how many bytes the disk is checked again.
const DISK_STEP: u64 = 8 << 20;

/// The file is deleted when this is dropped.
pub struct Spool {
    path: PathBuf,
    length: u64,
    /// The length of all of its workspace's.
    total: Arc<AtomicU64>,
}

/// What is done to a body on its way to the disk.
pub enum Treatment<'a> {
    Keep,
    Inflate,
    Hash(&'a mut Context),
}

pub fn hasher() -> Context {
    Context::new(&SHA256)
}

pub fn hex(hash: Context) -> String {
    hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn disk_failed(error: io::Error) -> Stop {
    Refusal::denied(format!("the worker cannot keep it on its disk: {error}")).into()
}

/// As much of the start of a gzipped text as `most` allows, however soon the text breaks off.
pub fn inflated_start(gzipped: &[u8], most: u64) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = flate2::read::GzDecoder::new(gzipped).take(most).read_to_end(&mut start);
    start
}

impl Spool {
    pub fn new(reviewer: &dyn WriteReviewer) -> Result<Self, Stop> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let folder = reviewer.spool_folder().map_err(Refusal::denied)?;
        reviewer.holdings().drop_old_objects();
        let path = folder.join(format!("body-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        Ok(Self { path, length: 0, total: reviewer.holdings().bytes.clone() })
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    /// Takes in a whole body. After a refusal, it has the body's start.
    pub async fn fill(
        &mut self,
        body: &mut Incoming,
        mut treatment: Treatment<'_>,
        reviewer: &dyn WriteReviewer,
        most_mb: u64,
    ) -> Result<(), Stop> {
        let file = tokio::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.path).await;
        let mut file = BufWriter::with_capacity(BUFFER, file.map_err(disk_failed)?);
        let not_gzip = |error| Refusal::denied(format!("its body is not valid gzip: {error}"));
        let filled = async {
            let mut inflater = MultiGzDecoder::new(Vec::new());
            while let Some(frame) = body.frame().await {
                let Ok(data) = frame.map_err(|_| Stop::SourceFailed)?.into_data() else { continue };
                if let Treatment::Hash(hash) = &mut treatment {
                    hash.update(&data);
                }
                if !matches!(treatment, Treatment::Inflate) {
                    self.append(&mut file, &data, reviewer, most_mb).await?;
                    continue;
                }
                for step in data.chunks(GZIP_STEP) {
                    inflater.write_all(step).map_err(not_gzip)?;
                    self.append(&mut file, &std::mem::take(inflater.get_mut()), reviewer, most_mb).await?;
                }
            }
            if matches!(treatment, Treatment::Inflate) {
                self.append(&mut file, &inflater.finish().map_err(not_gzip)?, reviewer, most_mb).await?;
            }
            Ok::<_, Stop>(())
        };
        let filled = filled.await;
        filled.and(file.flush().await.map_err(disk_failed))
    }

    async fn append(
        &mut self,
        file: &mut BufWriter<tokio::fs::File>,
        bytes: &[u8],
        reviewer: &dyn WriteReviewer,
        most_mb: u64,
    ) -> Result<(), Stop> {
        let (before, added) = (self.length, bytes.len() as u64);
        self.length += added;
        if self.total.fetch_add(added, Ordering::Relaxed) + added > most_mb << 20 {
            let why =
                format!("more than {most_mb} MiB would wait at the gate (network.max_push_mb); send less at once");
            return Err(Refusal::denied(why).into());
        }
        if before / DISK_STEP != self.length / DISK_STEP {
            reviewer.spool_folder().map_err(Refusal::denied)?;
        }
        file.write_all(bytes).await.map_err(disk_failed)
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    pub async fn start(&self, most: u64) -> Result<Vec<u8>, Stop> {
        let (file, mut start) = (tokio::fs::File::open(&self.path).await.map_err(disk_failed)?, Vec::new());
        file.take(most).read_to_end(&mut start).await.map_err(disk_failed)?;
        Ok(start)
    }

    /// A body to send on. It goes on working after the spool is dropped.
    pub fn body(&self) -> Result<Outgoing, Stop> {
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(self.open().map_err(disk_failed)?), BUFFER);
        Ok(StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.total.fetch_sub(self.length, Ordering::Relaxed);
        // The folder is emptied when the worker starts.
        let _ = std::fs::remove_file(&self.path);
    }
}
