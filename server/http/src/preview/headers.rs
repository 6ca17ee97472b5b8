//! What a preview changes in each request and response. The app is led to believe that it is reached as `localhost`, and
//! the browser is told to keep its pages to themselves.

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, header};
use tollgate_model::{Error, Result};

/// The headers that concern one connection, and are not passed on.
const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding", "upgrade"];
/// What proxies in front of Tollgate add, which would tell the app another name than `localhost`, or who is looking.
const FROM_PROXIES: [&str; 6] =
    ["forwarded", "x-forwarded-", "x-real-ip", "x-auth-request-", "x-amzn-oidc-", "x-goog-iap-"];
/// The headers with which a response could make a browser, or a proxy in front, act beyond the preview's own origin.
const WITHHELD: [&str; 12] = [
    "access-control-allow-origin",
    "alt-svc",
    "clear-site-data",
    "content-security-policy-report-only",
    "nel",
    "report-to",
    "reporting-endpoints",
    "set-login",
    "speculation-rules",
    "strict-transport-security",
    "x-accel-redirect",
    "x-sendfile",
];
const IMPOSED: [(&str, &str); 7] = [
    // The name is the secret, so no other site may learn it or get a handle on the window.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("origin-agent-cluster", "?1"),
    ("x-dns-prefetch-control", "off"),
    ("x-robots-tag", "noindex"),
    // Streams must not wait in nginx's buffer.
    ("x-accel-buffering", "no"),
];

/// The two names of one preview.
pub(super) struct Origins {
    /// The origin that the browser sees.
    public: String,
    /// How the host of that origin starts. A browser may reach it at another port, as through a tunnel.
    name: String,
    port: u16,
}

impl Origins {
    pub fn new(public: String, name: &str, port: u16) -> Self {
        Self { public, name: format!("{name}."), port }
    }

    /// The rest of a URL that starts with the preview's own origin.
    fn after_public<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (authority, rest) = split_url(url)?;
        authority.starts_with(&self.name).then_some(rest)
    }

    /// The rest of a URL that starts with the origin that the app takes for its own.
    fn after_local<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (authority, rest) = split_url(url)?;
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "80"));
        (["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].contains(&host) && port.parse() == Ok(self.port))
            .then_some(rest)
    }
}

/// A URL's host with its port, and what follows that.
fn split_url(url: &str) -> Option<(&str, &str)> {
    let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"))?;
    Some(rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn value(text: String) -> Result<HeaderValue> {
    text.try_into().map_err(Error::internal)
}

/// Refuses what another site's page asks for, other than to go there.
pub(super) fn check<B>(request: &Request<B>, origins: &Origins) -> Result<()> {
    let headers = request.headers();
    let is_visit = request.method().is_safe() && text(headers, "sec-fetch-dest") == Some("document");
    let is_from_elsewhere = matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
        || text(headers, "origin").is_some_and(|origin| origin != "null" && origins.after_public(origin).is_none());
    if (is_from_elsewhere && !is_visit) || request.method() == Method::CONNECT {
        return Err(Error::Forbidden("only a preview's own pages may use it".into()));
    }
    // It would outlive the link, and could answer with pages that have no policy.
    if headers.contains_key("service-worker") {
        return Err(Error::Forbidden("a preview may not have a service worker".into()));
    }
    Ok(())
}

pub(super) fn for_the_app<B>(request: &mut Request<B>, origins: &Origins) -> Result<()> {
    *request.version_mut() = Version::HTTP_11;
    *request.uri_mut() = request.uri().path_and_query().map_or_else(Default::default, |target| target.clone().into());
    let headers = request.headers_mut();
    strip_hop_by_hop(headers, true);
    let added = headers.keys().filter(|name| FROM_PROXIES.iter().any(|start| name.as_str().starts_with(start)));
    for name in added.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.insert(header::HOST, value(format!("localhost:{}", origins.port))?);
    for name in ["origin", "referer"] {
        if let Some(rest) = text(headers, name).and_then(|url| origins.after_public(url)) {
            let local = value(format!("http://localhost:{}{rest}", origins.port))?;
            headers.insert(name, local);
        }
    }
    // A browser sends none of these here, unless a proxy has widened their domain.
    filter_parts(headers, header::COOKIE, |_, cookie| !cookie.trim_start_matches("__host-").starts_with("tollgate_"));
    Ok(())
}

/// `sources` are the other hosts that the page may use.
pub(super) fn for_the_browser<B>(response: &mut Response<B>, origins: &Origins, sources: &str) -> Result<()> {
    *response.version_mut() = Version::HTTP_11;
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    strip_hop_by_hop(headers, is_upgrade);
    for name in WITHHELD {
        headers.remove(name);
    }
    if let Some(rest) = text(headers, "location").and_then(|url| origins.after_local(url)) {
        let public = value(format!("{}{rest}", origins.public))?;
        headers.insert(header::LOCATION, public);
    }
    // A cookie with a domain would reach other previews, and perhaps the console.
    filter_parts(headers, header::SET_COOKIE, |at, part| at == 0 || !part.starts_with("domain"));
    // The app's own policies hold too, but a browser would send their reports anywhere. A comma starts another policy.
    filter_parts(headers, header::CONTENT_SECURITY_POLICY, |_, part| {
        !part.contains("report-uri") && !part.contains("report-to")
    });
    let policy = format!(
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: {sources}; form-action 'self' {sources}; frame-ancestors 'self'"
    );
    headers.append(header::CONTENT_SECURITY_POLICY, value(policy)?);
    for (name, value) in IMPOSED {
        headers.insert(name, HeaderValue::from_static(value));
    }
    Ok(())
}

/// Removes the headers of one connection. If `may_upgrade`, a change of protocol is passed on.
fn strip_hop_by_hop(headers: &mut HeaderMap, may_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).cloned().filter(|_| may_upgrade);
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// Keeps only some of the parts that semicolons divide a header into. `keep` gets each one's place, and its text in
/// lower case.
fn filter_parts(headers: &mut HeaderMap, name: HeaderName, keep: impl Fn(usize, &str) -> bool) {
    let values: Vec<HeaderValue> = headers.get_all(&name).iter().cloned().collect();
    headers.remove(&name);
    for whole in values {
        let is_kept =
            |(at, part): &(usize, &[u8])| keep(*at, &String::from_utf8_lossy(part.trim_ascii()).to_ascii_lowercase());
        let kept: Vec<&[u8]> =
            whole.as_bytes().split(|byte| *byte == b';').enumerate().filter(is_kept).map(|(_, part)| part).collect();
        if let Ok(kept) = HeaderValue::from_bytes(kept.join(&b';').trim_ascii())
            && !kept.is_empty()
        {
            headers.append(&name, kept);
        }
    }
}
