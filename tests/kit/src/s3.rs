//! A real S3 server on loopback: SeaweedFS.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::app::Builder;
use crate::host::{installed, scratch_dir};
use crate::server::Server;
use crate::wait::wait_until;

const ACCESS_KEY: &str = "tollgate-tests";
const SECRET_KEY: &str = "the-secret-of-a-throw-away-bucket";

pub struct S3 {
    endpoint: String,
    server: Server,
}

impl S3 {
    /// Starts one that has the bucket `saves`, and takes only signed requests.
    pub async fn start() -> Self {
        let folder = scratch_dir("s3", 0o755);
        let credentials = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity =
            json!({"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(folder.join("s3.json"), json!({"identities": [identity]}).to_string()).expect("its configuration");

        let mut command = Server::command(None, Signal::SIGKILL, installed("seaweedfs/bin/weed"));
        command.current_dir(&folder).stdout(Stdio::null());
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=512",
            "-volume.max=64",
            "-volume.minFreeSpace=0",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        let flags =
            ["s3", "master", "volume", "filer"].map(|part| [format!("-{part}.port"), format!("-{part}.port.grpc")]);
        let listeners = flags.as_flattened().iter().map(|_| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let listeners: Vec<_> = listeners.collect();
        let ports: Vec<_> = listeners.into_iter().map(|it| it.local_addr().expect("an address").port()).collect();
        command.args(flags.as_flattened().iter().zip(&ports).map(|(flag, port)| format!("{flag}={port}")));
        let this = Self {
            endpoint: format!("http://127.0.0.1:{}", ports[0]),
            server: Server::spawn(command, &folder.join("log")),
        };
        wait_until("the S3 server to make a bucket", async || this.put("saves", "").await).await;
        wait_until("the S3 server to take an object", async || this.put("saves/probe", &"x".repeat(4096)).await).await;
        this
    }

    async fn put(&self, path: &str, body: &str) -> bool {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["-sf", "--noproxy", "*", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "--data-binary", body]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "content-type: application/octet-stream"]);
        curl.args(["-u", &format!("{ACCESS_KEY}:{SECRET_KEY}"), &format!("{}/{path}", self.endpoint)]);
        curl.output().await.expect("curl runs").status.success()
    }

    /// Gives a server this bucket as its `[storage]`, in which changes are saved within a second.
    pub fn storing(&self, node: Builder) -> Builder {
        let table = format!("[storage]\nurl = 's3://saves/a prefix'\nendpoint = '{}'\nsave_seconds = 1", self.endpoint);
        node.config(table).env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    }

    pub fn signal(&self, signal: Signal) {
        self.server.signal(signal);
    }
}
