//! `pilotlight serve`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use axum::http::Uri;
use futures::FutureExt;
use tracing_subscriber::filter::LevelFilter;

use super::operation::Operation;
use super::pointer;
use crate::api::Dialect;
use crate::boot::quote::for_shell;
use crate::http::address::Address;
use crate::k8s::kubernetes;
use crate::server::page::PageAccess;
use crate::server::{self, AccessFlag};
use crate::source::{Publisher, cluster, directory};
use crate::store::hosts::HostStore;
use crate::store::keys::{self, KeyStore};
use crate::store::{shared_ca, state_dir};
use crate::sys::disk::io_error_text;
use crate::tls::authority::{self, CertificateAuthority};
use crate::tls::server_cert::ServerCert;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight serve --dir manifests --san boot.example.com\n  pilotlight serve --kubeconfig ~/.kube/config"
)]
pub(super) struct Arguments {
    /// Serve this directory of manifests, in place of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", conflicts_with_all = ["kubeconfig", "context"])]
    dir: Option<PathBuf>,

    #[command(flatten)]
    cluster: kubernetes::KubeArgs,

    /// The dialect [default: that of the manifests, or of the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    api: Option<Dialect>,

    /// Where to serve TLS
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = ":22623",
        env = "PILOTLIGHT_LISTEN"
    )]
    listen: Address,

    /// Also serve plain HTTP here
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_HTTP_LISTEN")]
    http_listen: Option<Address>,

    /// Where to keep the CA and the certificate that the server makes for itself
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    /// Take that CA from the cluster's Secret pilotlight-ca, which `controller --shared-ca` makes
    #[arg(long, env = "PILOTLIGHT_SHARED_CA", conflicts_with_all = ["dir", "cert"])]
    shared_ca: bool,

    /// A further name or address for that certificate; may be repeated
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_SAN", value_delimiter = ',', value_parser = authority::subject_name)]
    san: Vec<String>,

    /// A certificate of your own, in PEM, with its chain
    #[arg(
        long,
        value_name = "FILE",
        env = "PILOTLIGHT_CERT",
        requires = "key",
        conflicts_with = "san"
    )]
    cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_KEY", requires = "cert")]
    key: Option<PathBuf>,

    /// Where machines reach --listen, for the pointers that are served [default: the name that they used, with its port]
    #[arg(long, env = "PILOTLIGHT_URL", value_parser = pointer::server_url)]
    url: Option<Uri>,

    /// Serve this directory's kernels and images under /assets/
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_ASSETS")]
    assets: Option<PathBuf>,

    /// With --dir, where to keep what is known of machines. Replicas share it
    #[arg(long, value_name = "DIR", default_value = state_dir::DEFAULT, env = "PILOTLIGHT_STATE_DIR")]
    state_dir: PathBuf,

    /// Who gets the pools' configs [default: each PoolPolicy decides; without `access` there, a token is needed]
    #[arg(long, value_enum, ignore_case = true, env = "PILOTLIGHT_ACCESS")]
    access: Option<Access>,

    /// Who may see the fleet page, at / on --admin-listen
    #[arg(long, value_name = "WHO", value_enum, default_value_t = PageAccess::Local, env = "PILOTLIGHT_FLEET_PAGE")]
    fleet_page: PageAccess,

    #[command(flatten)]
    operation: Operation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Access {
    /// Every pool needs a token, whatever its policy says
    Token,
    /// A pool is open to anyone, unless its policy says otherwise
    Open,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    arguments.operation.run(LevelFilter::INFO, async {
        if let Some(assets) = &arguments.assets {
            fs::read_dir(assets).map_err(|error| {
                anyhow!(
                    "cannot read the directory {}: {}",
                    assets.display(),
                    io_error_text(&error)
                )
            })?;
        }
        let (ports, mut settings) = arguments
            .operation
            .open(arguments.listen, arguments.http_listen)?;
        settings.access = arguments.access.map(|access| match access {
            Access::Token => AccessFlag::TokenEverywhere,
            Access::Open => AccessFlag::OpenByDefault,
        });
        settings.assets = arguments.assets;
        settings.audience = arguments.fleet_page;
        settings.url = arguments.url.as_ref().map(pointer::base);
        settings.token_command =
            token_command(["--certs-dir".into(), arguments.certs_dir.clone().into()]);
        let given = arguments
            .cert
            .zip(arguments.key)
            .map(|(it, key)| ServerCert::from_files(it, key))
            .transpose()?;
        let (feed, source) = match arguments.dir {
            Some(dir) => {
                settings.records = HostStore::in_directory(arguments.state_dir.clone());
                settings.source = Some(server::Source::Directory(dir.clone()));
                let feed = directory::watch(dir.clone(), arguments.api)?;
                state_dir::claim(arguments.state_dir, dir);
                (feed, std::future::pending().boxed())
            }
            None => {
                let (publisher, feed) = Publisher::new();
                let client = arguments.cluster.client().await?;
                if arguments.shared_ca {
                    shared_ca::copy_into(&arguments.certs_dir, &client, false).await?;
                    settings.token_command =
                        token_command(arguments.cluster.flags(client.default_namespace()));
                }
                settings.records = HostStore::Cluster(client.clone());
                settings.source = Some(server::Source::Cluster(client.clone(), arguments.api));
                settings.keys.push(keys::watch_cluster(client.clone()));
                (
                    feed,
                    cluster::follow(client, arguments.api, true, publisher).boxed(),
                )
            }
        };
        let identity = given.map(Ok).unwrap_or_else(|| {
            let named = arguments
                .url
                .as_ref()
                .and_then(|url| authority::subject_name(url.host()?).ok());
            let names = [arguments.san, Vec::from_iter(named)].concat();
            ServerCert::from_authority(CertificateAuthority::new(
                arguments.certs_dir.clone(),
                &names,
            ))
        })?;
        // With a shared CA, the controller makes the key for all replicas.
        if !arguments.shared_ca
            && let Err(error) = KeyStore::Directory(arguments.certs_dir.clone())
                .ensure()
                .await
        {
            tracing::warn!("the server has no key for tokens: {error:#}");
        }
        settings
            .keys
            .insert(0, keys::watch_directory(arguments.certs_dir));
        server::run(ports, settings, identity, feed, source).await
    })
}

/// The start of a command that prints a token which this server accepts. The flags say where the key is.
fn token_command(flags: impl IntoIterator<Item = OsString>) -> String {
    let program = std::env::args_os().next().unwrap_or("pilotlight".into());
    let words = [program, "token".into()].into_iter().chain(flags);
    let quoted: Vec<String> = words
        .map(|word| for_shell(&word.to_string_lossy()))
        .collect();
    quoted.join(" ")
}
