//! The cells of stdio MCP servers. Each has its own workspace, `HOME` and `/tmp`, which the agent cannot reach.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tollgate_model::{Result, SessionId, config::extensions::McpServerConfig};
use tollgate_sandbox::{Cell, CellSpec, Child, Command, FILES_DIR, Io, Preset, View, ViewKind, ViewSpec};

use super::{LiveCall, Origin, Worker, Workspace, network, setup::in_both};

/// A server's process, with all three pipes. Dropping this ends its cell and everything in it.
pub struct ServerProcess {
    pub child: Child,
    pub view: View,
    pub cell: Cell,
}

impl ServerProcess {
    /// A tag for a server's processes. It is far above the tags of calls, which count up from one.
    pub fn new_tag() -> u64 {
        static TAGS: AtomicU64 = AtomicU64::new(1 << 44);
        TAGS.fetch_add(1, Ordering::Relaxed)
    }
}

/// The name of a server's folder. It has a digest, since the server's own name may be any text.
fn state_name(session: SessionId, server: &str) -> String {
    format!("{session}.mcp-{}", hex::encode(&Sha256::digest(server)[..8]))
}

impl Workspace {
    pub async fn start_server(
        self: &Arc<Self>,
        name: &str,
        config: &McpServerConfig,
        tag: u64,
    ) -> Result<ServerProcess> {
        let (sandbox, own) = (&self.worker.sandbox, self.spec());
        let mut spec = CellSpec {
            network: own.network,
            files: own.files,
            limits: own.limits,
            shares: tollgate_sandbox::limits::Shares { disk: None, ..own.shares },
            ..CellSpec::new(state_name(self.id, name))
        };
        // The workspace may not have followed a reload yet.
        let shared = in_both(&own.readable_roots, &self.worker.config.get().sandbox.readable_roots);
        spec.readable_roots = [shared, config.readable_roots.clone()].concat();
        if let Some(folder) = &config.folder {
            spec.workspace = tollgate_sandbox::Workspace::Attached(folder.clone());
        }
        let policy = sandbox.policy(&spec, Preset::WorkspaceWrite);
        let is_missing = |path: &&Path| {
            path.is_absolute()
                && tokio::task::block_in_place(|| path.is_file())
                && !policy.entries().any(|(root, _)| root != "/tmp" && path.starts_with(root))
        };
        spec.readable_roots.extend(config.command.iter().map(Path::new).filter(is_missing).map(PathBuf::from));

        // Of the session's variables it gets only those that make it trust the gate.
        let mut env = sandbox.environment(&spec);
        env.extend(
            self.env()
                .iter()
                .filter(|(_, value)| value.contains(FILES_DIR))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        env.extend(config.env.clone());
        let command = Command {
            argv: config.command.clone(),
            cwd: sandbox.paths(&spec).workspace,
            env: env.into_iter().collect(),
            io: Io::Pipes { stdin: true },
            extra: Vec::new(),
            tag,
            look_for: None,
        };
        let view = ViewSpec { kind: ViewKind::Normal, policy: sandbox.policy(&spec, Preset::WorkspaceWrite) };
        let cell = sandbox.open_cell(spec).await?;
        network::serve(Arc::downgrade(self), &cell);
        let view = cell.view(view);
        Ok(ServerProcess { child: view.spawn(command).await?, view, cell })
    }

    /// The connections of the server with this tag count as those of its latest open call, or else as the session's.
    pub fn attribute(self: &Arc<Self>, tag: u64, call: &Arc<LiveCall>, server: &str) -> Attribution {
        let origin = Origin::of_tool_server(call, tag);
        *origin.command_line.lock() = format!("the MCP server {server}");
        let mut open = self.server_calls.lock();
        open.push(origin.clone());
        self.remember_origin(&origin);
        Attribution { workspace: self.clone(), origin }
    }
}

/// A guard that makes an MCP server's connections count as those of a call.
pub struct Attribution {
    workspace: Arc<Workspace>,
    pub origin: Arc<Origin>,
}

impl Drop for Attribution {
    fn drop(&mut self) {
        let mut open = self.workspace.server_calls.lock();
        open.retain(|origin| !Arc::ptr_eq(origin, &self.origin));
        match open.iter().rfind(|origin| origin.tag == self.origin.tag) {
            Some(latest) => self.workspace.remember_origin(latest),
            None => self.workspace.forget_origin(self.origin.tag, false),
        }
    }
}

impl Worker {
    pub(super) async fn remove_server_files(&self, session: SessionId) {
        for (name, _) in self.config.get().mcp_servers.iter().filter(|(_, config)| config.url.is_none()) {
            let state = state_name(session, name);
            if self.sandbox.remove_state(&state).await.is_ok() {
                continue;
            }
            // The server was told to end a moment ago, and may have written once more.
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = self.sandbox.remove_state(&state).await {
                tracing::warn!(%session, %error, "cannot remove the files of a deleted session's MCP server");
            }
        }
    }
}
