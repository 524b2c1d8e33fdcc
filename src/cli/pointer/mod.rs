//! `pilotlight pointer`: prints the small Ignition config that sends a machine to the server, with the
//! CA to trust and a token.

mod verify;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use jiff::{SignedDuration, Timestamp};
use tracing_subscriber::filter::LevelFilter;

use super::files_dir::FilesDir;
use super::hosts::selection::unknown_name;
use super::installation::StateDir;
use super::kube_args::KubeArgs;
use super::{output, runtime, values};
use crate::api::pilotlight::stored::CA_SECRET;
use crate::boot::token::Claims;
use crate::boot::{pointer, quote};
use crate::ignition::Spec;
use crate::k8s::reader::ClusterReader;
use crate::manifests::files::load_paths;
use crate::render::no_such_pool;
use crate::store::shared_ca;
use crate::tls::authority;
use crate::tls::pem::{self, CertInfo};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight pointer worker --url https://boot.example.com:22623 > worker.ign"
)]
pub(super) struct Arguments {
    /// The pool that the machine joins
    #[arg(value_parser = values::object_name)]
    pool: String,

    /// The name of the machine's Host, which must be in the pool
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    host: Option<String>,

    /// The machine's architecture, for a pool that sets `agent` [default: the server's architecture]
    #[arg(long, value_name = "NAME", value_parser = ["x86_64", "aarch64"])]
    arch: Option<String>,

    /// The URL at which machines reach the server, as https://HOST:PORT
    #[arg(long, env = "PILOTLIGHT_URL", value_parser = values::server_url)]
    url: Uri,

    /// The server's directory of manifests, in which the pool and the Host must be
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR")]
    dir: Option<PathBuf>,

    #[command(flatten)]
    files: FilesDir,

    #[command(flatten)]
    state: StateDir,

    /// Ask the server at --url whether it would answer the machine, and print nothing if it would not
    #[arg(long)]
    verify: bool,

    /// The directory in which `serve` keeps ca.crt and tokens.key, unless --kubeconfig, --context or --namespace names a cluster
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    #[command(flatten)]
    cluster: KubeArgs,

    /// Embed this CA instead of the one in --certs-dir, if the server uses your own certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// Embed no CA, because machines trust the server's certificate already
    #[arg(long, conflicts_with = "ca")]
    no_ca: bool,

    /// A token from `pilotlight token` [default: a new one, signed with the server's key]
    #[arg(long, env = "PILOTLIGHT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// How long the new token is valid. The machine's first boot must come within that time
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::lifetime, conflicts_with = "token")]
    ttl: SignedDuration,

    /// Embed no token, for a pool with `access: Open`
    #[arg(long, conflicts_with = "ttl")]
    no_token: bool,

    /// The Ignition spec version to write
    #[arg(long, value_name = "VERSION", default_value_t = Spec::V3_2)]
    spec: Spec,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    runtime::run_command(LevelFilter::WARN, print_pointer(&arguments))
}

async fn print_pointer(arguments: &Arguments) -> Result<()> {
    let url = config_url(arguments)?;
    if arguments.cluster.names_a_cluster() {
        check_pool_in_cluster(arguments).await?;
    } else if let Some(directory) = &arguments.dir {
        check_names_in_directory(arguments, directory)?;
    } else if let Some(directory) = arguments.state.served_manifests()
        && let Err(error) = check_names_in_directory(arguments, &directory)
    {
        // This is no error, since the pointer may be for another server.
        output::note(format_args!(
            "warning: in {}, which the server on this machine serves, {error}",
            directory.display()
        ));
    }
    warn_if_port_is_missing(&arguments.url);
    let needs_ca = arguments.url.scheme_str() == Some("https") && !arguments.no_ca;
    let ca_certs = if needs_ca {
        ca_certs(arguments).await?
    } else {
        Vec::new()
    };
    let token = match values::checked_token(arguments.token.as_deref())? {
        _ if arguments.no_token => None,
        Some(given) => Some(given.to_owned()),
        None => Some(new_token(arguments).await?),
    };
    if arguments.verify {
        verify::ask_server(&url, &arguments.pool, &ca_certs, token.as_deref())?;
    }
    output::result(&pointer::config_json(
        &url,
        &ca_certs,
        token.as_deref(),
        arguments.spec,
    )?)
}

