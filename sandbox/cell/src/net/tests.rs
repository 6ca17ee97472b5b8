//! Capture, tried on real commands in a network namespace that has only loopback.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, poll};

use super::*;
use crate::seccomp::{Filter, Group};

const SCRIPT: &str = "TOLLGATE_TEST_SCRIPT";
const TAG: u64 = u64::MAX - 7;

/// Runs the calling test again inside bubblewrap, where it serves as the cell's init for `script`.
/// Its standard input is the channel to the worker.
fn in_cell(script: &str, worker: OwnedFd) -> tokio::process::Child {
    if let Ok(script) = std::env::var(SCRIPT) {
        std::process::exit(init(&script));
    }
    let mut cell = tokio::process::Command::new("bwrap");
    cell.args(["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/", "/"])
        .args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/mnt", "--chdir", "/mnt"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    cell.env(SCRIPT, script).stdin(worker).stdout(Stdio::null()).spawn().unwrap()
}

fn init(script: &str) -> i32 {
    let worker = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
    let mut capture = Capture::new(worker, File::open("/proc").unwrap().into()).unwrap();
    let view = || {
        let listener = Filter::new(&[Group::Base, Group::Capture, Group::Overlays]).install().unwrap().unwrap();
        mark(TAG).unwrap();
        // The shell takes the mark of this thread, and stays above the script as a runner does.
        let name = nix::sys::prctl::get_name().unwrap();
        let mut runner = Command::new("/bin/sh");
        runner.args([
            "-c",
            r#"printf %s "$1" >/proc/$$/comm; python3 -c "$2"; exit $?"#,
            "sh",
            name.to_str().unwrap(),
            script,
        ]);
        (listener, runner.env("PATH", "/usr/bin:/bin").process_group(0).stdin(Stdio::null()).spawn().unwrap())
    };
    let (listener, mut runner) = std::thread::scope(|scope| scope.spawn(view).join().unwrap());
    capture.watch(listener).unwrap();
    loop {
        poll(&mut [PollFd::new(capture.as_fd(), PollFlags::POLLIN)], 20u8).unwrap();
        capture.serve().unwrap();
        if let Some(status) = runner.try_wait().unwrap() {
            return status.code().unwrap();
        }
    }
}

#[tokio::test]
async fn connections_arrive_with_their_host_port_and_tag() {
    let script = r#"
import socket, threading
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.connect(("127.0.0.53", 53))
dns.send(b"\0\7\1\0\0\1\0\0\0\0\0\0\2Db\4test\0\0\1\0\1")
address = socket.inet_ntoa(dns.recv(512)[-4:])
def talk(family, host, port, timeout):
    with socket.socket(family) as s:
        s.settimeout(timeout)
        s.connect((host, port))
        s.send(b"?")
        assert s.recv(1) == b"!"
talk(socket.AF_INET, address, 5432, None)
thread = threading.Thread(target=talk, args=(socket.AF_INET6, "::ffff:" + address, 22, 60))
thread.start(); thread.join()
talk(socket.AF_INET6, "2001:db8::7", 443, 60)
"#;
    let (connections, worker) = channel().unwrap();
    let mut cell = in_cell(script, worker);
    for expected in [("db.test", 5432), ("db.test", 22), ("2001:db8::7", 443)] {
        let Connection { mut socket, host, port, tag, .. } = connections.next().await.unwrap();
        assert_eq!(((host.as_str(), port), tag), (expected, Some(TAG)));
        socket.set_nonblocking(false).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        socket.write_all(b"!").unwrap();
    }
    assert!(cell.wait().await.unwrap().success());
    assert!(connections.next().await.is_none());
}

#[tokio::test]
async fn local_sockets_are_left_alone_and_renamed_folders_are_noticed() {
    let script = r#"
import errno, os, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
assert socket.socket(type=socket.SOCK_DGRAM).connect_ex(("192.0.2.7", 53)) == errno.ENETUNREACH
os.makedirs("a/b"); os.symlink("/mnt/a", "link"); open("file", "w")
os.rename("file", "other"); os.rename("link/b", "c"); os.rename("link", "moved")
"#;
    let (connections, worker) = channel().unwrap();
    let (status, traces) = connections.rehearse(in_cell(script, worker).wait()).await;
    assert!(status.unwrap().success());
    assert_eq!(traces, Traces { tried_network: false, renamed_folders: vec!["/mnt/a/b".into()] });
}

#[tokio::test]
async fn a_rehearsal_closes_connections_and_says_that_they_were_tried() {
    let script = "import socket; assert socket.create_connection(('192.0.2.7', 80)).recv(1) == b''";
    let (connections, worker) = channel().unwrap();
    let (status, traces) = connections.rehearse(in_cell(script, worker).wait()).await;
    assert!(status.unwrap().success());
    assert_eq!(traces, Traces { tried_network: true, renamed_folders: Vec::new() });
}
