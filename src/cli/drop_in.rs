//! `pilotlight start` and `pilotlight bootstrap`: the server under the flags of OpenShift's machine-config-server.

use std::net::IpAddr;
use std::path::{Component, PathBuf};

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing_subscriber::filter::LevelFilter;

use super::operation::Operation;
use crate::http::address::Address;
use crate::ignition::Spec;
use crate::k8s::kubernetes;
use crate::server::{self, Settings};
use crate::source::mcs_compat::{bootstrap, start};
use crate::source::{Publisher, SnapshotReceiver};
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight start --apiserver-url https://api-int.example.com:6443"
)]
pub(super) struct Start {
    /// The API server's URL, for the kubeconfig that machines get; `auto` takes the ControllerConfig's
    #[arg(long, value_name = "URL", env = "PILOTLIGHT_APISERVER_URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    apiserver_url: String,

    /// Holds the `token` and `ca.crt` for that kubeconfig
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/etc/mcs/bootstrap-token",
        env = "PILOTLIGHT_BOOTSTRAP_TOKEN_DIR"
    )]
    bootstrap_token_dir: PathBuf,

    #[command(flatten)]
    cluster: kubernetes::KubeArgs,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight bootstrap --server-basedir /etc/mcs/bootstrap")]
pub(super) struct Bootstrap {
    /// The directory that `render --bootstrap-dir` or OpenShift's installer wrote
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/etc/mcs/bootstrap",
        env = "PILOTLIGHT_SERVER_BASEDIR"
    )]
    server_basedir: PathBuf,

    /// The kubeconfig that machines get
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/kubernetes/kubeconfig",
        env = "PILOTLIGHT_BOOTSTRAP_KUBECONFIG"
    )]
    bootstrap_kubeconfig: PathBuf,

    /// A registry and the file of its CA, below the directory; may be repeated
    #[arg(long, value_name = "KEY=FILE", env = "PILOTLIGHT_BOOTSTRAP_CERTS", value_parser = registry)]
    bootstrap_certs: Vec<(String, PathBuf)>,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The port for TLS
    #[arg(
        long,
        value_name = "PORT",
        default_value_t = 22623,
        env = "PILOTLIGHT_SECURE_PORT"
    )]
    secure_port: u16,

    /// The port for plain HTTP
    #[arg(
        long,
        value_name = "PORT",
        default_value_t = 22624,
        env = "PILOTLIGHT_INSECURE_PORT"
    )]
    insecure_port: u16,

    /// The address of both ports [default: all]
    #[arg(long, value_name = "IP", env = "PILOTLIGHT_BIND_ADDRESS")]
    bind_address: Option<IpAddr>,

    /// The certificate, in PEM; reloaded when it changes
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/ssl/mcs/tls.crt",
        env = "PILOTLIGHT_CERT"
    )]
    cert: PathBuf,

    /// Its key
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/ssl/mcs/tls.key",
        env = "PILOTLIGHT_KEY"
    )]
    key: PathBuf,

    /// The oldest TLS version to take; those before 1.2 are never served
    #[arg(
        long,
        value_name = "VERSION",
        default_value = "VersionTLS12",
        env = "PILOTLIGHT_TLS_MIN_VERSION"
    )]
    #[arg(value_parser = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13", ""])]
    tls_min_version: String,

    /// The cipher suites for TLS 1.2, by their IANA names
    #[arg(long, value_name = "NAMES", value_delimiter = ',', env = "PILOTLIGHT_TLS_CIPHER_SUITES", value_parser = suite)]
    tls_cipher_suites: Vec<String>,

    /// A release's name, for the log
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_PAYLOAD_VERSION")]
    payload_version: Option<String>,

    /// Verbosity; from 4 up, debug lines are logged
    #[arg(
        long = "v",
        short = 'v',
        value_name = "LEVEL",
        default_value_t = 0,
        env = "PILOTLIGHT_V"
    )]
    verbosity: u32,

    #[command(flatten)]
    operation: Operation,
}

fn registry(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (key, file) = text.split_once('=').ok_or("write KEY=FILE")?;
    let is_clean = key.split('/').all(|part| !matches!(part, "" | "." | ".."))
        && !key.contains(char::is_control);
    // Go joins an absolute path onto the directory too.
    let file = PathBuf::from(file.trim_start_matches('/'));
    let stays_inside =
        file.components().all(|part| part != Component::ParentDir) && file.file_name().is_some();
    (is_clean && stays_inside)
        .then(|| (key.to_owned(), file))
        .ok_or("KEY is a registry's name, and FILE is below the base directory")
}

fn suite(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    (name.is_empty() || name.starts_with("TLS_"))
        .then(|| name.to_owned())
        .ok_or("IANA's names start with TLS_")
}

type Source = (SnapshotReceiver, BoxFuture<'static, Result<()>>);

pub(super) fn start(
    Start {
        apiserver_url,
        bootstrap_token_dir,
        cluster,
        common,
    }: Start,
) -> Result<()> {
    common.run(async {
        let (publisher, feed) = Publisher::new();
        let settings = start::Settings {
            api_server: apiserver_url,
            token_directory: bootstrap_token_dir,
        };
        Ok((
            feed,
            start::follow(cluster.client().await?, settings, publisher).boxed(),
        ))
    })
}

pub(super) fn bootstrap(
    Bootstrap {
        server_basedir,
        bootstrap_kubeconfig,
        bootstrap_certs,
        common,
    }: Bootstrap,
) -> Result<()> {
    common.run(async {
        let settings = bootstrap::Settings {
            directory: server_basedir,
            kubeconfig: bootstrap_kubeconfig,
            registries: bootstrap_certs,
        };
        Ok((bootstrap::watch(settings)?, std::future::pending().boxed()))
    })
}

impl Common {
    fn run(&self, source: impl Future<Output = Result<Source>>) -> Result<()> {
        self.operation.run(
            if self.verbosity >= 4 {
                LevelFilter::DEBUG
            } else {
                LevelFilter::INFO
            },
            async {
                let on = |port| {
                    self.bind_address.map_or(Address::Everywhere(port), |ip| {
                        Address::One((ip, port).into())
                    })
                };
                let identity = ServerCert::from_files(self.cert.clone(), self.key.clone())?;
                let (ports, settings) = self
                    .operation
                    .open(on(self.secure_port), Some(on(self.insecure_port)))?;
                let (feed, source) = source.await?;
                tracing::info!(
                    release = self.payload_version,
                    "standing in for OpenShift's machine-config-server"
                );
                let suites = self
                    .tls_cipher_suites
                    .iter()
                    .filter(|name| !name.is_empty())
                    .cloned()
                    .collect();
                let tls = config::Profile {
                    needs_1_3: self.tls_min_version == "VersionTLS13",
                    suites,
                };
                // OpenShift's clients send no token.
                let access = Some(server::AccessFlag::OpenByDefault);
                let settings = Settings {
                    tls,
                    access,
                    default_spec: Some(Spec::V2_2),
                    logs_client: true,
                    ..settings
                };
                server::run(ports, settings, identity, feed, source).await
            },
        )
    }
}
