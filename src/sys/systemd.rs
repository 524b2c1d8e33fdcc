//! Tells systemd the state of a `Type=notify` service.
//!
//! This is written by hand because the sd-notify crate cannot reach an abstract socket.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::disk::io_error_text;

/// Sends a state such as `READY=1`. Does nothing if systemd has not asked for it.
pub(crate) fn notify(state: &str) {
    let socket_name = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
    if socket_name.is_empty() {
        return;
    }
    if let Err(error) = send(&socket_name, state) {
        tracing::warn!("cannot tell systemd {state}: {}", io_error_text(&error));
    }
}

fn send(socket_name: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket_name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket_name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.send_to_addr(state.as_bytes(), &address)?;
    Ok(())
}
