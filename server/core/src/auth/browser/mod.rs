//! Browser sessions: the cookie, and the checks that keep other sites from using it.

mod claims;
pub mod notice;
pub mod oidc;
mod provider;
mod sign_in;

use axum::http::{HeaderMap, header, request::Parts};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
pub use claims::check_group_claims;
pub use sign_in::*;
use tollgate_model::{Error, Permission, Principal, Result, SignIn};
use url::Url;

use super::{Auth, FORWARDED, digest, last_seen::checked_or};

const SESSION_COOKIE: &str = "tollgate_session";
pub const CSRF_HEADER: &str = "x-csrf-token";

/// A signed-in browser.
#[derive(Clone)]
pub struct Browser {
    pub principal: Principal,
    /// The token that its forms must carry. It is derived from the cookie, which no other site can read.
    pub csrf: String,
}

impl Browser {
    /// The browser with this cookie, unless none of its teams is left.
    fn new(auth: &Auth, secret: &str, principal: Principal) -> Option<Self> {
        Some(Self { principal: auth.admit(principal).ok()?, csrf: hex::encode(digest(&format!("csrf {secret}"))) })
    }

    /// Finds a browser by its cookie.
    pub async fn find(auth: &Auth, headers: &HeaderMap) -> Result<Option<Self>> {
        let Some(secret) = read_cookie(auth, headers, SESSION_COOKIE) else { return Ok(None) };
        let check = async { Ok(SignIn::holder(&sign_ins(auth, headers).await?)) };
        Ok(auth.browsers.check(&secret, check).await?.and_then(|principal| Self::new(auth, &secret, principal)))
    }

    /// Like [`Self::find_or_forwarded`], but while the database is down it accepts a cookie that was good when last checked.
    pub async fn find_for_a_stop(auth: &Auth, parts: &Parts) -> Result<Option<Self>> {
        let secret = read_cookie(auth, &parts.headers, SESSION_COOKIE);
        let last = secret.and_then(|secret| Self::new(auth, &secret, auth.browsers.holder(&secret)?));
        checked_or(last.map(Some), Self::find_or_forwarded(auth, parts)).await
    }

    /// Finds a browser by its cookie, or by the signature of the node that saw the cookie.
    pub async fn find_or_forwarded(auth: &Auth, parts: &Parts) -> Result<Option<Self>> {
        let Some(signed) = parts.headers.get(FORWARDED) else { return Self::find(auth, &parts.headers).await };
        let principal = auth.peers.verify(signed.as_bytes(), parts)?;
        principal.require(Permission::SeeAll)?;
        Ok(text(&parts.headers, CSRF_HEADER).map(|csrf| Self { principal, csrf: csrf.to_owned() }))
    }

    /// Refuses a change that none of the console's own pages asked for.
    pub fn check_csrf(&self, auth: &Auth, headers: &HeaderMap, token: &str) -> Result<()> {
        check_origin(auth, headers)?;
        // Comparing digests leaks nothing of the token through timing.
        if digest(token) != digest(&self.csrf) {
            return Err(Error::Forbidden("the request lacks this sign-in's CSRF token: reload the page".into()));
        }
        Ok(())
    }
}

/// The hash of a request's cookie, if it has one.
fn cookie_hash(auth: &Auth, headers: &HeaderMap) -> Option<[u8; 32]> {
    read_cookie(auth, headers, SESSION_COOKIE).map(|secret| digest(&secret))
}

/// The live sign-ins of the browser that sent a request.
pub async fn sign_ins(auth: &Auth, headers: &HeaderMap) -> Result<Vec<SignIn>> {
    match cookie_hash(auth, headers) {
        Some(hash) => auth.store.live_sign_ins(&hash, false).await,
        None => Ok(Vec::new()),
    }
}

/// Ends a browser's sign-ins, and returns the cookie that makes it forget its own.
pub async fn sign_out(auth: &Auth, headers: &HeaderMap) -> Result<Cookie<'static>> {
    if let Some(hash) = cookie_hash(auth, headers) {
        auth.store.sign_out(&hash).await?;
    }
    Ok(cookie(auth, SESSION_COOKIE, String::new(), 0))
}

/// The cookie's principal, if the request may act for it.
pub async fn principal(auth: &Auth, parts: &Parts) -> Result<Option<Principal>> {
    let headers = &parts.headers;
    let Some(browser) = Browser::find(auth, headers).await? else { return Ok(None) };
    if !parts.method.is_safe() {
        browser.check_csrf(auth, headers, text(headers, CSRF_HEADER).unwrap_or_default())?;
    } else if headers.contains_key(header::UPGRADE) {
        if !headers.contains_key(header::ORIGIN) {
            return Err(Error::Forbidden("a WebSocket that is opened with a cookie must send its Origin".into()));
        }
        check_origin(auth, headers)?;
    }
    Ok(Some(browser.principal))
}

/// Refuses a request from another site's page. The console may be reached under a name other than its public one.
pub fn check_origin(auth: &Auth, headers: &HeaderMap) -> Result<()> {
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
    let origin = origin.to_str().unwrap_or_default();
    let public = Url::parse(&auth.store.public_url()).is_ok_and(|url| url.origin().ascii_serialization() == origin);
    let same_host = origin.split_once("://").is_some_and(|(_, host)| text(headers, "host") == Some(host));
    if public || same_host {
        return Ok(());
    }
    Err(Error::Forbidden(format!("a page of {origin} may not use the console; if that is its address, set public_url")))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn is_secure(auth: &Auth) -> bool {
    auth.store.public_url().starts_with("https:")
}

/// A cookie's full name. Over HTTPS its prefix keeps sibling domains from planting the cookie.
fn cookie_name(auth: &Auth, name: &str) -> String {
    format!("{}{name}", if is_secure(auth) { "__Host-" } else { "" })
}

fn read_cookie(auth: &Auth, headers: &HeaderMap, name: &str) -> Option<String> {
    CookieJar::from_headers(headers).get(&cookie_name(auth, name)).map(|cookie| cookie.value().to_owned())
}

/// Makes a cookie. It is `Lax`, so that a link in a chat message opens its card signed in.
fn cookie(auth: &Auth, name: &str, value: String, seconds: u64) -> Cookie<'static> {
    Cookie::build((cookie_name(auth, name), value))
        .path("/")
        .http_only(true)
        .secure(is_secure(auth))
        .same_site(SameSite::Lax)
        .max_age(std::time::Duration::from_secs(seconds).try_into().unwrap_or_default())
        .build()
}
