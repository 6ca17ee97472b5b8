//! The page of a session whose image is being pulled.

use axum::{http::Uri, response::Redirect};
use tokio_util::sync::CancellationToken;
use tollgate_testkit::*;

use crate::browser::{Browser, id};

#[tokio::test]
async fn a_pull_shows_its_progress_until_it_ends() {
    let (registry, empty_layer, released) = (Registry::start().await, vec![0; 1024], CancellationToken::new());
    let (behind, withheld, release) = (registry.address.clone(), digest_of(&empty_layer), released.clone());
    registry.push("app:1", &Image::of([empty_layer])).await;
    let slow = Mock::start(axum::Router::new().fallback(async move |uri: Uri| {
        if uri.path().ends_with(&withheld) {
            released.cancelled().await;
        }
        Redirect::temporary(&format!("http://{behind}{uri}"))
    }))
    .await;
    let address = format!("127.0.0.1:{}", slow.port());
    let app = TestApp::builder().config(registry.allowed().replace(&registry.address, &address)).start().await;
    let session = app.admin().post("/v1/sessions", json!({"image": format!("{address}/app:1")})).await.expect(201);

    let browser = Browser::admin(&app).await;
    browser.open(&format!("/sessions/{}", id(&session))).await;
    browser.sees("#progress", "Fetching the image: 0 of 1 MB").await;
    browser.assert_accessible().await;
    release.cancel();
    browser.sees("#state", "idle").await;
    browser.sees("#heading", "/app:1").await;
    assert_eq!(browser.count("#progress").await, 0);
}
