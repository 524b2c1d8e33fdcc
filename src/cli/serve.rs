//! `pilotlight serve`: its flags, and the set-up of the server's source, certificate and token keys.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use axum::http::Uri;
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing_subscriber::filter::LevelFilter;

use super::files_dir::FilesDir;
use super::kube_args::KubeArgs;
use super::operation::Operation;
use super::values;
use crate::api::Dialect;
use crate::boot::quote::for_shell;
use crate::http::address::Address;
use crate::secrets::MarkKey;
use crate::secrets::directory::SecretsDirectory;
use crate::server::page::PageAccess;
use crate::server::{self, AccessFlag, Settings};
use crate::source::{Publisher, SnapshotReceiver, cluster, directory};
use crate::store::hosts::HostStore;
use crate::store::keys::{self, KeyStore};
use crate::store::{shared_ca, state_dir};
use crate::tls::authority::{self, CertificateAuthority};
use crate::tls::server_cert::ServerCert;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight serve --dir manifests --san boot.example.com\n  pilotlight serve --kubeconfig ~/.kube/config"
)]
pub(super) struct Arguments {
    /// Serve this directory of manifests instead of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", conflicts_with_all = ["kubeconfig", "context"])]
    dir: Option<PathBuf>,

    #[command(flatten)]
    cluster: KubeArgs,

    #[command(flatten)]
    files: FilesDir,

