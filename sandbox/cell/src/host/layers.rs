//! Makes, stacks and removes layers. It renames whole folders, and leaves whatever is in them to jobs.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use super::layout::plain_name;
use super::sandbox::{Sandbox, blocking};
use crate::backend::SandboxType;
use crate::error::{Error, Result};
use crate::limits::measure;
use crate::plan::CellPlan;
use crate::spec::CellSpec;
use crate::stack::{LAYERED, LAYERS_DIR, Stack, folders_of};
use crate::wire::{Reply, ZygoteOrder};

/// The link in a state folder whose target is the session's [`Stack`]. A link is written whole or not at all.
const STACK_NOTE: &str = "stack";
/// The name of the session, and of the layer, with which overlays are tried.
const PROBE: &str = "overlay-probe";

impl Sandbox {
    fn layer_path(&self, layer: &str) -> Result<PathBuf> {
        Ok(self.shared.layout.state_root.join(LAYERS_DIR).join(plain_name(layer)?))
    }

    /// Whether cells here can be given layers. That takes the `namespaces` backend, and a filesystem that an overlay
    /// can write to.
    pub async fn has_overlays(&self) -> bool {
        let probe = async || {
            if self.report().backend != SandboxType::Namespaces {
                return false;
            }
            let tried = self.try_overlay().await;
            let _ = (self.remove_state(PROBE).await, self.remove_layer(PROBE).await);
            tried.inspect_err(|error| tracing::warn!(%error, "no overlays here, so forks are copies")).is_ok()
        };
        *self.shared.has_overlays.get_or_init(probe).await
    }

    async fn try_overlay(&self) -> Result<()> {
        self.make_layer(PROBE).await?;
        let (workspace, user) = (self.layer_path(PROBE)?.join(LAYERED[0]), self.shared.layout.user);
        blocking(move || {
            make_owned(&workspace, user)?;
            // Without attributes an overlay still mounts, but cannot replace a folder.
            rustix::fs::setxattr(&workspace, "user.tollgate", b"", rustix::fs::XattrFlags::empty())
                .map_err(|error| Error::Setup(format!("the filesystem keeps no extended attributes: {error}")))
        })
        .await?;
        self.set_stack(PROBE, &Stack { layers: vec![PROBE.into()], ..Stack::default() }).await?;
        self.open_cell(CellSpec::new(PROBE)).await?.close().await;
        Ok(())
    }

    /// Makes a session's state folder, unless a cell has.
    pub async fn make_state(&self, session: &str) -> Result<()> {
        Ok(tokio::fs::DirBuilder::new().recursive(true).mode(0o711).create(self.shared.layout.state(session)?).await?)
    }

    pub async fn stack(&self, session: &str) -> Result<Stack> {
        let state = self.shared.layout.state(session)?;
        blocking(move || read_stack(&state)).await
    }

    /// Puts other layers beneath a session's folders, from its next cell on.
    pub async fn set_stack(&self, session: &str, stack: &Stack) -> Result<()> {
        let (state, text) = (self.shared.layout.state(session)?, stack.to_text());
        blocking(move || Ok(write_stack(&state, &text)?)).await
    }

    /// Turns a session's own folders into the new layer that `stack` begins with. No cell may be using them.
    ///
    /// Wherever this is cut short the session has the same files, since each folder is either its own or the layer's.
    pub async fn freeze(&self, session: &str, stack: &Stack) -> Result<()> {
        let top = stack.layers.first().ok_or_else(|| Error::Refused("a freeze needs a new layer".into()))?;
        let (state, layer, text) = (self.shared.layout.state(session)?, self.layer_path(top)?, stack.to_text());
        let user = self.shared.layout.user;
        blocking(move || {
            make_layer(&layer, user)?;
            write_stack(&state, &text)?;
            Ok(LAYERED.iter().try_for_each(|part| move_folder(&state.join(part), &layer.join(part)))?)
        })
        .await
    }

    /// Moves all that a job has put in `layer` into a session's state folder, in place of folders that are empty.
    pub async fn install(&self, layer: &str, session: &str) -> Result<()> {
        let (state, layer) = (self.shared.layout.state(session)?, self.layer_path(layer)?);
        blocking(move || {
            DirBuilder::new().recursive(true).mode(0o711).create(&state)?;
            for part in fs::read_dir(&layer)?.collect::<io::Result<Vec<_>>>()? {
                move_folder(&part.path(), &state.join(part.file_name()))?;
            }
            Ok(fs::remove_dir(layer)?)
        })
        .await
    }

    /// Moves a layer's folders into a session's state folder, and the session's own into `old`, a new layer. No cell may
    /// be using them. If this is cut short, it can be repeated with another `old`.
    pub async fn replace_folders(&self, session: &str, layer: &str, old: &str) -> Result<()> {
        self.make_layer(old).await?;
        let (state, layer, old) = (self.shared.layout.state(session)?, self.layer_path(layer)?, self.layer_path(old)?);
        blocking(move || {
            for part in LAYERED.into_iter().filter(|part| layer.join(part).exists()) {
                move_folder(&state.join(part), &old.join(part))?;
                move_folder(&layer.join(part), &state.join(part))?;
            }
            Ok(())
        })
        .await
    }

    /// Makes an empty folder among the layers, for a job to fill.
    pub async fn make_layer(&self, layer: &str) -> Result<()> {
        let (layer, user) = (self.layer_path(layer)?, self.shared.layout.user);
        blocking(move || Ok(make_layer(&layer, user)?)).await
    }

