//! A first pull of Debian beside `skopeo copy` and `umoci unpack`, and a session's start on it beside the host's system.

use std::time::{Duration, Instant};

use tollgate_testkit::{Client, Image, Registry, TestApp, host_dir, json, on_host, shell};

use crate::measure::{Scale, Table, middle, timed};

/// The time from asking for a session to the result of its first command.
async fn start(agent: &Client, image: Option<&str>) -> Duration {
    let started = Instant::now();
    let created = agent.post("/v1/sessions", json!({"image": image, "approval_mode": "never"})).await.expect(201);
    let path = format!("/v1/sessions/{}", created["id"].as_str().expect("a session has an id"));
    let call = agent.post(&format!("{path}/calls?wait=600"), shell(&["/bin/true"])).await.expect(200);
    let elapsed = started.elapsed();
    assert_eq!(call["result"]["exit_code"], 0, "{call:#}");
    agent.delete(&path).await;
    elapsed
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (registry, folder, mut image) = (Registry::start().await, host_dir(), Image::debian());
    let app = TestApp::builder().private_cluster().config(registry.allowed()).start().await;
    let agent = app.agent().await;
    let mut table = Table::new(format!("Images: Debian, {} MB compressed", image.layers[0].len() >> 20));

    let (mut ours, mut theirs, mut name) = (Vec::new(), Vec::new(), String::new());
    for round in 0..scale.pick(5, 1) {
        // Another digest each time, so that nothing of it is on the worker.
        image.env = vec![format!("ROUND={round}")];
        name = registry.push("debian:12", &image).await;
        let rootless = if nix::unistd::geteuid().is_root() { "" } else { "--rootless" };
        let script = format!(
            "skopeo copy -q --src-tls-verify=false docker://{name} oci:copy-{round}:it
             umoci unpack {rootless} --image copy-{round}:it bundle-{round}"
        );
        on_host(&folder, "sync").await;
        ours.push(start(&agent, Some(&name)).await);
        on_host(&folder, "sync").await;
        theirs.push(timed(on_host(&folder, &script)).await);
    }
    table.time("A first pull, and a command", middle(ours), "`skopeo copy` and `umoci unpack`", middle(theirs));
    on_host(&folder, "sync").await;

    let pinned = agent.session(json!({"image": name})).await.info["pinned_image"]["reference"].clone();
    let images = [None, Some(name.as_str()), pinned.as_str()];
    let mut samples = images.map(|_| Vec::new());
    for _ in 0..scale.pick(100, 10) {
        for (image, samples) in images.iter().zip(&mut samples) {
            samples.push(start(&agent, *image).await);
        }
    }
    let [on_the_host, by_tag, by_digest] = samples.map(middle);
    table.time("A session and its first command, by tag", by_tag, "the host's system", on_the_host);
    table.time("The same by digest", by_digest, "the host's system", on_the_host);
    table.print();
    Ok(())
}
