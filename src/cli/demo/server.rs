//! The demo's server: `serve --dir` on loopback, with what the demo's machine needs laid over the
//! pool's policy.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::boot_files::BootFiles;
use super::qemu::SERVER_ADDRESS;
use crate::boot::ipxe::WITHOUT_INSTALLER;
use crate::boot::token::Claims;
use crate::cli::operation::Operation;
use crate::http::address::Address;
use crate::ignition::{Config, inline};
use crate::model::{AgentMode, Boot, Provisioning};
use crate::server::page::PageAccess;
use crate::server::{self, Source};
use crate::source::{Snapshot, directory};
use crate::store::hosts::HostStore;
use crate::store::keys::{self, KeyStore};
use crate::tls::authority::CertificateAuthority;
use crate::tls::server_cert::ServerCert;

/// The machine uses its token at every reboot. The key that has signed it ends with the demo.
const TOKEN_LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const SERIAL_CONSOLE: &str = "console=ttyS0";

pub(super) struct ServerOptions<'a> {
    pub manifests: &'a Path,
    pub files_dir: Option<&'a Path>,
    pub pool: &'a str,
    pub boot_files: &'a BootFiles,
    pub scratch: &'a Path,
    pub page_port: Option<NonZeroU16>,
    /// The SSH key that may log in as `core`.
    pub public_key: &'a str,
}

pub(super) struct Server {
    /// The URL of the machine's first iPXE script. It has a token.
    pub boot_url: String,
    pub page_url: String,
    pub state_dir: PathBuf,
    pub snapshots: watch::Receiver<Snapshot>,
}

/// With no port given, the kernel chooses a free one.
pub(super) fn on_loopback(port: Option<NonZeroU16>) -> Address {
    let port = port.map_or(0, NonZeroU16::get);
    Address::One((Ipv4Addr::LOCALHOST, port).into())
}

/// Opens the ports. Also returns the future that serves them until `stop` is cancelled.
pub(super) async fn start(
    options: &ServerOptions<'_>,
    stop: CancellationToken,
) -> Result<(Server, impl Future<Output = Result<()>> + use<>)> {
    let operation = Operation::for_demo(on_loopback(options.page_port));
    let any_port = on_loopback(None);
    let opened = operation.open(any_port, Some(any_port));
    let (ports, mut settings) = opened.context("check --page-port")?;
    let plain = ports.plain.as_ref().context("there is no HTTP port")?;
    let admin = ports.admin.as_ref().context("there is no admin port")?;

    let certs_dir = options.scratch.join("certs");
    let authority = CertificateAuthority::new(certs_dir.clone(), &[SERVER_ADDRESS.to_owned()]);
    let certificate = ServerCert::from_authority(authority)?;
    let signing_keys = KeyStore::Directory(certs_dir.clone()).ensure().await?;
    let claims = Claims::for_pool(options.pool, Timestamp::now() + TOKEN_LIFETIME);
    let token = signing_keys
        .sign(&claims)
        .context("there is no key for tokens")?;

    let state_dir = options.scratch.join("state");
    let files_dir = options.files_dir.map(Path::to_owned);
    settings.keys.push(keys::watch_directory(certs_dir));
    settings.assets = Some(options.boot_files.directory.clone());
    settings.page_access = PageAccess::Local;
    settings.host_store = HostStore::in_directory(state_dir.clone());
    settings.first_boot_config = Some(config_with_key(options.public_key)?);
    settings.source = Some(Source::Directory(options.manifests.to_owned()));

    let as_written = directory::watch(options.manifests.to_owned(), files_dir, None)?;
    let pool = options.pool.to_owned();
    let boot_files = options.boot_files.boot.clone();
    let (snapshots, editing) = as_written.edited(move |snapshot| {
        if let Some(state) = snapshot.pools.get_mut(&pool) {
            let from_policy = state.provisioning.as_deref().cloned().unwrap_or_default();
            state.provisioning = Some(Arc::new(for_demo(from_policy, &boot_files)));
        }
    });
    let server = Server {
        boot_url: format!(
            "http://{SERVER_ADDRESS}:{}/boot.ipxe?pool={}&token={token}",
            plain.local_addr()?.port(),
            options.pool
        ),
        page_url: format!("http://{}/", admin.local_addr()?),
        state_dir,
        snapshots: snapshots.snapshots.clone(),
    };
    let source = async move { stop.run_until_cancelled(editing).await.unwrap_or(Ok(())) };
    let serving = server::run(ports, settings, certificate, snapshots, source);
    Ok((server, serving))
}

/// Whatever its policy says, the machine runs in memory, follows this server and joins no cluster.
fn for_demo(mut settings: Provisioning, boot_files: &Boot) -> Provisioning {
    let mut args = settings.boot.map(|boot| boot.args).unwrap_or_default();
    args.extend(WITHOUT_INSTALLER.map(str::to_owned));
    // The last console is the one that systemd writes to.
    args.retain(|argument| argument != SERIAL_CONSOLE);
    args.push(SERIAL_CONSOLE.to_owned());
    settings.boot = Some(Boot {
        args,
        ..boot_files.clone()
    });
    settings.agent = AgentMode::Converge;
    settings.join = None;
    settings.hostname.get_or_insert_with(|| "demo".to_owned());
    settings
}

/// The key has a file of its own, so no edit of the manifests' keys takes it away.
fn config_with_key(public_key: &str) -> Result<Config> {
    let core = json!({"name": "core"});
    let directories = ["/home/core/.ssh", "/home/core/.ssh/authorized_keys.d"]
        .map(|path| json!({"path": path, "mode": 0o700, "user": core, "group": core}));
    let file = json!({
        "path": "/home/core/.ssh/authorized_keys.d/pilotlight-demo",
        "mode": 0o600,
        "user": core,
        "group": core,
        "contents": {"source": inline::resource(public_key.as_bytes()).source},
    });
    let config = json!({
        "ignition": {"version": "3.0.0"},
        "storage": {"directories": directories, "files": [file]},
    });
    Ok(Config::parse(config.to_string().as_bytes())?)
}
