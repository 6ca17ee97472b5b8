//! Has a pushed pack read in a cell of its own, which runs no program of the session's.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Seek},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use tokio::sync::SemaphorePermit;
use tollgate_gate::{IncomingPush, RemoteHistory as Remote};
use tollgate_model::{
    Error, Result,
    outgoing::{PushDiffs, PushQuestion},
    to_json,
};
use tollgate_push::{Contents, READER_FLAG, RemoteHistory, Reply, Request};
use tollgate_sandbox::{Access, CellSpec, Command, FileSystemPolicy, Io, Outcome, View, ViewKind, ViewSpec};
use tollgate_workspace::DropLayer;
use uuid::Uuid;

use crate::worker::{LiveSession, Workspace, jobs, memory_file};

const TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_REPLY: u64 = 32 << 20;
/// How much of the diff is in the question itself.
const INLINE_DIFF_BYTES: usize = 128 << 10;

/// The cell in which one push is read.
pub struct Reader<'a> {
    view: Arc<View>,
    layer: Layer,
    _place: SemaphorePermit<'a>,
}

impl<'a> Reader<'a> {
    pub async fn open(session: &'a Arc<LiveSession>) -> Result<Self> {
        let place = session.workspace.rehearsal_permits.acquire().await.map_err(Error::internal)?;
        let policy = session.policy().await?;
        let layer = Layer { session: session.clone(), id: Uuid::now_v7().simple().to_string() };
        let view = layer.open(&policy.file_system).await?;
        view.prepare().await?;
        Ok(Self { view, layer, _place: place })
    }

    /// What a push holds. `spool` is a folder for its diffs.
    pub async fn read(
        self,
        push: &IncomingPush<'_>,
        remote: &dyn Remote,
        spool: &Path,
    ) -> Result<(PushQuestion, PushDiffs)> {
        let (view, layer) = (&self.view, &self.layer);
        let (workspace, policy) = (&layer.session.workspace, layer.session.policy().await?);
        let (paths, limits) = (&workspace.paths, &policy.config.network);
        let granted = policy.grants.rights.entries().map(|(path, _)| path.to_owned());
        let mut request = Request {
            folder: paths.store.join("layers").join(&layer.id).join("push"),
            roots: [&paths.workspace, &paths.home, &paths.tmp].into_iter().cloned().chain(granted).collect(),
            updates: push.updates.to_vec(),
            has_pack: push.has_pack(),
            advertised: push.advertised.to_vec(),
            default_branch: push.default_branch.map(str::to_owned),
            history: RemoteHistory::NotAsked,
            most_commits: limits.max_push_commits,
            most_diff_bytes: limits.max_push_diff_mb << 20,
        };
        let mut history = Vec::new();
        loop {
            let (reply, diffs) = run(workspace, view, &request, push, &history, spool).await?;
            match reply {
                Reply::Read(contents) => return question(push, *contents, diffs).map_err(Error::internal),
                Reply::Unreadable(why) => return Err(Error::Invalid(why)),
                Reply::NeedsHistory { .. } if request.history != RemoteHistory::NotAsked => {
                    return Err(Error::internal("its reader asks for the remote's history twice"));
                }
                Reply::NeedsHistory { wants, haves } => {
                    history = remote.fetch(&wants, &haves).await.unwrap_or_default();
                    request.history =
                        if history.is_empty() { RemoteHistory::Unavailable } else { RemoteHistory::Given };
                }
            }
        }
    }
}

/// The reader's place in the session's store, which is deleted when this is dropped.
struct Layer {
    session: Arc<LiveSession>,
    id: String,
}

impl Layer {
    /// A view that can read what the session can, and sees the system as it was before the session wrote to it.
    async fn open(&self, file_system: &FileSystemPolicy) -> Result<Arc<View>> {
        let policy = file_system.entries().map(|(path, access)| (path, access.min(Access::Read))).collect();
        let spec = CellSpec { rehearsal: Some(self.id.clone()), ..self.session.workspace.spec() };
        match self.session.workspace.worker.sandbox.open_cell(spec).await {
            Ok(cell) => Ok(Arc::new(cell.view(ViewSpec { kind: ViewKind::Service, policy }))),
            // A second cell needs overlays. Without them, such a view is the next best: no command can reach into it.
            Err(_) => self.session.workspace.shared_view(ViewKind::Service, &policy, None).await,
        }
    }
}

