//! Passes a request on to the worker that has its session, and streams the answer back.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, Response, header, request::Parts},
};
use tollgate_model::{Error, NodeId, Principal, Result};

use crate::auth::{Auth, FORWARDED};

/// How often a request that waits on a worker checks that the worker still has its lease.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// The header that counts how often a request has been forwarded.
const HOPS: HeaderName = HeaderName::from_static("tollgate-hops");
/// A worker passes on the requests for a session that it has just handed over. More than this many times is a loop.
const MOST_HOPS: u32 = 3;

pub struct Forwarder {
    pub(super) client: reqwest::Client,
    pub(super) auth: Arc<Auth>,
}

/// Why a worker gave no answer.
pub struct ForwardError {
    pub error: Error,
    pub may_have_arrived: bool,
}

fn away(cause: impl std::fmt::Display, may_have_arrived: bool) -> ForwardError {
    let text = format!("this session's worker is not available ({cause}); its workspace is kept, so try again shortly");
    ForwardError { error: Error::Unavailable(text), may_have_arrived }
}

fn hops_of(parts: &Parts) -> u32 {
    if !parts.headers.contains_key(FORWARDED) {
        return 0;
    }
    parts.headers.get(HOPS).and_then(|hops| hops.to_str().ok()?.parse().ok()).unwrap_or(1)
}

fn strip_hop_headers(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::TRANSFER_ENCODING, header::TE, header::EXPECT, header::UPGRADE] {
        headers.remove(name);
    }
}

impl Forwarder {
    pub fn new(auth: Arc<Auth>) -> anyhow::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(3));
        Ok(Self { client: client.build()?, auth })
    }

    pub async fn send(
        &self,
        node: NodeId,
        principal: &Principal,
        parts: &Parts,
        body: reqwest::Body,
    ) -> Result<Response<Body>, ForwardError> {
        let hops = hops_of(parts);
        if hops >= MOST_HOPS {
            return Err(away("another node answers at its address", false));
        }
        let store = &self.auth.store;
        let url = store.node_url(node).await.map_err(|error| ForwardError { error, may_have_arrived: false })?;
        let url = url.ok_or_else(|| away("it has no lease", false))?;
        let target = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut headers = parts.headers.clone();
        strip_hop_headers(&mut headers);
        headers.insert(HOPS, (hops + 1).into());
        for credential in [header::AUTHORIZATION, header::COOKIE] {
            headers.remove(credential);
        }
        let request = self.client.request(parts.method.clone(), format!("{url}{target}")).headers(headers).body(body);
        let mut request = request.build().map_err(|error| away(error, false))?;
        // Signed as it will be sent, since the client escapes some characters that ours did not.
        let sent_as = request.url()[url::Position::BeforePath..].parse().map_err(|error| away(error, false))?;
        let signature = self.auth.peers.sign(principal, &parts.method, &sent_as);
        request.headers_mut().insert(FORWARDED, signature.try_into().map_err(|error| away(error, false))?);

        // A paused worker keeps its connections open, and only its lease shows that it is gone.
        let lease_lost = async {
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                if let Ok(None) = store.node_url(node).await {
                    break;
                }
            }
        };
        let response = tokio::select! {
            response = self.client.execute(request) => response.map_err(|error| {
                if error.is_connect() { away("it cannot be reached", false) } else { away("the connection broke", true) }
            })?,
            () = lease_lost => return Err(away("it lost its lease", true)),
        };
        let mut response = Response::from(response).map(Body::new);
        strip_hop_headers(response.headers_mut());
        Ok(response)
    }
}
