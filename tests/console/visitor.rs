//! The console over plain HTTP, for what needs no browser.

use reqwest::{Method, RequestBuilder};
use tokio_tungstenite::tungstenite::{client::IntoClientRequest, handshake::client::Request};
use tollgate_testkit::*;

pub struct Visitor {
    http: reqwest::Client,
    base: String,
    pub cookie: String,
    pub csrf: String,
}

pub fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let found = text.split_once(before).and_then(|(_, rest)| rest.split_once(after));
    found.unwrap_or_else(|| panic!("no {before} in {text}")).0
}

/// What a piece of a page reads as: without its markup, and with single spaces.
pub fn words_of(html: &str) -> String {
    let text: String = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text)).collect();
    let text = text.replace("&#39;", "'").replace("&#34;", "\"").replace("&#62;", ">").replace("&#38;", "&");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Visitor {
    pub fn new(app: &TestApp) -> Self {
        // The kit sets up TLS for the process when it makes a client.
        app.anonymous();
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { http, base: app.url(), cookie: String::new(), csrf: String::new() }
    }

    pub async fn with_token(app: &TestApp, client: &Client) -> Self {
        let visitor = Self::new(app);
        let reply = visitor.post("/sign-in", &[("token", client.token())]).await;
        visitor.keeping(&reply).await
    }

    /// Takes the cookie that the reply sets.
    pub async fn keeping(mut self, reply: &Reply) -> Self {
        reply.expect(303);
        self.cookie = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        self.csrf = between(&self.get("/").await.text(), "name=\"csrf\" content=\"", "\"").into();
        self
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{}", self.base, path.trim_start_matches(&self.base));
        self.http.request(method, url).header("cookie", &self.cookie)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::of(self.request(Method::POST, path).form(&[fields, &[("csrf", &self.csrf)]].concat())).await
    }

    /// The page that a form leads to, with what it says the form did.
    pub async fn follow(&self, reply: &Reply) -> String {
        reply.expect(303);
        let notice = reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        let request = self.request(Method::GET, reply.headers["location"].to_str().unwrap());
        Reply::of(request.header("cookie", notice)).await.text()
    }

    pub fn upgrade(&self, path: &str, origin: &str) -> Request {
        let mut request = format!("{}{path}", self.base.replace("http", "ws")).into_client_request().unwrap();
        request.headers_mut().insert("cookie", self.cookie.parse().unwrap());
        request.headers_mut().insert("origin", origin.parse().unwrap());
        request
    }
}
