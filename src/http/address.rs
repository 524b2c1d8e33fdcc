//! Parses an address to listen on, such as `:22623` or `localhost:8080`, and binds a socket to it.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Result, anyhow};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::sys::disk::io_error_text;

/// How many connections may wait to be accepted. The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// The most that the kernel queues for a slow reader. With this bound, the reader's progress shows
/// in our writes, so we can tell a slow client from a stalled one.
const UNSENT_BYTES: u32 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Address {
    /// A port on every address, IPv6 and IPv4.
    Everywhere(u16),
    /// A port on one address.
    One(SocketAddr),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
            return Ok(Self::Everywhere(port));
        }
        // If a name has addresses of both kinds, IPv4 is preferred.
        let resolved = text.to_socket_addrs().into_iter().flatten();
        match resolved.min_by_key(SocketAddr::is_ipv6) {
            Some(address) => Ok(Self::One(address)),
            None => Err("write :PORT, HOST:PORT or [IPV6]:PORT"),
        }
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
            Self::Everywhere(port) => bind_everywhere(port),
        };
        bound.map_err(|error| anyhow!("cannot listen on {self}: {}", io_error_text(&error)))
    }
}

fn bind_everywhere(port: u16) -> io::Result<TcpListener> {
    bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
        ErrorKind::AddrInUse | ErrorKind::PermissionDenied => Err(error),
        // The machine has no IPv6.
        _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
    })
}

/// Binds a socket. Accepted sockets inherit its options, which saves system calls on each of them.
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