    pub async fn rename_layer(&self, from: &str, to: &str) -> Result<()> {
        Ok(tokio::fs::rename(self.layer_path(from)?, self.layer_path(to)?).await?)
    }

    /// Those of `layers` that are not on this node.
    pub async fn missing_layers(&self, layers: &[String]) -> Result<Vec<String>> {
        let paths = layers.iter().map(|layer| Ok((layer.clone(), self.layer_path(layer)?)));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        blocking(move || Ok(paths.into_iter().filter(|(_, path)| !path.exists()).map(|(layer, _)| layer).collect()))
            .await
    }

    /// The names of all that is among this node's layers.
    pub async fn layers(&self) -> Result<Vec<String>> {
        let folder = self.shared.layout.state_root.join(LAYERS_DIR);
        let names = move || {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
        };
        blocking(names).await
    }

    /// The bytes that a layer takes on the disk.
    pub async fn layer_bytes(&self, layer: &str) -> Result<u64> {
        let layer = self.layer_path(layer)?;
        blocking(move || Ok(measure(&[layer]).total)).await
    }

    /// Removes a layer, if it is there. No cell may be using it.
    pub async fn remove_layer(&self, layer: &str) -> Result<()> {
        let path = self.layer_path(layer)?;
        if !tokio::fs::try_exists(&path).await? {
            return Ok(());
        }
        let (state, user) = (self.shared.layout.state_root.join(LAYERS_DIR), self.shared.layout.user);
        let order = ZygoteOrder::Empty { state, folders: vec![layer.into()], user };
        self.shared.zygote.channel()?.ask::<Reply<()>>(&order, Vec::new()).await?.1?;
        Ok(tokio::fs::remove_dir(path).await?)
    }

    /// Has the [`Service`](crate::Service) answer `request` in a process that sees folders as they are on the disk, with
    /// no overlay. It starts in the folder of state folders, and can reach only `readable` and `writable` in that.
    pub async fn request_on_disk(
        &self,
        (readable, writable): (Vec<PathBuf>, Vec<PathBuf>),
        request: &[u8],
        fds: Vec<OwnedFd>,
    ) -> Result<Vec<u8>> {
        let (sessions, user) = (self.shared.layout.state_root.clone(), self.shared.layout.user);
        let order = ZygoteOrder::OnDisk { sessions, readable, writable, user };
        let (channel, started, _) = self.shared.zygote.channel()?.ask::<Reply<()>>(&order, Vec::new()).await?;
        started?;
        channel.send_bytes(request, &fds).await?;
        drop(fds);
        channel.receive_bytes().await
    }
}

/// Gives a plan its session's layers, and makes the folders that lie over them.
pub(super) fn prepare(cell: &mut CellPlan) -> Result<()> {
    cell.stack = read_stack(&cell.state)?;
    if cell.backend != SandboxType::Namespaces && !cell.stack.layers.is_empty() {
        return Err(Error::Refused(format!("a workspace with layers must be copied for the {} sandbox", cell.backend)));
    }
    let sessions = cell.state.with_file_name("");
    if let Some(missing) = cell.stack.all().find(|layer| !sessions.join(LAYERS_DIR).join(layer).exists()) {
        return Err(Error::Setup(format!("the workspace's layer {missing} is missing from the data directory")));
    }
    if cell.stack.all().next().is_some() {
        make_owned(&cell.state.join("work"), cell.user)?;
    }
    for part in LAYERED {
        // The top of an overlay has the mode and the time of its upper folder.
        let own = cell.state.join(part);
        if let Some(beneath) = folders_of(&sessions, &cell.stack.layers, part).first().filter(|_| !own.exists()) {
            let like = beneath.symlink_metadata()?;
            make_owned(&own, cell.user)?;
            File::open(&own)?.set_modified(like.modified()?)?;
            fs::set_permissions(&own, like.permissions())?;
        }
    }
    Ok(())
}

/// Forgets a session's layers, once its folders are empty.
pub(super) fn remove_stack(state: &Path) {
    for name in [STACK_NOTE.into(), Path::new(STACK_NOTE).with_extension("new")] {
        // One that stays keeps the state folder from being removed, and that is reported.
        let _ = fs::remove_file(state.join::<PathBuf>(name));
    }
}

fn read_stack(state: &Path) -> Result<Stack> {
    let note = state.join(STACK_NOTE);
    match fs::read_link(&note) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Stack::default()),
        read => {
            read?.to_str().and_then(Stack::parse).ok_or_else(|| Error::Setup(format!("{} is damaged", note.display())))
        }
    }
}

fn write_stack(state: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o711).create(state)?;
    let (note, staged) = (state.join(STACK_NOTE), state.join(STACK_NOTE).with_extension("new"));
    let _ = fs::remove_file(&staged);
    symlink(text, &staged)?;
    fs::rename(staged, note)
}

fn make_layer(layer: &Path, user: Option<u32>) -> io::Result<()> {
    let all = layer.with_file_name("");
    DirBuilder::new().recursive(true).create(&all)?;
    fs::set_permissions(all, Permissions::from_mode(0o711))?;
    make_owned(layer, user)
}

/// Makes a folder for the cells' user, unless it is there.
fn make_owned(folder: &Path, user: Option<u32>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    chown(folder, user, user)
}

/// Renames a folder, if it is there. That takes the right to write it, which a command may have given up.
fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    let mode = match from.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found?.permissions().mode(),
    };
    if mode & 0o200 != 0 {
        return fs::rename(from, to);
    }
    fs::set_permissions(from, Permissions::from_mode(mode | 0o200))?;
    fs::rename(from, to)?;
    fs::set_permissions(to, Permissions::from_mode(mode))
}
