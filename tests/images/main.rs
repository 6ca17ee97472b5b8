//! Sessions on images from a real registry, the system that programs expect, and previews of what sessions serve.
#![cfg(test)]

mod debian;
mod faulty_registries;
mod forks;
mod layers;
mod previews;
mod pulls;
mod refusals;
mod system;
mod toolchains;

use tollgate_testkit::*;

/// The `[network]` tables with which sessions reach loopback as `pkg.test`, unasked.
const NETWORK: &str = "[network]\nallow = [\"pkg.test:*\"]\n[network.hosts]\n\"pkg.test\" = \"127.0.0.1\"\n";

/// A session on `image`, whose commands run unasked. It may have failed.
async fn session_on(app: &TestApp, image: &str) -> Session {
    app.session(json!({"image": image, "approval_mode": "never"})).await
}

/// Why a session has failed.
fn reason(session: &Session) -> &str {
    assert_eq!(session.info["status"], "failed", "{:#}", session.info);
    session.info["reason"].as_str().unwrap()
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "no {part:?} in {}", text.as_ref());
}
