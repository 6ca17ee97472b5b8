//! The gate beside a direct connection: opening one, a large download, and memory under a slow reader.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Context;
use tollgate_testkit::{Session, TestApp, json, run as run_on_host, sh};

use crate::measure::{Scale, Table, middle, millis};

const CLIENT: &str = include_str!("network_client.py");
const BLOCK: usize = 1 << 20;

/// Answers `GET /N` with N mebibytes. It serves one connection at a time, as the client makes them.
fn serve(listener: TcpListener) {
    let block = vec![0; BLOCK];
    let answer = |mut socket: TcpStream| -> anyhow::Result<()> {
        let mut request = [0; 256];
        let length = socket.read(&mut request)?;
        let path = std::str::from_utf8(&request[..length])?.split([' ', '/']).nth(2).context("no path")?;
        let blocks: usize = path.parse()?;
        socket.write_all(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", blocks * BLOCK).as_bytes())?;
        (0..blocks).try_for_each(|_| Ok(socket.write_all(&block)?))
    };
    listener.incoming().flatten().for_each(|socket| drop(answer(socket)));
}

struct Client {
    session: Session,
    port: u16,
}

impl Client {
    fn script(&self, host: &str, runs: usize, mebibytes: usize, pause: f64) -> String {
        format!("/usr/bin/python3 - {host} {} {runs} {mebibytes} {pause} <<'END'\n{CLIENT}END", self.port)
    }

    /// The median time of a request through the gate and made directly, from rounds that take turns.
    async fn compare(&self, rounds: usize, runs: usize, mebibytes: usize) -> anyhow::Result<(Duration, Duration)> {
        let seconds = |output: String| anyhow::Ok(Duration::from_secs_f64(output.trim().parse()?));
        let (mut gated, mut direct) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            gated.push(seconds(self.session.stdout(&self.script("mock.test", runs, mebibytes, 0.0)).await)?);
            let script = self.script("127.0.0.1", runs, mebibytes, 0.0);
            direct.push(seconds(run_on_host(tokio::process::Command::new("bash").args(["-c", &script])).await)?);
        }
        Ok((middle(gated), middle(direct)))
    }
}

pub fn resident_mebibytes(app: &TestApp) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", app.pid()))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    Ok(kibibytes.context("no VmRSS")?.parse::<f64>()? / 1024.0)
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || serve(listener));
    let app = TestApp::builder().private_cluster().config("[network.hosts]\n'mock.test' = '127.0.0.1'").start().await;
    let client = Client { session: app.session(json!({"approval_mode": "on_escalation"})).await, port };
    let first = sh(&client.script("mock.test", 1, 0, 0.0));
    client.session.call_deciding(first, json!({"decision": "approved_for_session"})).await.0.assert_success();
    let (rounds, mut table) = (scale.pick(5, 1), Table::new("The gate"));

    let (gated, direct) = client.compare(rounds, scale.pick(500, 20), 0).await?;
    let added = format!("+{}", millis(gated.saturating_sub(direct)));
    table.row(
        "Connect to a granted host, and get an empty answer",
        millis(gated),
        format!("{} (direct)", millis(direct)),
        added,
    );

    let size = scale.pick(2048, 16);
    let (gated, direct) = client.compare(rounds, 1, size).await?;
    let rate = |time: Duration| format!("{:.0} MiB/s", size as f64 / time.as_secs_f64());
    let share = format!("{:.0}% of the rate", 100.0 * direct.div_duration_f64(gated));
    table.row(format!("Download {size} MiB"), rate(gated), format!("{} (direct)", rate(direct)), share);

    let (before, size) = (resident_mebibytes(&app)?, scale.pick(512, 16));
    let (slow, mut peak) = (client.script("mock.test", 1, size, 0.005), before);
    let mut reading = std::pin::pin!(client.session.stdout(&slow));
    while tokio::time::timeout(Duration::from_millis(20), &mut reading).await.is_err() {
        peak = peak.max(resident_mebibytes(&app)?);
    }
    let label = format!("Server's memory while {size} MiB are read slowly");
    table.row(label, format!("{peak:.1} MiB"), format!("{before:.1} MiB (before)"), format!("{:.2}×", peak / before));
    table.print();
    Ok(())
}
