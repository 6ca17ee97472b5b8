//! A request to a small app through a preview, beside the same app reached directly on the host.

use std::process::Stdio;

use anyhow::Context;
use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, BufReader};
use tollgate_testkit::TestApp;

use crate::{
    measure::{Scale, Table, median, millis},
    wire::connect,
};

const PORT: u16 = 3000;
const APP: &str = "const server = require('http').createServer((_, response) => response.end('x'.repeat(1000)));
server.listen(process.argv[1], '127.0.0.1', () => console.log(server.address().port));";

/// The median time of a request on a connection that the client keeps, as a browser does.
async fn request(runs: usize, port: u16, host: &str, accept: &str) -> anyhow::Result<std::time::Duration> {
    let mut sender = connect(port).await?;
    let mut get = async || {
        let request = hyper::Request::get("/").header("host", host).header("accept", accept);
        sender.ready().await?;
        let response = sender.send_request(request.body(Default::default())?).await?;
        anyhow::Ok(response.collect().await?.to_bytes().len())
    };
    Ok(median(runs, async || assert_eq!(get().await.expect("the app answers"), 1000)).await)
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let [front, worker] = TestApp::cluster(["api", "worker"], "").await;
    let session = worker.unasked_session().await;
    session.serve(&format!("/usr/bin/node -e \"{APP}\" {PORT}"), PORT).await;
    let url = session.preview(PORT).await;
    let host = url.split('/').nth(2).context("a URL has a host")?;

    let mut command = tokio::process::Command::new("/usr/bin/node");
    let mut direct = command.args(["-e", APP, "0"]).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let printed = BufReader::new(direct.stdout.take().context("a pipe")?).lines().next_line().await?;
    let runs = scale.pick(3000, 200);
    let baseline = request(runs, printed.context("the app's port")?.parse()?, host, "*/*").await?;

    let mut table = Table::new("Previews: a request for 1 kB");
    for (label, node, accept) in [
        ("A script or an image", &worker, "*/*"),
        ("A page, which gets a new connection", &worker, "text/html"),
        ("A script or an image, through an API node", &front, "*/*"),
        ("A page, through an API node", &front, "text/html"),
    ] {
        let ours = request(runs, node.preview_port(), host, accept).await?;
        let added = format!("+{}", millis(ours.saturating_sub(baseline)));
        table.row(label, millis(ours), format!("{} (direct)", millis(baseline)), added);
    }
    table.print();
    Ok(())
}
