//! The ports on which a cell's commands listen, and sockets with which the server can reach them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::tree;
use crate::spec::ListeningPort;

const MAX_LISTED: usize = 256;
/// The kernel's number for the state of a listening socket.
const LISTEN: &str = "0A";

pub(super) fn sockets() -> Vec<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let families = [AddressFamily::INET, AddressFamily::INET6].into_iter();
    families.map_while(|family| socket_with(family, SocketType::STREAM, flags, None).ok()).collect()
}

/// Lists the listening sockets that commands hold. The init's own are left out.
pub(super) fn listening() -> Vec<ListeningPort> {
    let mut unclaimed: HashMap<String, (IpAddr, u16)> = HashMap::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open) {
        // Listening sockets come first, after a heading.
        let lines = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        unclaimed.extend(lines.map_while(|line| listener(&line)).take(MAX_LISTED));
    }
    let mut found = Vec::new();
    for process in tree::commands() {
        for entry in fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten() {
            let target = entry.path().read_link().unwrap_or_default();
            if let Some((address, port)) = unclaimed.remove(&*target.to_string_lossy()) {
                found.push(ListeningPort { port, address, process: process.clone() });
            }
        }
    }
    found
}

/// Reads one line of the kernel's table. Returns what a descriptor of the socket links to, and where it listens.
fn listener(line: &str) -> Option<(String, (IpAddr, u16))> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (address, port) = fields.get(1).filter(|_| fields.get(3) == Some(&LISTEN))?.split_once(':')?;
    // An address is printed as 32-bit words, each as this machine reads it.
    let word = |at: usize| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((format!("socket:[{}]", fields.get(9)?), (address, u16::from_str_radix(port, 16).ok()?)))
}