impl Drop for Layer {
    fn drop(&mut self) {
        let session = self.session.clone();
        let job = DropLayer {
            store: session.workspace.paths.store.clone(),
            id: self.id.clone(),
            abandoned_after: Duration::MAX,
        };
        tokio::spawn(async move {
            let dropped = async { jobs::run(&*session.workspace.service_view().await?, job, Vec::new()).await };
            if let Err(error) = dropped.await {
                tracing::debug!(session = %session.id, %error, "a push's layer stays for now");
            }
        });
    }
}

/// Runs the reader once. Returns its reply, and the file that it wrote the diffs to.
async fn run(
    workspace: &Workspace,
    view: &View,
    request: &Request,
    push: &IncomingPush<'_>,
    history: &[u8],
    spool: &Path,
) -> Result<(Reply, File)> {
    let files = || {
        let (diffs, reply) = (nameless_file(spool)?, nameless_file(spool)?);
        Ok::<_, io::Error>(([push.pack()?, diffs.try_clone()?, reply.try_clone()?], diffs, reply))
    };
    let (standard, diffs, mut reply) = files().map_err(Error::internal)?;
    let further = [memory_file(to_json(request).as_bytes())?, memory_file(history)?];
    let command = Command {
        argv: vec!["tollgate".into(), READER_FLAG.into()],
        cwd: "/".into(),
        env: vec![("PATH".into(), workspace.worker.sandbox.search_path("/usr/bin"))],
        io: Io::Given,
        extra: standard.into_iter().chain(further).map(Into::into).collect(),
        tag: 0,
        look_for: None,
    };
    let mut reader = view.spawn(command).await?;
    let late = |_| Error::Conflict(format!("it cannot be read in {} s", TIMEOUT.as_secs()));
    match tokio::time::timeout(TIMEOUT, reader.wait()).await.map_err(late)??.outcome {
        Outcome::Exited(0) => {}
        Outcome::OutOfMemory => return Err(Error::TooLarge("reading it takes more than the session's memory".into())),
        other => return Err(Error::Conflict(format!("its reader failed: {other:?}"))),
    }
    let parse = move || {
        reply.rewind()?;
        Ok::<_, io::Error>(serde_json::from_reader(BufReader::new(reply.take(LONGEST_REPLY)))?)
    };
    Ok((tokio::task::spawn_blocking(parse).await.map_err(Error::internal)?.map_err(Error::internal)?, diffs))
}

fn nameless_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(Uuid::now_v7().to_string());
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

fn question(push: &IncomingPush<'_>, contents: Contents, file: File) -> io::Result<(PushQuestion, PushDiffs)> {
    let Contents { updates, commits, tags, files, flags, lfs_objects, pieces } = contents;
    // The diff of the whole push comes last.
    let length_of = |is_whole| pieces.iter().filter(|it| it.object.is_empty() == is_whole).map(|it| it.length).sum();
    let (start, length): (usize, usize) = (length_of(false), length_of(true));
    let mut diff = vec![0; length.min(INLINE_DIFF_BYTES)];
    file.read_exact_at(&mut diff, start as u64)?;
    let diff_complete = diff.len() == length;
    if !diff_complete {
        diff.truncate(diff.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    }
    let question = PushQuestion {
        repository: push.repository.to_owned(),
        updates,
        commits,
        tags,
        diff: String::from_utf8_lossy(&diff).into_owned(),
        diff_complete,
        changes: files.into(),
        flags,
        lfs_objects,
        options: push.options.to_vec(),
        ..PushQuestion::default()
    };
    Ok((question, PushDiffs { file, pieces }))
}
