//! `pilotlight install`.

use anyhow::Result;
use axum::http::Uri;
use clap::error::ErrorKind;

use super::{output, pointer};
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::{Dialect, mcs_compat};
use crate::install::{Expose, Installation, NAMESPACE};
use crate::k8s::kubernetes;

/// No image is published. With this name, no registry is asked for one.
const IMAGE: &str = concat!("localhost/pilotlight:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight install --image registry.example.com/pilotlight:1 \
    --url https://boot.example.com:22623 | kubectl apply -f -"
)]
pub(super) struct Arguments {
    /// The dialect of your manifests
    #[arg(long, value_enum, default_value_t = mcs_compat::DIALECT)]
    api: Dialect,

    /// The image that you have built from the Dockerfile
    #[arg(long, value_name = "IMAGE", default_value = IMAGE, value_parser = image)]
    image: String,

    /// [default: pilotlight-system]
    #[arg(short, long, value_name = "NAME", value_parser = own_namespace)]
    namespace: Option<String>,

    /// Where machines reach the server. Its certificate names that, and each pool gets Secrets with its user data
    #[arg(long, value_parser = pointer::server_url)]
    url: Option<Uri>,

    /// How machines that are not in the cluster reach the server
    #[arg(long, value_enum, default_value_t = Expose::Host)]
    expose: Expose,

    /// Also serve plain HTTP on the next port, and /var/lib/pilotlight-assets of the server's nodes
    #[arg(long)]
    netboot: bool,

    /// The server alone, beside OpenShift's operator, on port 22633 and with that operator's Secrets
    #[arg(long, conflicts_with_all = ["api", "namespace", "url", "netboot"])]
    drop_in: bool,
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-:@".contains(c));
    is_plain
        .then(|| text.to_owned())
        .filter(|_| !text.contains("://"))
        .ok_or("write REGISTRY/NAME:TAG, with no scheme")
}

fn own_namespace(text: &str) -> Result<String, &'static str> {
    if text == NODES_NAMESPACE {
        return Err("that namespace holds the nodes' ServiceAccounts; choose another");
    }
    kubernetes::namespace(text)
}

pub(super) fn run(
    Arguments {
        api,
        image,
        namespace,
        url,
        expose,
        netboot,
        drop_in,
    }: Arguments,
) -> Result<()> {
    if netboot && expose == Expose::NodePort && url.is_none() {
        let message = "--netboot with --expose nodeport needs --url, since the server does not know its node port\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit();
    }
    if image == IMAGE {
        output::note(format_args!(
            "note: the pods start only where {IMAGE} is loaded; build and push an image, and give --image"
        ));
    }
    if expose == Expose::Lb && url.is_none() && !drop_in {
        output::note(
            "note: once the load balancer has its address, install again with --url, for the certificate",
        );
    }
    let namespace = namespace.unwrap_or_else(|| {
        if drop_in {
            mcs_compat::NAMESPACE
        } else {
            NAMESPACE
        }
        .to_owned()
    });
    let installation = Installation {
        dialect: api,
        image,
        namespace,
        url: url.as_ref().map(pointer::base),
        expose,
        netboot,
    };
    output::documents(if drop_in {
        installation.drop_in_objects()
    } else {
        installation.objects()
    })
}
