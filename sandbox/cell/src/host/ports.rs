//! Reaches the servers that run in a cell, from outside its network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::{TcpSocket, TcpStream};

use super::cell::{Cell, InitHandle};
use crate::backend::Ability;
use crate::error::{Error, Result};
use crate::spec::ListeningPort;
use crate::wire::InitOrder;

impl Cell {
    /// Lists the TCP ports on which commands listen.
    pub async fn ports(&self) -> Result<Vec<ListeningPort>> {
        let mut all = Vec::new();
        for init in self.inits_with_servers() {
            all.extend(init.ports().await?);
        }
        Ok(all)
    }

    /// Connects to a port on the cell's loopback, or returns `None` if nothing listens there.
    pub async fn connect(&self, port: u16) -> Result<Option<TcpStream>> {
        const USUAL: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
        for init in self.inits_with_servers() {
            if let Some(stream) = init.connect(&USUAL, port).await? {
                return Ok(Some(stream));
            }
            let ports = init.ports().await?;
            let other = ports.iter().find(|found| found.port == port && found.address.is_loopback());
            if let Some(other) = other
                && let Some(stream) = init.connect(&[other.address], port).await?
            {
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }

    /// The inits whose commands may listen. Any other shares the host's network, which this must never reach.
    fn inits_with_servers(&self) -> Vec<std::sync::Arc<InitHandle>> {
        if self.plan().backend.has(Ability::LocalSockets) && self.is_busy() { self.inits() } else { Vec::new() }
    }
}

impl InitHandle {
    async fn ports(&self) -> Result<Vec<ListeningPort>> {
        let mut ports = match self.channel.ask::<Vec<ListeningPort>>(&InitOrder::Ports, Vec::new()).await {
            Err(Error::Gone) => Vec::new(),
            answer => answer?.1,
        };
        ports.iter_mut().for_each(|found| self.renumber(&mut found.process));
        Ok(ports)
    }

    /// Tries `addresses`, at most one of each family. A socket stays in the network in which it was made.
    async fn connect(&self, addresses: &[IpAddr], port: u16) -> Result<Option<TcpStream>> {
        let sockets = match self.channel.ask::<()>(&InitOrder::Sockets, Vec::new()).await {
            Err(Error::Gone) => return Ok(None),
            answer => answer?.2,
        };
        for (socket, is_v6) in sockets.into_iter().zip([false, true]) {
            let Some(address) = addresses.iter().find(|address| address.is_ipv6() == is_v6) else { continue };
            if let Ok(stream) = TcpSocket::from_std_stream(socket.into()).connect(SocketAddr::new(*address, port)).await
            {
                stream.set_nodelay(true)?;
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }
}
