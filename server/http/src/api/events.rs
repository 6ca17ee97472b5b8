//! The event log as server-sent events. Each reader reads Postgres at its own pace, so a stalled one slows nobody.

use std::{convert::Infallible, time::Duration};

use axum::{
    http::HeaderMap,
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::watch;
use tollgate_model::{Error, Event, Permission, Principal, Result, Scope, SessionId, events::SessionDeleted, to_json};
use tollgate_store::{events::Position, retry_while_unavailable};
use utoipa::IntoParams;

use super::{
    App,
    extract::{Query, Seen},
    streams::StreamPermit,
    teams::InTeam,
};

const BATCH: i64 = 128;

/// How often the log is read without a hint, since other nodes send none.
const POLL: Duration = Duration::from_millis(250);

/// How long events may gather after a hint, so that a busy node does not read after each one.
const GATHER: Duration = Duration::from_millis(5);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Resume {
    /// The id of the last event seen, for a client that cannot send `Last-Event-ID`. In a session's stream, `latest`
    /// skips all that has happened so far.
    after: Option<String>,
}

impl Resume {
    /// The id to resume after. The header wins, since a browser that reconnects sends it along with its first address.
    fn last_seen(self, headers: &HeaderMap) -> String {
        let header = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        let mut given = header.into_iter().chain(self.after).map(|id| id.trim().to_owned());
        given.find(|id| !id.is_empty()).unwrap_or_else(|| "0".into())
    }
}

/// How far a reader has come, in one session or in all.
enum Cursor {
    Session(SessionId, i64),
    All(Scope, Position),
    /// The session was deleted.
    End,
}

impl Cursor {
    /// Moves past `event`, and gives its id.
    fn advance(&mut self, event: &Event) -> String {
        if let Self::All(_, position) = self {
            *position = Position::of(event);
            return position.to_string();
        }
        *self = if event.is::<SessionDeleted>() { Self::End } else { Self::Session(event.session_id, event.seq) };
        event.seq.to_string()
    }
}

struct Follower {
    app: App,
    cursor: Cursor,
    hints: watch::Receiver<u64>,
    poll: Duration,
}

impl Follower {
    /// The events after the cursor, or `None` at the end. It moves the cursor only past events that are out of scope.
    async fn read(&mut self) -> Option<Result<Vec<Event>>> {
        let store = &self.app.store;
        Some(match &mut self.cursor {
            Cursor::Session(id, after) => retry_while_unavailable(|| store.session_events(*id, *after, BATCH)).await,
            Cursor::All(scope, after) => loop {
                match retry_while_unavailable(|| store.all_events(scope, *after, BATCH)).await {
                    Ok((events, reached)) if events.is_empty() && reached != *after => *after = reached,
                    found => break found.map(|(events, _)| events),
                }
            },
            Cursor::End => return None,
        })
    }

    async fn next_batch(&mut self) -> Option<Vec<sse::Event>> {
        loop {
            self.hints.mark_unchanged();
            let events = self.read().await?.inspect_err(|error| tracing::error!(%error, "cannot read events")).ok()?;
            if !events.is_empty() {
                let frame = |event: &Event| {
                    sse::Event::default().id(self.cursor.advance(event)).event(&event.kind).data(to_json(event))
                };
                return Some(events.iter().map(frame).collect());
            }
            let _ = tokio::time::timeout(self.poll, self.hints.changed()).await;
            tokio::time::sleep(GATHER).await;
        }
    }

    /// Answers with the stream of events. `keep` lives as long as that stream.
    fn respond(self, mut permit: StreamPermit, keep: impl Send + 'static) -> Response {
        let batches = stream::unfold(self, async |mut follower| Some((follower.next_batch().await?, follower)));
        let events = batches.flat_map(stream::iter).map(Ok::<_, Infallible>).take_until(async move {
            permit.ended().await;
            drop(keep);
        });
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
    }
}

/// Follow a session's events, from its first or from `Last-Event-ID`
#[utoipa::path(get, path = "/v1/sessions/{id}/events", operation_id = "session_events",
    params(("id" = SessionId, Path), Resume),
    responses((status = 200, description = "Server-sent events", body = Event, content_type = "text/event-stream")))]
pub(super) async fn of_session(
    app: App,
    Seen(session): Seen,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
    permit: StreamPermit,
) -> Result<Response> {
    let last = resume.last_seen(&headers);
    let unknown = || Error::Invalid(format!("{last:?} is not the id of an event in this stream"));
    let after = match &*last {
        "latest" => app.store.last_seq(session.id).await?,
        id => id.parse().ok().filter(|after| *after >= 0).ok_or_else(unknown)?,
    };
    // Waiting for an id that the log has not reached would skip every event up to it.
    if after > 0 && app.store.session_events(session.id, after - 1, 1).await?.is_empty() {
        return Err(unknown());
    }
    let signals = app.store.bus.session(session.id);
    // Here only decisions made on other nodes come without a hint.
    let poll = if app.cluster.is_here(session.node_id) { POLL * 8 } else { POLL };
    let follower = Follower { cursor: Cursor::Session(session.id, after), hints: signals.events.watch(), poll, app };
    Ok(follower.respond(permit, signals))
}

/// Follow the events of all sessions of the caller's teams, with no gap, from the first or from `Last-Event-ID`
#[utoipa::path(get, path = "/v1/events", operation_id = "all_events", params(InTeam, Resume),
    responses((status = 200, description = "Server-sent events", body = Event, content_type = "text/event-stream")))]
pub(super) async fn of_all(
    app: App,
    caller: Principal,
    Query(team): Query<InTeam>,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
    permit: StreamPermit,
) -> Result<Response> {
    let cursor = Cursor::All(team.scope(&caller, Permission::SeeAll)?, resume.last_seen(&headers).parse()?);
    Ok(Follower { cursor, hints: app.store.bus.events.watch(), poll: POLL, app }.respond(permit, ()))
}
