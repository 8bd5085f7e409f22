//! The IP address and port that identify this process in Nacos.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use url::Url;

use crate::config::NodeConfig;

pub(super) struct InstanceAddress {
    pub address: SocketAddr,
    /// Nacos treats two processes with the same IP address and port as one instance. Without
    /// `node.port`, this unused socket reserves a port number that is unique on the host.
    reserved: Option<UdpSocket>,
}

impl InstanceAddress {
    pub async fn resolve(node: &NodeConfig, server: &Url) -> io::Result<Self> {
        let ip = match node.ip {
            Some(ip) => ip,
            None => find_local_ip(server).await?,
        };
        let (port, reserved) = match node.port {
            Some(port) => (port, None),
            None => {
                let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
                (socket.local_addr()?.port(), Some(socket))
            }
        };
        Ok(Self {
            address: SocketAddr::new(ip, port),
            reserved,
        })
    }

    pub fn is_portless(&self) -> bool {
        self.reserved.is_some()
    }
}

/// The address of the interface that routes to `server`. Connecting a UDP socket sends no packet.
async fn find_local_ip(server: &Url) -> io::Result<IpAddr> {
    let host = server.host_str().unwrap_or_default();
    let port = server.port_or_known_default().unwrap_or_default();
    let mut targets = Vec::from_iter(tokio::net::lookup_host(format!("{host}:{port}")).await?);
    // Java clients prefer IPv4, and with `register = false` this address must match the client's.
    targets.sort_by_key(SocketAddr::is_ipv6);
    let route = |target: SocketAddr| {
        let any: IpAddr = match target {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect(target)?;
        io::Result::Ok(socket.local_addr()?.ip())
    };
    let local_ip = targets.into_iter().find_map(|target| route(target).ok());
    local_ip.ok_or_else(|| io::Error::other(format!("no route to {host}")))
}
