//! Addresses to listen on, as people type them.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Result, anyhow};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::sys::disk::io_error_text;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// Bounds what the kernel queues for a slow reader, so that the reader's progress shows in our writes.
const UNSENT_BYTES: u32 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Address {
    /// A port on every address, IPv6 and IPv4.
    Everywhere(u16),
    One(SocketAddr),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
            return Ok(Self::Everywhere(port));
        }
        let address = text
            .to_socket_addrs()
            .ok()
            .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
        address
            .map(Self::One)
            .ok_or("write :PORT, HOST:PORT or [IPV6]:PORT")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere(port) => write!(f, "port {port}"),
            Self::One(address) => address.fmt(f),
        }
    }
}

impl Address {
    pub fn bind(self) -> Result<TcpListener> {
        let bound = match self {
            Self::One(address) => bind(address),
            Self::Everywhere(port) => {
                bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
                    ErrorKind::AddrInUse | ErrorKind::PermissionDenied => Err(error),
                    // The host has no IPv6.
                    _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
                })
            }
        };
        bound.map_err(|error| anyhow!("cannot listen on {self}: {}", io_error_text(&error)))
    }
}

/// Accepted sockets inherit the options, which saves system calls on every connection.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    // Sandboxed kernels lack the option, and serving works without it.
    _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
