//! The list of workers, the forms that drain and retire one, and the one that lets a session go on without its own.

use askama::Template;
use axum::extract::Path;
use tollgate_model::{NodeId, NodeStatus, NodeSummary, Result};

use super::{
    action::{self, Destroy},
    page::{Fields, Frame, Page, Posted, Viewer, parse, render},
    sessions, text,
};
use crate::api::App;

#[derive(Template)]
#[template(path = "nodes.html")]
struct NodesPage {
    frame: Frame,
    nodes: Vec<NodeSummary>,
}

impl NodesPage {
    fn drain(&self, node: &NodeSummary) -> Destroy {
        let consequence = if node.storage {
            "It takes no new sessions, and its own move to other workers. Their processes end."
        } else {
            "It takes no new sessions. It has no [storage], so its own stay."
        };
        Destroy::new(format!("/nodes/{}/drain", node.id), self.frame.csrf(), "Drain", &node.url, consequence)
    }

    fn retire(&self, node: &NodeSummary) -> Destroy {
        let (sessions, snapshots) = (node.unsaved_sessions, node.unsaved_snapshots);
        let mut consequence = "Its data directory cannot be used again.".to_owned();
        if sessions + snapshots > 0 {
            let (sessions, snapshots) = (text::counted(sessions, "session"), text::counted(snapshots, "snapshot"));
            consequence += &format!(" The unsaved changes of {sessions} are given up, and so are {snapshots}.");
        }
        // Force reaches only as far as the loss that this page showed.
        let action = format!("/nodes/{}/retire?lost={}", node.id, sessions + snapshots);
        Destroy::new(action, self.frame.csrf(), "Retire", &node.url, consequence)
    }
}

fn id(text: &str) -> Result<NodeId> {
    parse("the node's id", text)
}

pub async fn list(app: App, viewer: Viewer) -> Page {
    let nodes = viewer.ops(&app).nodes().await?;
    render(NodesPage { frame: Frame::new(&app, viewer, "sessions").await?, nodes })
}

pub async fn drain(app: App, Path(node): Path<String>, Posted(viewer, form): Posted) -> Page {
    viewer.ops(&app).drain_node(id(&node)?, true).await?;
    action::destroyed(&app, &viewer, "/nodes", "Draining", &form)
}

pub async fn undrain(app: App, Path(node): Path<String>, Posted(viewer, _): Posted) -> Page {
    let node = viewer.ops(&app).drain_node(id(&node)?, false).await?;
    action::done(&app, &viewer, "/nodes", format!("{} takes sessions again.", node.url))
}

pub async fn retire(app: App, Path(node): Path<String>, query: Fields, Posted(viewer, form): Posted) -> Page {
    let (ops, id, shown) = (viewer.ops(&app), id(&node)?, query.parsed("lost")?.unwrap_or(0));
    let is_as_shown = |node: &NodeSummary| node.id == id && node.unsaved_sessions + node.unsaved_snapshots <= shown;
    ops.retire_node(id, ops.nodes().await?.iter().any(is_as_shown)).await?;
    action::destroyed(&app, &viewer, "/nodes", "Retired", &form)
}

pub async fn recover(app: App, Path(session): Path<String>, Posted(viewer, _): Posted) -> Page {
    let (session, loss) = viewer.ops(&app).recover_session(sessions::id(&session)?).await?;
    let said =
        format!("It goes on from its last save, without the changes of {}.", text::counted(loss.total_calls, "call"));
    action::done(&app, &viewer, &format!("/sessions/{}", session.id), said)
}
