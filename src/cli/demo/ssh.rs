//! The way into the demo's machine: a key, a port, and settings for `ssh` that leave the user's own
//! keys and `known_hosts` alone.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use super::quote_path;
use super::server::on_loopback;
use crate::sys::disk::write_durably;
use crate::tls::pem;

/// QEMU takes a connection even while the machine does not, and then says nothing.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Ssh {
    pub public_key: String,
    /// The shell command that logs in.
    pub command: String,
    pub port: u16,
    /// Keeps the server from getting the same port. It has to be dropped before QEMU starts.
    pub reservation: Option<TcpListener>,
}

impl Ssh {
    pub fn set_up(ssh_keygen: &Path, scratch: &Path, port: Option<NonZeroU16>) -> Result<Self> {
        let reservation = on_loopback(port).bind().context("check --ssh-port")?;
        let port = reservation.local_addr()?.port();
        let key_file = scratch.join("id_ed25519");
        make_key(ssh_keygen, &key_file)?;
        let config_file = scratch.join("ssh_config");
        write_durably(&config_file, &client_config(&key_file), 0o600)?;
        Ok(Self {
            public_key: pem::read(&key_file.with_extension("pub"))?,
            command: format!(
                "ssh -F {} -p {port} core@127.0.0.1",
                quote_path(&config_file)
            ),
            port,
            reservation: Some(reservation),
        })
    }
}

/// Whether an sshd answers at this port.
pub(super) async fn answers(port: u16) -> bool {
    let greeting = async {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok()?;
        let mut start = [0; 4];
        stream.read_exact(&mut start).await.ok()?;
        Some(start)
    };
    tokio::time::timeout(GREETING_TIMEOUT, greeting).await == Ok(Some(*b"SSH-"))
}

fn make_key(ssh_keygen: &Path, key_file: &Path) -> Result<()> {
    let output = Command::new(ssh_keygen)
        .args(["-q", "-t", "ed25519", "-C", "pilotlight-demo", "-N", ""])
        .arg("-f")
        .arg(key_file)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", ssh_keygen.display()))?;
    ensure!(
        output.status.success(),
        "ssh-keygen could not make a key ({}): {}",
        output.status,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

/// The machine makes a new host key at each boot, so there is none to remember.
fn client_config(key_file: &Path) -> String {
    let key_file = key_file.to_string_lossy();
    let escaped = key_file
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('%', "%%");
    format!(
        "IdentityFile \"{escaped}\"\n\
         IdentitiesOnly yes\n\
         IdentityAgent none\n\
         StrictHostKeyChecking no\n\
         UserKnownHostsFile /dev/null\n\
         GlobalKnownHostsFile /dev/null\n\
         LogLevel ERROR\n"
    )
}
