//! Images that may not be named, or are damaged, too large or made to reach outside.

use std::fs;

use tollgate_testkit::*;

use crate::{
    assert_has,
    layers::{Layer, busybox, version},
    reason, session_on,
};

async fn refusal(client: &Client, image: &str, status: u16) -> String {
    client.post("/v1/sessions", json!({"image": image})).await.expect(status)["detail"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_name_is_refused_with_its_cause() {
    let registry = Registry::start().await;
    let (address, foreign) = (&registry.address, Image { architecture: "s390x", ..version("") });
    let (good, outside) =
        (registry.push("team/app:1", &version("")).await, registry.push("other:1", &version("")).await);
    let config = format!("[images]\nallow = [\"{address}/team/*\"]\nplain_http = [\"{address}\"]\n[teams.web]");
    let (app, unconfigured) = tokio::join!(TestApp::builder().config(config).start(), TestApp::start());
    for (name, status, cause) in [
        (outside, 403, "is not within images.allow"),
        (format!("{address}/team/../other:1"), 400, "is not an image's name"),
        (format!("{address}/team/app@sha256:12"), 400, "64 hex digits"),
        (format!("{address}/team/app:2"), 400, "has no such image"),
        (format!("{address}/team/app@{}", digest_of(b"")), 400, "has no such image"),
        (registry.push("team/foreign:1", &foreign).await, 400, "built for linux/s390x"),
        (registry.push_index("team/foreign:2", &[foreign]).await, 400, "built for linux/s390x"),
    ] {
        assert_has(refusal(&app.admin(), &name, status).await, cause);
    }
    assert_has(refusal(&unconfigured.admin(), &good, 403).await, "images.allow");
    let of_a_team = app.admin().post("/v1/sessions", json!({"image": good, "team": "web"})).await;
    assert_has(of_a_team.expect(403)["detail"].as_str().unwrap(), "images");
    assert_eq!(app.admin().list("/v1/sessions").await.len(), 0);
}

#[tokio::test]
async fn a_damaged_or_oversized_layer_fails_its_session_and_leaves_nothing() {
    let registry = Registry::start().await;
    let app = TestApp::builder().config(registry.allowed() + "max_mb = 4\nmax_entries = 50").start().await;
    let many = (0..60).fold(Layer::empty(), |layer, count| layer.file(&count.to_string(), ""));
    let large = || Layer::empty().file("zeros", vec![0; 5 << 20]);
    let swapped = Layer::empty().file("a", "honest").tar();
    let cases = [
        (swapped.clone(), format!("{} does not match", digest_of(&swapped))),
        (many.tar(), "images.max_entries".into()),
        (large().tar(), "images.max_mb".into()),
        (large().compressed("gzip").await, "images.max_mb".into()),
        (vec![b'x'; 2000], "not a whole tar archive".into()),
        (Layer::empty().file("a/../../b", "").tar(), "a/../../b leads outside the image".into()),
        (Layer::empty().hard_link("a", "../b").tar(), "../b leads outside the image".into()),
        (Layer::empty().file("a/.wh...", "").tar(), "leads outside the image".into()),
    ];
    for (layer, cause) in cases {
        let name = registry.push("app:1", &Image::of([layer])).await;
        fs::write(registry.blob_path(&swapped), Layer::empty().file("a", "forged").tar()).unwrap();
        assert_has(reason(&session_on(&app, &name).await), &cause);
    }
    assert_eq!(
        on_host(app.data_dir(), "find images/roots images/trash -mindepth 1; find sessions -name 'image-*'").await,
        ""
    );

    fs::write(registry.blob_path(&swapped), &swapped).unwrap();
    let mended = registry.push("app:1", &Image::of([swapped])).await;
    assert_eq!(session_on(&app, &mended).await.info["status"], "ready");
}

#[tokio::test]
async fn links_that_lead_outside_reach_only_the_image() {
    let (registry, folder) = (Registry::start().await, host_dir());
    on_host(&folder, "echo host >victim; chmod 666 victim").await;
    let outside = folder.to_str().unwrap();
    let with_link = |target: &str| Layer::empty().file(&format!("{outside}/victim"), "image").symlink("out", target);
    let climbing = format!("../../../../../../../..{outside}");
    let settings = ["etc/passwd", "etc/hosts", "etc/resolv.conf", "workspace", "tmp", "run", "proc", "home"];
    let over_settings = |layer: Layer, name: &&str| layer.symlink(name, &format!("{outside}/victim"));
    let images = [
        (with_link(outside).file("out/new", "image").file("out/.wh.victim", ""), "new\n"),
        (with_link(&climbing).hard_link("out/new", "out/victim"), "new\nvictim\n"),
        (with_link(&format!("{outside}/victim")).file("out", "replaced"), "victim\n"),
        (settings.iter().fold(with_link(outside), over_settings), "victim\n"),
    ];
    let mut names = Vec::new();
    for (at, (layer, listed)) in images.into_iter().enumerate() {
        names.push((registry.push(&format!("app:{at}"), &Image::of([busybox(), layer.tar()])).await, listed));
    }
    let dangling = Layer::empty().symlink("out", outside).file("out/victim", "image").tar();
    let dangling = registry.push("dangling:1", &Image::of([dangling])).await;

    for builder in [TestApp::builder(), TestApp::builder().ordinary_user()] {
        let app = builder.config(registry.allowed()).start().await;
        for (name, listed) in &names {
            let script = format!("ls {outside}; echo command >/out/victim; sudo touch {outside}/made");
            assert_eq!(session_on(&app, name).await.stdout(&script).await, *listed);
        }
        assert_has(reason(&session_on(&app, &dangling).await), "leads nowhere in the image");
        assert_eq!(on_host(&folder, "ls; cat victim; stat -c %h victim").await, "victim\nhost\n1\n");
    }
}

#[tokio::test]
async fn on_the_hosts_system_the_refusal_says_to_use_an_image() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    for script in ["sudo apt-get install jq", "apt-get install jq", "apt-get update", "touch /usr/lib/tollgate-test"] {
        let call = session.sh(script).await;
        assert_ne!(call.exit_code(), Some(0));
        assert_has(call.output(), "an image");
    }
}
