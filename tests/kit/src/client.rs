//! An HTTP client that holds one token.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::session::Session;
use crate::streams::{Events, Socket};
use crate::wait::bounded;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    token: String,
}

impl Client {
    /// With an empty token, requests carry no `Authorization` header.
    pub fn new(base: &str, token: &str) -> Self {
        #[expect(deprecated, reason = "the provider that the server uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // No trust store: loading the system's costs more than most tests.
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
        Self { http: http.build().expect("an HTTP client"), base: base.into(), token: token.into() }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, self.url(path));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        Reply::of(self.request(Method::PUT, path).body(body.as_ref().to_vec())).await
    }

    /// Every page of a list.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut request) = (Vec::new(), self.request(Method::GET, path));
        loop {
            let page = Reply::of(request).await.expect(200);
            items.extend_from_slice(page["data"].as_array().unwrap_or_else(|| panic!("not a list: {page}")));
            let Some(cursor) = page["next"].as_str() else { return items };
            request = self.request(Method::GET, path).query(&[("cursor", cursor)]);
        }
    }

    /// A session that this client both uses and reviews.
    pub async fn session(&self, settings: Value) -> Session {
        Session::create(self, settings).await
    }

    pub async fn decide(&self, approval: &Value, decision: Value) -> Reply {
        let id = approval["id"].as_str().unwrap_or_else(|| panic!("not an approval: {approval}"));
        self.post(&format!("/v1/approvals/{id}/decision"), decision).await
    }

    pub async fn events(&self, path: &str, last_event_id: Option<&str>) -> Events {
        let mut request = self.request(Method::GET, path);
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        Events::open(request).await
    }

    pub async fn websocket(&self) -> Socket {
        Socket::open(&self.url("/v1/ws").replacen("http", "ws", 1), &self.token).await
    }
}

/// A whole response.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        bounded("a response", Self::try_of(request)).await.expect("the server answers")
    }

    /// For tests in which the server may be gone.
    pub async fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, body: response.bytes().await?.into() })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_slice(&self.body);
        parsed.unwrap_or_else(|error| panic!("a {} that is not JSON ({error}): {}", self.status, self.text()))
    }

    /// Asserts the status, and returns the body if it is JSON.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "unexpected status, with the body {}", self.text());
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}
