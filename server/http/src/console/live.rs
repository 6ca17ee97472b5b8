//! Keeps an open console current. Each socket reads the feed by itself, so a stalled one holds up no other.

use std::{sync::Arc, time::Duration};

use axum::extract::{
    WebSocketUpgrade,
    ws::{Message, WebSocket},
};
use futures_util::future::OptionFuture;
use serde::Serialize;
use tollgate_core::quota::Memory;
use tollgate_model::{Approval, ApprovalId, ApprovalStatus, Permission, Principal, Result, Scope, SessionId, to_json};
use tollgate_store::{bus::ApprovalFeed, inbox::InboxFilter};

use super::{
    follow::Follower,
    headline,
    inbox::{self, FILTERS, LISTED, Row},
    page::{Fields, Page, html, teams_to_tell_apart},
    text,
};
use crate::api::{App, streams::StreamPermit};

/// The time between heartbeats. A page that misses a few knows that its connection is dead.
const HEARTBEAT: Duration = Duration::from_secs(10);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Update {
    Snapshot {
        /// Every pending approval, whatever the filter.
        pending: Vec<ApprovalId>,
        rows: Vec<String>,
        truncated: bool,
    },
    Approval {
        id: ApprovalId,
        session_id: SessionId,
        pending: bool,
        /// For a notification.
        title: String,
        body: String,
        /// Given to an inbox whose filter admits it.
        row: Option<String>,
    },
    /// The session that the page shows has new events.
    Session,
    Heartbeat,
}

struct Console {
    app: App,
    memory: Memory,
    query: Fields,
    /// All that the viewer may see, and the part of it that the inbox lists.
    scope: Scope,
    listed_scope: Scope,
    names_team: bool,
    /// The inbox's filter, or `None` on pages that only count.
    filter: Option<InboxFilter>,
    session: Option<SessionId>,
}

pub async fn connect(
    app: App,
    caller: Principal,
    query: Fields,
    permit: StreamPermit,
    upgrade: WebSocketUpgrade,
) -> Page {
    let scope = caller.scope_for(Permission::SeeAll)?;
    let filter = query.get("inbox").map(|_| inbox::filter(&query)).transpose()?;
    let session = query.parsed("follow")?;
    if let Some(id) = session {
        app.store.check_in_scope(&scope, id).await?;
    }
    let listed_scope = scope.clone().only(query.parsed("team")?.as_ref())?;
    let names_team = !teams_to_tell_apart(&app, &caller, Permission::SeeAll).is_empty();
    let memory = app.memory_of(&caller);
    let console = Console { app, memory, query: query.only(FILTERS), scope, listed_scope, names_team, filter, session };
    Ok(upgrade.read_buffer_size(1024).max_message_size(1024).on_upgrade(|socket| async move {
        if let Err(error) = console.serve(socket, permit).await {
            tracing::debug!(%error, "a console's connection ended");
        }
    }))
}

impl Console {
    async fn serve(&self, mut socket: WebSocket, mut permit: StreamPermit) -> anyhow::Result<()> {
        let bus = &self.app.store.bus;
        let mut feed = bus.approvals();
        let mut heartbeat = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        let store = &self.app.store;
        let mut follower = self.session.map(|id| Follower::new(store, id));
        // One future for the socket's whole life, so that no update cuts its check of the sign-in short.
        let mut ended = std::pin::pin!(permit.ended());
        let mut update = self.snapshot().await?;
        loop {
            tokio::time::timeout(SEND_TIMEOUT, socket.send(Message::text(to_json(&update)))).await??;
            update = tokio::select! {
                changed = self.next_in_scope(&mut feed) => match changed {
                    Some(approval) => self.change(&approval)?,
                    None => {
                        // What is still queued is older than the snapshot.
                        feed = bus.approvals();
                        self.snapshot().await?
                    }
                },
                Some(grown) = OptionFuture::from(follower.as_mut().map(|it| it.next(store))) => grown.map(|()| Update::Session)?,
                _ = heartbeat.tick() => Update::Heartbeat,
                () = &mut ended => return Ok(()),
                message = socket.recv() => match message {
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => Update::Heartbeat,
                    _ => return Ok(()),
                },
            };
        }
    }

    /// The feed's next approval that the viewer may see, or `None` if some were missed. Cancel-safe.
    async fn next_in_scope(&self, feed: &mut ApprovalFeed) -> Option<Arc<Approval>> {
        loop {
            let approval = feed.next().await?;
            if self.scope.has(&approval.team) {
                return Some(approval);
            }
        }
    }

    fn row(&self, approval: &Approval) -> Result<String> {
        html(Row { approval, query: &self.query, selected: false, names_team: self.names_team })
    }

    async fn snapshot(&self) -> Result<Update> {
        let (mut rows, mut truncated) = (Vec::new(), false);
        if let Some(filter) = &self.filter {
            let _room = self.memory.work_on_a_page().await;
            let listed = self.app.store.inbox(&self.listed_scope, filter, LISTED).await?;
            rows = listed.rows.iter().map(|approval| self.row(approval)).collect::<Result<_>>()?;
            truncated = inbox::is_truncated(&listed);
        }
        Ok(Update::Snapshot { pending: self.app.store.pending_ids(&self.scope).await?, rows, truncated })
    }

    fn change(&self, approval: &Approval) -> Result<Update> {
        let session = text::session_name(&approval.session_name, &approval.session_id);
        let listed =
            self.listed_scope.has(&approval.team) && self.filter.as_ref().is_some_and(|filter| filter.admits(approval));
        Ok(Update::Approval {
            id: approval.id,
            session_id: approval.session_id,
            pending: approval.status == ApprovalStatus::Pending,
            title: text::plain(&format!("{} · {session}", headline::title(&approval.question))),
            body: text::plain(&headline::subject(&approval.question)),
            row: listed.then(|| self.row(approval)).transpose()?,
        })
    }
}
