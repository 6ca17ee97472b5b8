//! `/v1/ws`: all that is pending, then each approval as it is asked, changed or ended.

use std::{collections::HashSet, time::Duration};

use axum::{http::request::Parts, response::Response};
use serde::Serialize;
use tollgate_model::{Approval, ApprovalId, ApprovalStatus, Principal, Result, to_json};
use tollgate_store::{Page, approvals::ApprovalFilter, retry_while_unavailable};

use super::{
    App,
    fragments::{self, Socket},
    streams::StreamPermit,
};

const PING_EVERY: Duration = Duration::from_secs(30);

#[derive(Serialize)]
#[serde(tag = "type")]
enum Frame<'a> {
    #[serde(rename = "approval.requested")]
    Requested { approval: &'a Approval },
    #[serde(rename = "approval.updated")]
    Updated { approval: &'a Approval },
    #[serde(rename = "approval.resolved")]
    Resolved { approval: &'a Approval },
}

/// Watch approvals over a WebSocket
///
/// The first frame is `{"type": "snapshot", "approvals": [...]}`, which may come again at any time and replaces what
/// came before. The others are `approval.requested`, `approval.updated` and `approval.resolved`, each with `approval`.
#[utoipa::path(get, path = "/v1/ws", operation_id = "watch_approvals",
    responses((status = 101, description = "JSON text frames")))]
pub(super) async fn open(app: App, caller: Principal, permit: StreamPermit, parts: Parts) -> Result<Response> {
    let memory = app.memory_of(&caller);
    fragments::accept(parts, memory, |socket| Watcher { app, caller, socket, shown: HashSet::new() }.serve(permit))
        .await
}

struct Watcher {
    app: App,
    caller: Principal,
    socket: Socket,
    /// The approvals that the reader knows to be pending.
    shown: HashSet<ApprovalId>,
}

impl Watcher {
    async fn serve(mut self, mut permit: StreamPermit) -> Option<()> {
        // Subscribed before the snapshot, so that nothing falls between the two.
        let mut feed = self.app.store.bus.approvals();
        self.snapshot().await?;
        let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_EVERY, PING_EVERY);
        loop {
            tokio::select! {
                approval = feed.next() => match approval {
                    Some(approval) if self.caller.sees(&approval.team, &approval.owner) => self.change(&approval).await?,
                    Some(_) => {}
                    None => {
                        feed = self.app.store.bus.approvals();
                        self.snapshot().await?;
                    }
                },
                received = self.socket.receive() => received?,
                _ = pings.tick() => self.socket.ping().await?,
                () = permit.ended() => return self.socket.close().await,
            }
        }
    }

    /// Sends all that is pending as one message, a page at a time.
    async fn snapshot(&mut self) -> Option<()> {
        let (scope, status) = (self.caller.scope(), Some(ApprovalStatus::Pending));
        let filter = ApprovalFilter { status, ..ApprovalFilter::default() };
        let (mut text, mut after) = (String::from(r#"{"type":"snapshot","approvals":["#), None);
        self.shown.clear();
        loop {
            let room = self.socket.memory.work_on_a_page().await;
            let page = Page { after, limit: i64::MAX };
            let found = retry_while_unavailable(|| self.app.store.approvals(&scope, &filter, page)).await.ok()?;
            for approval in found.rows {
                text.extend(after.replace(approval.id).map(|_| ','));
                text += &to_json(&approval);
                self.shown.insert(approval.id);
            }
            drop(room);
            if !found.is_cut {
                return self.socket.send_part(text + "]}", true).await;
            }
            self.socket.send_part(std::mem::take(&mut text), false).await?;
        }
    }

    async fn change(&mut self, approval: &Approval) -> Option<()> {
        let frame = match approval.status {
            ApprovalStatus::Pending if self.shown.insert(approval.id) => Frame::Requested { approval },
            ApprovalStatus::Pending => Frame::Updated { approval },
            _ => {
                self.shown.remove(&approval.id);
                Frame::Resolved { approval }
            }
        };
        self.socket.send_part(to_json(&frame), true).await
    }
}
