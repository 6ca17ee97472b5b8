//! What a form did, carried in a cookie to the page that it leads to. That page is then a plain `GET`, whose reload
//! repeats nothing.

use axum::http::HeaderMap;
use axum_extra::extract::cookie::Cookie;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use tollgate_model::to_json;

use super::{Browser, cookie, read_cookie};
use crate::auth::{Auth, digest};

const NOTICE_COOKIE: &str = "tollgate_notice";
const SECONDS: u64 = 60;

#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub text: String,
    /// A token or a link that was made, which is shown this once.
    pub secret: Option<String>,
}

/// Ties a notice to one sign-in, so that nobody else can put words on its pages.
fn seal(browser: &Browser, encoded: &str) -> String {
    hex::encode(digest(&format!("{encoded} notice {}", browser.csrf)))
}

impl Notice {
    pub fn cookie(&self, auth: &Auth, browser: &Browser) -> Cookie<'static> {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(to_json(self));
        cookie(auth, NOTICE_COOKIE, format!("{encoded}.{}", seal(browser, &encoded)), SECONDS)
    }

    pub fn read(auth: &Auth, browser: &Browser, headers: &HeaderMap) -> Option<Self> {
        let value = read_cookie(auth, headers, NOTICE_COOKIE)?;
        let (encoded, _) =
            value.split_once('.').filter(|(encoded, given)| digest(given) == digest(&seal(browser, encoded)))?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    /// The cookie that makes a browser forget the notice that it sent, if it sent one.
    pub fn removal(auth: &Auth, headers: &HeaderMap) -> Option<Cookie<'static>> {
        read_cookie(auth, headers, NOTICE_COOKIE).map(|_| cookie(auth, NOTICE_COOKIE, String::new(), 0))
    }
}
