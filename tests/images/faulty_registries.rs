//! Registries that break off, forget their tokens, lose their token service or send too much.

use std::sync::{Arc, Mutex};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use tollgate_testkit::*;

use crate::{assert_has, layers::version, session_on};

/// What goes wrong in a mock registry, which has one image under every name.
#[derive(Default)]
struct Faults {
    /// Changing it ends the tokens that were given out.
    token: u32,
    /// How it refuses a token that has ended, if not with a challenge.
    old_token_status: Option<StatusCode>,
    token_service_is_away: bool,
    /// How many more transfers of a layer break off.
    breaks: u32,
    ignores_ranges: bool,
    /// Whether a layer's transfer never gets beyond its headers.
    stalls: bool,
    stalled: u32,
}

impl Faults {
    fn answer(&mut self, path: &str, headers: &HeaderMap) -> Response {
        let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
        if path == "/token" {
            let status = if self.token_service_is_away { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
            return (status, json!({"access_token": self.token.to_string()}).to_string()).into_response();
        }
        if header("authorization") != format!("Bearer {}", self.token) {
            if let Some(status) = self.old_token_status.filter(|_| headers.contains_key("authorization")) {
                return status.into_response();
            }
            let challenge = format!("Bearer realm=\"http://{}/token\",service=\"mock\"", header("host"));
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
        }
        if path.starts_with("/v2/huge/") {
            return vec![b' '; 5 << 20].into_response();
        }
        let image = version("whole");
        let config = json!({"os": "linux", "architecture": image.architecture}).to_string().into_bytes();
        if path.contains("/manifests/") {
            let describe = |blob: &Vec<u8>| json!({"digest": digest_of(blob), "size": blob.len()});
            let layers: Vec<_> = image.layers.iter().map(describe).collect();
            return json!({"config": describe(&config), "layers": layers}).to_string().into_response();
        }
        if path.ends_with(&digest_of(&config)) {
            return config.into_response();
        }
        let layer = image.layers.iter().find(|layer| path.ends_with(&digest_of(layer))).unwrap();
        if self.stalls {
            self.stalled += 1;
            return Body::from_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>()).into_response();
        }
        let start = header("range").strip_prefix("bytes=").filter(|_| !self.ignores_ranges);
        let (status, rest) = match start {
            Some(start) => {
                (StatusCode::PARTIAL_CONTENT, &layer[start.trim_end_matches('-').parse::<usize>().unwrap()..])
            }
            None => (StatusCode::OK, &layer[..]),
        };
        if self.breaks == 0 || *layer != image.layers[0] {
            return (status, rest.to_vec()).into_response();
        }
        self.breaks -= 1;
        self.token += 1;
        let parts = [Ok(rest[..rest.len() / 2].to_vec()), Err(std::io::Error::other("it breaks off"))];
        // The pause lets the first half go out.
        let parts = futures_util::StreamExt::then(futures_util::stream::iter(parts), |part| async move {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            part
        });
        (status, Body::from_stream(parts)).into_response()
    }
}

/// A server that may name the images of a mock registry, that registry, and its address.
async fn start(faults: &Arc<Mutex<Faults>>) -> (TestApp, Mock, String) {
    let faults = faults.clone();
    let answer =
        move |uri: Uri, headers: HeaderMap| std::future::ready(faults.lock().unwrap().answer(uri.path(), &headers));
    let registry = Mock::start(axum::Router::new().fallback(answer)).await;
    let address = format!("127.0.0.1:{}", registry.port());
    let config = format!("[images]\nallow = [\"{address}/*\"]\nplain_http = [\"{address}\"]");
    (TestApp::builder().config(config).start().await, registry, address)
}

#[tokio::test]
async fn a_layer_that_breaks_off_is_taken_up_again_with_a_new_token() {
    for ignores_ranges in [false, true] {
        let faults = Arc::new(Mutex::new(Faults { breaks: 2, ignores_ranges, ..Faults::default() }));
        let (app, registry, address) = start(&faults).await;
        assert_eq!(session_on(&app, &format!("{address}/app:1")).await.stdout("cat /version").await, "whole");
        assert!(registry.requests().iter().any(|request| request.headers.contains_key("range")));
    }
}

#[tokio::test]
async fn a_pull_that_a_kill_cuts_short_is_done_again() {
    let faults = Arc::new(Mutex::new(Faults { stalls: true, ..Faults::default() }));
    let (mut app, _registry, address) = start(&faults).await;
    let settings = json!({"image": format!("{address}/app:1"), "approval_mode": "never"});
    let created = app.admin().post("/v1/sessions", settings).await.expect(201);
    wait_until("the pull to stall", async || faults.lock().unwrap().stalled > 0).await;
    app.kill();
    faults.lock().unwrap().stalls = false;
    app.restart().await;
    let session = Session::open(&app.admin(), created["id"].as_str().unwrap()).await;
    assert_eq!(session.stdout("cat /version").await, "whole");
}

#[tokio::test]
async fn a_tag_keeps_its_meaning_while_the_token_service_is_away() {
    let faults = Arc::new(Mutex::new(Faults::default()));
    let (app, _registry, address) = start(&faults).await;
    let name = format!("{address}/app:1");
    assert_eq!(session_on(&app, &name).await.stdout("cat /version").await, "whole");

    *faults.lock().unwrap() = Faults { token: 1, token_service_is_away: true, ..Faults::default() };
    assert_eq!(session_on(&app, &name).await.stdout("cat /version").await, "whole");
    let unknown = app.admin().post("/v1/sessions", json!({"image": format!("{address}/app:2")})).await;
    assert_has(unknown.expect(503)["detail"].as_str().unwrap(), "token service answers with status 502");
}

#[tokio::test]
async fn a_token_that_is_refused_with_no_challenge_is_renewed() {
    let faults = Arc::new(Mutex::new(Faults::default()));
    let (app, _registry, address) = start(&faults).await;
    for (token, status) in [(0, None), (1, Some(StatusCode::BAD_REQUEST)), (2, Some(StatusCode::FORBIDDEN))] {
        *faults.lock().unwrap() = Faults { token, old_token_status: status, ..Faults::default() };
        assert_eq!(session_on(&app, &format!("{address}/app:1")).await.stdout("cat /version").await, "whole");
    }
}

#[tokio::test]
async fn a_manifest_is_read_only_up_to_a_limit() {
    let (app, _registry, address) = start(&Arc::default()).await;
    let refused = app.admin().post("/v1/sessions", json!({"image": format!("{address}/huge:1")})).await;
    assert_has(refused.expect(400)["detail"].as_str().unwrap(), "its manifest is larger than 4 MB");
}