/// Fails if the directory lacks the pool or the Host, unless a file that cannot be read may have them.
fn check_names_in_directory(arguments: &Arguments, directory: &Path) -> Result<()> {
    let loaded = load_paths([directory], arguments.files.path(), None);
    if let Some(error) = loaded.unreadable_files().next() {
        output::note(format_args!("warning: the pool is not checked: {error:#}"));
        return Ok(());
    }
    let pool = arguments.pool.as_str();
    let pools = Vec::from_iter(loaded.manifests.pools().map(|pool| pool.name()));
    ensure!(pools.contains(&pool), no_such_pool(pool, &pools));
    let Some(name) = &arguments.host else {
        return Ok(());
    };
    let hosts = &loaded.hosts.all;
    let Some(host) = hosts.get(name) else {
        bail!(unknown_name("Host", name, hosts.keys().map(String::as_str)));
    };
    ensure!(
        host.pool == pool,
        "the Host {name} is in pool {}, and not in {pool}",
        host.pool
    );
    Ok(())
}

/// Fails if the cluster has pools, and this one is not among them. Not every user may list them.
async fn check_pool_in_cluster(arguments: &Arguments) -> Result<()> {
    let list_pools = async {
        let client = arguments.cluster.options().client().await?;
        let reader = ClusterReader::new(client, None).await?;
        reader.objects(reader.dialect.pool_kind()).await
    };
    let objects = list_pools.await.unwrap_or_default();
    let names = objects
        .iter()
        .filter_map(|pool| pool.metadata.name.as_deref());
    let pools = Vec::from_iter(names);
    let pool = arguments.pool.as_str();
    ensure!(
        pools.is_empty() || pools.contains(&pool),
        no_such_pool(pool, &pools)
    );
    Ok(())
}

fn warn_if_port_is_missing(url: &Uri) {
    if url.port().is_none() && url.scheme_str() == Some("https") {
        output::note(
            "warning: --url has no port, so machines will ask port 443, while the server's default \
             is 22623; write the port that you mean",
        );
    }
}

/// Returns the URL of the machine's config. `--url` may end in the pool's route already.
fn config_url(arguments: &Arguments) -> Result<String> {
    let route = format!("/config/{}", arguments.pool);
    let given = values::base_url(&arguments.url);
    let base = given.trim_end_matches(&route);
    ensure!(
        !base.contains("/config/"),
        "--url names the config of another pool; give only https://HOST:PORT"
    );
    let mut query = Vec::new();
    if let Some(host) = &arguments.host {
        query.push(("host", host.as_str()));
    }
    if let Some(arch) = &arguments.arch {
        query.push(("arch", arch.as_str()));
    }
    Ok(quote::with_query(&format!("{base}{route}"), query))
}

async fn new_token(arguments: &Arguments) -> Result<String> {
    let store = super::token::key_store(&arguments.certs_dir, &arguments.cluster).await?;
    let expires = Timestamp::now() + arguments.ttl;
    let mut claims = Claims::for_pool(&arguments.pool, expires);
    claims.host = arguments.host.clone();
    // A key that was made here would be unknown to the server, and the machine would stop at a 401.
    let token = store.read().await?.sign(&claims).with_context(|| {
        format!(
            "there is no key for tokens in {store}; start the server once, name its --certs-dir or --kubeconfig, \
             or give --token, or --no-token for an open pool"
        )
    })?;
    output::note(format_args!(
        "note: the pointer holds a token that expires at {expires:.0}; use --ttl to change that"
    ));
    Ok(token)
}

/// Returns the CA certificates to embed: from `--ca`, else from the cluster, else from `--certs-dir`.
async fn ca_certs(arguments: &Arguments) -> Result<Vec<String>> {
    if let Some(path) = &arguments.ca {
        return pem::read_ca_certs(path);
    }
    if arguments.cluster.names_a_cluster() {
        let client = arguments.cluster.options().installation_client().await?;
        let stored = shared_ca::read(&client).await?;
        let [certificate, _key] =
            stored.context("the cluster has no CA; has the controller started? Or give --ca")?;
        return pem::parse_ca_certs(&certificate, Path::new(CA_SECRET));
    }
    let path = arguments.certs_dir.join(authority::CA_CERTIFICATE);
    ensure!(
        path.exists(),
        "there is no {}; start `pilotlight serve` once to make it, or give --certs-dir or --ca",
        path.display()
    );
    warn_if_certificate_lacks_host(arguments);
    pem::read_ca_certs(&path)
}

fn warn_if_certificate_lacks_host(arguments: &Arguments) {
    let host = arguments
        .url
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    let certificate = CertInfo::read(&arguments.certs_dir.join(authority::CERTIFICATE));
    if certificate.is_ok_and(|certificate| !certificate.covers(host)) {
        output::note(format_args!(
            "warning: the server's certificate does not name {host}; start it with --san {host}"
        ));
    }
}
