//! Gets a request to its session's worker, also while the session moves or that worker restarts.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::MatchedPath,
    http::{Method, request::Parts},
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tollgate_model::{NodeId, Result};

use super::SessionOps;
use crate::{
    cluster::{ForwardError, Location},
    worker::{Download, Visit},
};

/// The longest that a request looks for a worker that takes it.
const LONGEST_SEARCH: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
/// How long a node that is stopping leaves a forwarded post to wait for its calls.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Among a request's extensions, this says that it only stops something, and so must not wait for a worker's return.
#[derive(Clone)]
pub struct IsStop;

/// The body of a request that may have to be sent more than once.
pub enum Payload {
    Kept(Bytes),
    /// One that is too large to keep. It stays here until a worker's connection begins to read it.
    Streamed(Arc<Mutex<Option<Body>>>),
}

impl Payload {
    pub fn streamed(body: Body) -> Self {
        Self::Streamed(Arc::new(Mutex::new(Some(body))))
    }

    /// The whole body, for a request that [`SessionOps::forward`] has left to this node.
    pub fn into_body(self) -> Body {
        match self {
            Self::Kept(bytes) => bytes.into(),
            Self::Streamed(unread) => unread.lock().take().unwrap_or_default(),
        }
    }

    fn to_send(&self) -> reqwest::Body {
        match self {
            Self::Kept(bytes) => bytes.clone().into(),
            Self::Streamed(unread) => {
                let unread = unread.clone();
                let take = async move { unread.lock().take().unwrap_or_default().into_data_stream() };
                reqwest::Body::wrap_stream(stream::once(take).flatten())
            }
        }
    }

    /// Whether all of it can still be read after a send that ended in `failure`.
    fn survives(&self, failure: &ForwardError) -> bool {
        match self {
            Self::Kept(_) => true,
            Self::Streamed(unread) => !failure.may_have_arrived && unread.lock().is_some(),
        }
    }
}

/// Whether a request posts calls. Sending it again finds the same calls, and runs nothing.
fn posts_calls(parts: &Parts) -> bool {
    let route = parts.extensions.get::<MatchedPath>().map(MatchedPath::as_str);
    parts.method == Method::POST && matches!(route, Some("/v1/sessions/{id}/calls" | "/v1/sessions/{id}/batches"))
}

fn is_repeatable(parts: &Parts) -> bool {
    parts.method.is_safe() || parts.method == Method::PUT || posts_calls(parts)
}

/// The same post of calls, to be answered at once.
fn without_wait(parts: &Parts) -> Option<Parts> {
    let given = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(given.filter(|(key, _)| key != "wait")).append_pair("wait", "0");
    let mut parts = parts.clone();
    parts.uri = format!("{}?{}", parts.uri.path(), query.finish()).parse().ok()?;
    Some(parts)
}

impl SessionOps {
    /// Keeps the session from leaving this node during the request. If it has just left, finds where it is now.
    pub async fn enter(&mut self) -> Result<()> {
        while let (None, Location::Here(session)) = (&self.visit, &self.location) {
            self.visit = session.workspace.volume.visit().await;
            if self.visit.is_none() {
                let (gone, earlier) = (session.workspace.volume.found_moved(), session.instance);
                self.locate_again().await?;
                // With the database down, there is nothing new to be found.
                if matches!(&self.location, Location::Here(session) if session.instance == earlier) {
                    self.location = Location::Away(gone);
                }
            }
        }
        Ok(())
    }

    /// What keeps the session here, for whoever must hold that longer than this value.
    pub fn visit(&self) -> Visit {
        self.visit.clone().unwrap_or_default()
    }

    /// Keeps the session here until a download has ended.
    pub(super) fn stay_for(&self, download: Download) -> Download {
        let visit = self.visit();
        download
            .inspect(move |_| {
                let _lives_with_the_download = &visit;
            })
            .boxed()
    }

    /// Has another node answer a request, if that is the session's worker. `None` leaves the request to this node: the
    /// session is here, or else its worker is away.
    pub async fn forward(&mut self, parts: &Parts, payload: &Payload) -> Result<Option<Response>> {
        let deadline = Instant::now() + LONGEST_SEARCH;
        // A worker may have come back between a failure and the look at its row, so it gets one more try.
        let mut has_spare_try = true;
        self.enter().await?;
        while let Location::Elsewhere(worker) = self.location {
            let failure = match self.send(worker, parts, payload).await {
                Ok(response) => return Ok(Some(response)),
                Err(failure) => failure,
            };
            if !payload.survives(&failure) {
                return Err(failure.error);
            }
            if (failure.may_have_arrived && !is_repeatable(parts)) || Instant::now() >= deadline {
                self.location = Location::Away(failure.error);
                break;
            }
            self.locate_again().await?;
            self.enter().await?;
            if !matches!(self.location, Location::Elsewhere(now) if now == worker) {
                has_spare_try = true;
            } else if self.should_wait_for(worker, parts).await? {
                has_spare_try = true;
                sleep(POLL).await;
            } else if has_spare_try {
                has_spare_try = false;
            } else {
                self.location = Location::Away(failure.error);
            }
        }
        Ok(None)
    }

    async fn locate_again(&mut self) -> Result<()> {
        self.location = self.ops.node.cluster.locate(self.id, &self.asker).await?.1;
        Ok(())
    }

    async fn should_wait_for(&self, worker: NodeId, parts: &Parts) -> Result<bool> {
        if parts.extensions.get::<IsStop>().is_some() {
            return Ok(false);
        }
        let node = &self.ops.node;
        node.store.is_restarting(worker, Duration::from_secs(node.config.get().cluster.lease_seconds.into())).await
    }

    /// Sends a request once. If this node stops while a post waits for its calls, it asks how they stand now.
    async fn send(&self, worker: NodeId, parts: &Parts, payload: &Payload) -> Result<Response, ForwardError> {
        let node = &self.ops.node;
        let forwarder = &node.cluster.forwarder;
        let cut_short = async {
            node.stopping.cancelled().await;
            sleep(LAST_WAIT).await;
            without_wait(parts)
        };
        let at_once = tokio::select! {
            sent = forwarder.send(worker, &self.asker, parts, payload.to_send()) => return sent,
            Some(at_once) = cut_short, if posts_calls(parts) && matches!(payload, Payload::Kept(_)) => at_once,
        };
        forwarder.send(worker, &self.asker, &at_once, payload.to_send()).await
    }
}
