//! `pilotlight serve`.

use std::path::PathBuf;

use anyhow::Result;
use futures::FutureExt;
use tracing_subscriber::filter::LevelFilter;

use super::operation::Operation;
use crate::api::Dialect;
use crate::net::address::Address;
use crate::net::authority::{self, Authority};
use crate::net::identity::Identity;
use crate::server;
use crate::source::{Publisher, cluster, directory, kubernetes};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight serve --dir manifests --san boot.example.com\n  pilotlight serve --kubeconfig ~/.kube/config"
)]
pub(super) struct Arguments {
    /// Serve this directory of manifests, in place of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", conflicts_with_all = ["kubeconfig", "context"])]
    dir: Option<PathBuf>,

    #[command(flatten)]
    cluster: kubernetes::Access,

    /// The dialect [default: that of the manifests, or of the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    api: Option<Dialect>,

    /// Where to serve TLS
    #[arg(long, value_name = "ADDRESS", default_value = ":22623", env = "PILOTLIGHT_LISTEN")]
    listen: Address,

    /// Also serve plain HTTP here
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_HTTP_LISTEN")]
    http_listen: Option<Address>,

    /// Where to keep the CA and the certificate that the server makes for itself
    #[arg(long, value_name = "DIR", default_value = "certs", env = "PILOTLIGHT_CERTS_DIR")]
    certs_dir: PathBuf,

    /// A further name or address for that certificate; may be repeated
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_SAN", value_delimiter = ',', value_parser = authority::subject_name)]
    san: Vec<String>,

    /// A certificate of your own, in PEM, with its chain
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_CERT", requires = "key", conflicts_with = "san")]
    cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", env = "PILOTLIGHT_KEY", requires = "cert")]
    key: Option<PathBuf>,

    #[command(flatten)]
    operation: Operation,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    arguments.operation.run(LevelFilter::INFO, async {
        let (ports, settings) = arguments.operation.open(arguments.listen, arguments.http_listen)?;
        let (feed, source) = match arguments.dir {
            Some(dir) => (directory::watch(dir, arguments.api)?, std::future::pending().boxed()),
            None => {
                let (publisher, feed) = Publisher::new();
                (feed, cluster::follow(arguments.cluster.client().await?, arguments.api, true, publisher).boxed())
            }
        };
        let identity = match arguments.cert.zip(arguments.key) {
            Some((certificate, key)) => Identity::from_files(certificate, key)?,
            None => Identity::from_authority(Authority::new(arguments.certs_dir, &arguments.san))?,
        };
        server::run(ports, settings, identity, feed, source).await
    })
}