    /// With --dir, the directory that has the file NAME/KEY for each secret:NAME/KEY in a config
    #[arg(
        long,
        value_name = "DIR",
        env = "PILOTLIGHT_SECRETS_DIR",
        requires = "dir"
    )]
    secrets_dir: Option<PathBuf>,

    /// The API dialect [default: detected from the manifests or the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    api: Option<Dialect>,

    /// The address to serve HTTPS on
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = ":22623",
        env = "PILOTLIGHT_LISTEN"
    )]
    listen: Address,

    /// Also serve plain HTTP on this address
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_HTTP_LISTEN")]
    http_listen: Option<Address>,

    /// The directory for the CA and the certificate that the server generates
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    /// Use the CA in the cluster's Secret pilotlight-ca, which `controller --shared-ca` creates
    #[arg(long, env = "PILOTLIGHT_SHARED_CA", conflicts_with_all = ["dir", "cert"])]
    shared_ca: bool,

    /// An extra DNS name or IP address for the generated certificate; may be repeated
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_SAN", value_delimiter = ',', value_parser = authority::subject_name)]
    san: Vec<String>,

    /// Use your own certificate, in PEM, with its chain
    #[arg(
        long,
        value_name = "FILE",
        env = "PILOTLIGHT_CERT",
        requires = "key",
        conflicts_with = "san"
    )]
    cert: Option<PathBuf>,

    /// The private key for --cert
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_KEY", requires = "cert")]
    key: Option<PathBuf>,

    /// The URL at which machines reach --listen, used in served pointer configs [default: the host name in the request, with the port of --listen]
    #[arg(long, env = "PILOTLIGHT_URL", value_parser = values::server_url)]
    url: Option<Uri>,

    /// Serve this directory's kernels and images under /assets/
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_ASSETS")]
    assets: Option<PathBuf>,

    /// With --dir, the directory for the state of machines. Replicas must share it
    #[arg(long, value_name = "DIR", default_value = state_dir::DEFAULT, env = "PILOTLIGHT_STATE_DIR")]
    state_dir: PathBuf,

    /// Who may fetch the pools' configs [default: each PoolPolicy's `access`; if that is unset, a token is required]
    #[arg(long, value_enum, ignore_case = true, env = "PILOTLIGHT_ACCESS")]
    access: Option<Access>,

    /// Who may see the fleet page, at / on --admin-listen
    #[arg(long, value_name = "WHO", value_enum, default_value_t = FleetPage::Local, env = "PILOTLIGHT_FLEET_PAGE")]
    fleet_page: FleetPage,

    #[command(flatten)]
    operation: Operation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Access {
    /// Every pool requires a token, regardless of its policy
    Token,
    /// A pool is open to anyone, unless its policy says otherwise
    Open,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum FleetPage {
    /// Anyone who can reach the admin port
    All,
    /// Only from this machine, or through `kubectl port-forward`
    Local,
    /// Nobody
    Off,
}

/// A source's snapshots, and the future that has to run for them to arrive.
pub(super) type RunningSource = (SnapshotReceiver, BoxFuture<'static, Result<()>>);

pub(super) fn run(arguments: Arguments) -> Result<()> {
    arguments
        .operation
        .run(LevelFilter::INFO, serve(&arguments))
}

async fn serve(arguments: &Arguments) -> Result<()> {
    if let Some(assets) = &arguments.assets {
        server::require_readable_assets(assets)?;
    }
    let (ports, mut settings) = arguments
        .operation
        .open(arguments.listen, arguments.http_listen)?;
    settings.access = arguments.access.map(|access| match access {
        Access::Token => AccessFlag::TokenEverywhere,
        Access::Open => AccessFlag::OpenByDefault,
    });
    settings.assets = arguments.assets.clone();
    settings.page_access = match arguments.fleet_page {
        FleetPage::All => PageAccess::All,
        FleetPage::Local => PageAccess::Local,
        FleetPage::Off => PageAccess::Off,
    };
    settings.url = arguments.url.as_ref().map(values::base_url);
    settings.token_command =
        token_command(["--certs-dir".into(), arguments.certs_dir.clone().into()]);

    // The user's own certificate is read first, so that a mistake in it fails at once.
    let given_certificate = match (&arguments.cert, &arguments.key) {
        (Some(certificate), Some(key)) => {
            Some(ServerCert::from_files(certificate.clone(), key.clone())?)
        }
        _ => None,
    };
    let (snapshots, source_task) = match &arguments.dir {
        Some(directory) => watch_directory(directory, arguments, &mut settings)?,
        None => watch_cluster(arguments, &mut settings).await?,
    };
    // Ours is issued after the source has started, which fetches a shared CA.
    let certificate = match given_certificate {
        Some(certificate) => certificate,
        None => issue_certificate(arguments)?,
    };

    // With a shared CA, the controller makes the key for all replicas.
    let local_keys = KeyStore::Directory(arguments.certs_dir.clone());
    if !arguments.shared_ca
        && let Err(error) = local_keys.ensure().await
    {
        tracing::warn!("the server has no key for tokens: {error:#}");
    }
    settings
        .keys
        .insert(0, keys::watch_directory(arguments.certs_dir.clone()));
    server::run(ports, settings, certificate, snapshots, source_task).await
}

/// Starts watching a directory of manifests, and points the settings at it and at `--state-dir`.
fn watch_directory(
    manifests: &Path,
    arguments: &Arguments,
    settings: &mut Settings,
) -> Result<RunningSource> {
    settings.host_store = HostStore::in_directory(arguments.state_dir.clone());
    let files_dir = arguments.files.path().map(Path::to_owned);
    settings.source = Some(server::Source::Directory(manifests.to_owned()));
    let snapshots = directory::watch(manifests.to_owned(), files_dir, arguments.api)?;
    if let Some(path) = &arguments.secrets_dir {
        let key = MarkKey::in_directory(&arguments.certs_dir)?;
        let own_keys = [&arguments.certs_dir].into_iter().chain(&arguments.key);
        let directory = SecretsDirectory {
            path: path.clone(),
            own_keys: own_keys.cloned().collect(),
        };
        settings.secrets = Some(directory.watch(key)?);
    }
    state_dir::claim(arguments.state_dir.clone(), manifests.to_owned());
    Ok((snapshots, std::future::pending().boxed()))
}

/// Starts watching the cluster, and points the settings at its state and its token keys.
async fn watch_cluster(arguments: &Arguments, settings: &mut Settings) -> Result<RunningSource> {
    let (publisher, snapshots) = Publisher::new();
    let client = arguments.cluster.options().client().await?;
    if arguments.shared_ca {
        shared_ca::wait_and_copy(&arguments.certs_dir, &client).await?;
        settings.token_command = token_command(arguments.cluster.flags(client.default_namespace()));
    }
    settings.host_store = HostStore::Cluster(client.clone());
    settings.source = Some(server::Source::Cluster(client.clone(), arguments.api));
    settings.keys.push(keys::watch_cluster(client.clone()));
    let source_task = cluster::watch(client, arguments.api, publisher);
    Ok((snapshots, source_task.boxed()))
}

/// Has the CA in `--certs-dir` issue a certificate for the names of `--san` and `--url`.
fn issue_certificate(arguments: &Arguments) -> Result<Arc<ServerCert>> {
    let mut names = arguments.san.clone();
    if let Some(host) = arguments.url.as_ref().and_then(Uri::host)
        && let Ok(name) = authority::subject_name(host)
    {
        names.push(name);
    }
    ServerCert::from_authority(CertificateAuthority::new(
        arguments.certs_dir.clone(),
        &names,
    ))
}

/// Returns the start of a shell command that prints a token for this server. `flags` say where the key is.
fn token_command(flags: impl IntoIterator<Item = OsString>) -> String {
    let program = std::env::args_os().next().unwrap_or("pilotlight".into());
    let words = [program, "token".into()].into_iter().chain(flags);
    let quoted: Vec<String> = words
        .map(|word| for_shell(&word.to_string_lossy()))
        .collect();
    quoted.join(" ")
}
