//! `pilotlight install`: prints the Kubernetes objects that install pilotlight in a cluster.

use anyhow::Result;
use axum::http::Uri;
use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::{output, values};
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::{Dialect, mcs_compat};
use crate::install::{Expose, Installation, NAMESPACE, ReleaseFile};

/// No image is published. With this name, no registry is asked for one.
const IMAGE: &str = concat!("localhost/pilotlight:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight install --image registry.example.com/pilotlight:1 \
    --url https://boot.example.com:22623 | kubectl apply -f -"
)]
pub(super) struct Arguments {
    /// The API dialect of your manifests
    #[arg(long, value_enum, default_value_t = mcs_compat::DIALECT)]
    api: Dialect,

    /// The image that you have built from the Dockerfile
    #[arg(long, value_name = "IMAGE", default_value = IMAGE, value_parser = image)]
    image: String,

    /// The namespace to install in [default: pilotlight-system]
    #[arg(short, long, value_name = "NAME", value_parser = install_namespace)]
    namespace: Option<String>,

    /// The URL at which machines reach the server. It is added to the server's certificate, and user data Secrets are created for each pool
    #[arg(long, value_parser = values::server_url)]
    url: Option<Uri>,

    /// How machines that are not in the cluster reach the server
    #[arg(long, value_enum, default_value_t = Expose::Host)]
    expose: Expose,

    /// Also serve plain HTTP on the next port, and serve boot assets from /var/lib/pilotlight-assets on the server's nodes
    #[arg(long)]
    netboot: bool,

    /// Also install Machine, MachineSet and MachineHealthCheck, and the kinds for Cluster API, so that the controller scales and heals bare metal
    #[arg(long)]
    machines: bool,

    /// Print one of the release files with which clusterctl adds the kinds for Cluster API to an installation
    #[arg(long, value_name = "FILE", value_enum, conflicts_with_all = ["api", "image", "url", "expose", "netboot", "machines", "drop_in"])]
    clusterctl: Option<ReleaseFile>,

    /// Install only the server, on port 22633, alongside OpenShift's operator and using that operator's Secrets
    #[arg(long, conflicts_with_all = ["api", "namespace", "url", "netboot", "machines"])]
    drop_in: bool,
}

impl ValueEnum for Expose {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Host, Self::NodePort, Self::Lb]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Host => ("host", "Port 22623 of the nodes that the server runs on"),
            Self::NodePort => (
                "nodeport",
                "Port 32623 of the nodes that the server runs on, through a NodePort Service",
            ),
            Self::Lb => ("lb", "Port 22623 of a Service of the type LoadBalancer"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl ValueEnum for ReleaseFile {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Components, Self::Metadata, Self::ClusterTemplate]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Components => "infrastructure-components",
            Self::Metadata => "metadata",
            Self::ClusterTemplate => "cluster-template",
        }))
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "/._-:@".contains(character);
    if text.is_empty() || !text.chars().all(is_allowed) || text.contains("://") {
        return Err("write REGISTRY/NAME:TAG, with no scheme");
    }
    Ok(text.to_owned())
}

fn install_namespace(text: &str) -> Result<String, &'static str> {
    if text == NODES_NAMESPACE {
        return Err("that namespace holds the nodes' ServiceAccounts; choose another");
    }
    values::namespace(text)
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let has_url = arguments.url.is_some();
    if arguments.netboot && arguments.expose == Expose::NodePort && !has_url {
        output::exit_with_usage_error(
            "--netboot with --expose nodeport needs --url, since the server does not know its node port",
        );
    }
    if arguments.image == IMAGE && arguments.clusterctl.is_none() {
        output::note(format_args!(
            "note: the pods start only where {IMAGE} is loaded; build and push an image, and give --image"
        ));
    }
    if arguments.expose == Expose::Lb && !has_url && !arguments.drop_in {
        output::note(
            "note: once the load balancer has its address, install again with --url, so that the certificate names that address",
        );
    }
    let default_namespace = if arguments.drop_in {
        mcs_compat::NAMESPACE
    } else {
        NAMESPACE
    };
    let installation = Installation {
        dialect: arguments.api,
        image: arguments.image,
        namespace: arguments.namespace.unwrap_or(default_namespace.to_owned()),
        url: arguments.url.as_ref().map(values::base_url),
        expose: arguments.expose,
        netboot: arguments.netboot,
        machines: arguments.machines,
    };
    if let Some(file) = arguments.clusterctl {
        return match file {
            ReleaseFile::Components => output::documents(installation.clusterctl_components()),
            ReleaseFile::Metadata => output::documents([ReleaseFile::metadata()]),
            ReleaseFile::ClusterTemplate => {
                output::result(ReleaseFile::CLUSTER_TEMPLATE.trim_end())
            }
        };
    }
    if arguments.drop_in {
        return output::documents(installation.mcs_compat_objects());
    }
    output::documents(installation.objects())
}
