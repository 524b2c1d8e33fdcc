//! `pilotlight controller`: its flags, and the set-up of its client, CA and webhook.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use axum::http::Uri;
use tracing_subscriber::filter::LevelFilter;

use super::kube_args::KubeArgs;
use super::output::Format;
use super::{runtime, values};
use crate::api::Dialect;
use crate::api::core::webhook::webhook_host;
use crate::controller::{self, Settings, UserData, Webhook};
use crate::http::address::Address;
use crate::http::{admin, listener};
use crate::store::shared_ca;
use crate::tls::authority::{CA_CERTIFICATE, CertificateAuthority};
use crate::tls::pem;
use crate::tls::server_cert::ServerCert;

const ADMIN_PORT: u16 = 22626;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight controller --url https://boot.example.com:22623 --ca certs/ca.crt"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    cluster: KubeArgs,

    /// The API dialect [default: detected from the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    api: Option<Dialect>,

    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:22626]
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_ADMIN_LISTEN")]
    admin_listen: Option<Address>,

    /// The log format
    #[arg(long, value_enum, default_value_t = Format::Text, env = "PILOTLIGHT_LOG_FORMAT")]
    log_format: Format,

    /// The node that this controller runs on, which is then updated last
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node: Option<String>,

    /// The pod that this controller runs in, which is never evicted [default: the hostname]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    pod: Option<String>,

    /// How long a BMC gets to answer one request
    #[arg(long, value_name = "TIME", default_value = "30s", env = "PILOTLIGHT_BMC_TIMEOUT", value_parser = values::duration)]
    bmc_timeout: Duration,

    /// Use the CA in the Secret pilotlight-ca. The CA and the token signing key are created if they are missing
    #[arg(long, env = "PILOTLIGHT_SHARED_CA", conflicts_with = "ca")]
    shared_ca: bool,

    /// The directory for a copy of the shared CA and for the webhook's certificate
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    /// Serve the validating webhook on this address
    #[arg(
        long,
        value_name = "ADDRESS",
        env = "PILOTLIGHT_WEBHOOK_LISTEN",
        requires = "shared_ca"
    )]
    webhook_listen: Option<Address>,

    /// The URL at which machines reach the server. If set, user data Secrets are created for each pool
    #[arg(long, env = "PILOTLIGHT_URL", value_parser = values::server_url, help_heading = "User data")]
    url: Option<Uri>,

    /// The CA of the server's certificate, unless machines trust it already
    #[arg(
        long,
        value_name = "FILE",
        env = "PILOTLIGHT_CA",
        requires = "url",
        help_heading = "User data"
    )]
    ca: Option<PathBuf>,

    /// Put a token into every pool's user data; use this if the server runs with the same flag
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        env = "PILOTLIGHT_ACCESS",
        help_heading = "User data"
    )]
    access: Option<Access>,

    /// The namespace for Machine API's Secrets [default: openshift-machine-api if it exists, otherwise the controller's namespace]
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_MACHINE_API_NAMESPACE", value_parser = values::object_name, help_heading = "User data")]
    machine_api_namespace: Option<String>,

    /// The namespace for Cluster API's Secrets [default: the controller's namespace]
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_CLUSTER_API_NAMESPACE", value_parser = values::object_name, help_heading = "User data")]
    cluster_api_namespace: Option<String>,

    /// The name of the Cluster API Cluster, used to label its Secrets
    #[arg(long, value_name = "NAME", default_value = "default", env = "PILOTLIGHT_CLUSTER_NAME", value_parser = values::object_name, help_heading = "User data")]
    cluster_name: String,
}

/// The one value of the controller's `--access`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Access {
    Token,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    if let Some(ca_file) = &arguments.ca {
        // A file that holds no CA is refused now, and not when the first pointer is written.
        pem::read_ca_certs(ca_file)?;
    }
    let settings = Settings {
        dialect: arguments.api,
        node_name: arguments.node.clone(),
        pod_name: arguments.pod.clone().or_else(hostname),
        user_data: user_data(&arguments),
        bmc_timeout: arguments.bmc_timeout,
    };
    // Each request under way has a connection of its own, and drains evict many pods at once.
    listener::raise_descriptor_limit();
    runtime::run_service(arguments.log_format, LevelFilter::INFO, async {
        let client = arguments.cluster.options().client().await?;
        if arguments.shared_ca {
            shared_ca::create_and_copy(&arguments.certs_dir, &client).await?;
        }
        let webhook = match arguments.webhook_listen {
            Some(address) => Some(bind_webhook(
                address,
                arguments.certs_dir,
                client.default_namespace(),
            )?),
            None => None,
        };
        let admin_port = admin::bind(arguments.admin_listen, ADMIN_PORT)?;
        controller::run(client, admin_port, webhook, settings).await
    })
}

/// Returns the settings for the pools' user data Secrets, or None without `--url`.
fn user_data(arguments: &Arguments) -> Option<UserData> {
    let url = arguments.url.as_ref()?;
    let ca_file = if arguments.shared_ca {
        Some(arguments.certs_dir.join(CA_CERTIFICATE))
    } else {
        arguments.ca.clone()
    };
    Some(UserData {
        url: values::base_url(url),
        needs_tokens: arguments.access.is_some(),
        ca_file,
        machine_api_namespace: arguments.machine_api_namespace.clone(),
        cluster_api_namespace: arguments.cluster_api_namespace.clone(),
        cluster_name: arguments.cluster_name.clone(),
    })
}

fn hostname() -> Option<String> {
    let system = rustix::system::uname();
    system.nodename().to_str().ok().map(str::to_owned)
}

fn bind_webhook(address: Address, certs_dir: PathBuf, namespace: &str) -> Result<Webhook> {
    let authority = CertificateAuthority::new(certs_dir, &[webhook_host(namespace)]);
    Ok(Webhook {
        socket: address.bind()?,
        certificate: ServerCert::from_authority(authority)?,
    })
}
