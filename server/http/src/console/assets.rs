//! Styles, scripts and icons, which are part of the binary.

use std::sync::LazyLock;

use axum::{extract::Path, http::header, response::IntoResponse};
use sha2::{Digest, Sha256};
use tollgate_model::Error;

use super::page::Page;

macro_rules! asset {
    ($name:literal) => {
        asset!($name: $name)
    };
    ($name:literal: $($file:literal),+) => {
        ($name, concat!($(include_str!(concat!("../../../../web/assets/", $file))),+))
    };
}

const ASSETS: &[(&str, &str)] = &[
    asset!("console.css": "base.css", "frame.css", "inbox.css", "diff.css", "pages.css", "code.css"),
    asset!("logo.svg"),
    asset!("icons.svg"),
    asset!("console.js"),
    asset!("dom.js"),
    asset!("live.js"),
    asset!("typing.js"),
    asset!("keys.js"),
    asset!("inbox.js"),
    asset!("card.js"),
    asset!("diff.js"),
    asset!("parts.js"),
    asset!("session.js"),
];

/// A hash of all the assets. It is in their URLs, so that browsers can keep them for ever.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    hex::encode(&ASSETS.iter().fold(Sha256::new(), |hash, (_, body)| hash.chain_update(body)).finalize()[..6])
});

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub async fn serve(Path((version, name)): Path<(String, String)>) -> Page {
    let (_, body) = ASSETS.iter().find(|asset| asset.0 == name).ok_or_else(|| Error::no_such("asset", &name))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    // During an upgrade, a page of one version may ask a node of another.
    let keep = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, keep)], *body).into_response())
}
