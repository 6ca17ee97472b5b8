//! The list of snapshots, and the forms that take, fork, restore and delete one.

use askama::Template;
use axum::extract::Path;
use tollgate_core::ops::SessionOps;
use tollgate_model::{Error, Permission, Result, Session, Snapshot, SnapshotId, SnapshotOrigin};

use super::{
    action::{self, Destroy},
    page::{Fields, Frame, Page, Posted, Viewer, parse, render},
    text,
};
use crate::api::App;

const LISTED: usize = 50;

#[derive(Template)]
#[template(path = "snapshots.html")]
struct SnapshotsPage {
    frame: Frame,
    /// The session whose own snapshots these are, if they are not all that the viewer sees.
    session: Option<Session>,
    snapshots: Vec<Snapshot>,
    query: Fields,
    /// The snapshot after which the next page begins.
    older: Option<SnapshotId>,
    /// The name that was typed, and the complaint about it.
    mistake: Option<(String, Error)>,
}

fn title(snapshot: &Snapshot) -> String {
    match (&snapshot.name, snapshot.origin) {
        (Some(name), _) => name.clone(),
        (None, SnapshotOrigin::Requested) => "No name".into(),
        (None, SnapshotOrigin::BeforeRestore) => "From before a restore".into(),
        (None, SnapshotOrigin::Recovered) => "Recovered from a worker that came back".into(),
    }
}

fn target(snapshot: &Snapshot) -> String {
    format!("the snapshot {}", snapshot.name.clone().unwrap_or_else(|| snapshot.id.to_string()))
}

impl SnapshotsPage {
    fn may_submit(&self, team: &tollgate_model::TeamName) -> bool {
        self.frame.viewer.principal.may_in(team, Permission::Submit)
    }

    fn restore(&self, snapshot: &Snapshot) -> Option<Destroy> {
        let session = self.session.as_ref()?;
        let action = format!("/sessions/{}/restore/{}", session.id, snapshot.id);
        let consequence =
            "The session's calls and processes end, and its files become this snapshot's. You can undo that.";
        let may = self.frame.viewer.principal.may_in(&session.team, Permission::Intervene);
        may.then(|| Destroy::new(action, self.frame.csrf(), "Restore", target(snapshot), consequence))
    }

    fn delete(&self, snapshot: &Snapshot) -> Option<Destroy> {
        let (action, consequence) =
            (format!("/snapshots/{}/delete", snapshot.id), "Sessions that began with it keep their files.");
        let may = snapshot.is_managed_by(&self.frame.viewer.principal) && self.may_submit(&snapshot.team);
        may.then(|| Destroy::new(action, self.frame.csrf(), "Delete", target(snapshot), consequence))
    }
}

async fn page(
    app: &App,
    viewer: Viewer,
    session: Option<Session>,
    query: Fields,
    mistake: Option<(String, Error)>,
) -> Page {
    let (scope, page) =
        (viewer.scope(&query)?, tollgate_store::Page { after: query.parsed("after")?, limit: LISTED as i64 + 1 });
    let mut snapshots =
        app.store.snapshots((&viewer.principal, &scope), session.as_ref().map(Session::root), page).await?;
    let older = snapshots.get(LISTED).map(|_| snapshots[LISTED - 1].id);
    snapshots.truncate(LISTED);
    render(SnapshotsPage {
        frame: Frame::new(app, viewer, "sessions").await?,
        session,
        snapshots,
        query,
        older,
        mistake,
    })
}

pub async fn list(app: App, viewer: Viewer, query: Fields) -> Page {
    page(&app, viewer, None, query, None).await
}

pub async fn of_session(app: App, viewer: Viewer, Path(session): Path<String>, query: Fields) -> Page {
    let session = app.store.session_seen_by(super::sessions::id(&session)?, &viewer.principal).await?;
    page(&app, viewer, Some(session), query, None).await
}

pub async fn take(app: App, session: SessionOps, Posted(viewer, form): Posted) -> Page {
    match session.take_snapshot(form.get("name").map(str::to_owned)).await {
        Ok(snapshot) => action::done(
            &app,
            &viewer,
            &format!("/sessions/{}/snapshots", session.id),
            format!("Took {}.", target(&snapshot)),
        ),
        Err(error) => {
            let (record, mistake) = (
                app.store.session_seen_by(session.id, &viewer.principal).await?,
                (form.text("name").to_owned(), error.clone()),
            );
            action::refusing(error, page(&app, viewer, Some(record), Fields::default(), Some(mistake))).await
        }
    }
}

pub async fn restore(
    app: App,
    session: SessionOps,
    Path((_, snapshot)): Path<(String, String)>,
    Posted(viewer, form): Posted,
) -> Page {
    session.restore(id(&snapshot)?.to_string()).await?;
    action::destroyed(&app, &viewer, &format!("/sessions/{}", session.id), "Restored", &form)
}

pub async fn fork(app: App, Path(snapshot): Path<String>, Posted(viewer, _): Posted) -> Page {
    let session = viewer.ops(&app).fork(id(&snapshot)?).await?;
    action::done(&app, &viewer, &format!("/sessions/{session}"), "Started this session from the snapshot.".into())
}

pub async fn delete(app: App, Path(snapshot): Path<String>, Posted(viewer, form): Posted) -> Page {
    viewer.ops(&app).delete_snapshot(id(&snapshot)?).await?;
    action::destroyed(&app, &viewer, "/snapshots", "Deleted", &form)
}

fn id(text: &str) -> Result<SnapshotId> {
    parse("the snapshot's id", text)
}
