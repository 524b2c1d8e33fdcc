//! `pilotlight token`: signs a token, revokes tokens, or rotates the signing key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use tracing_subscriber::filter::LevelFilter;

use super::kube_args::KubeArgs;
use super::{output, runtime, values};
use crate::boot::token::{Claims, Keys, TokenOwner};
use crate::store::keys::KeyStore;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight token worker --ttl 24h\n  pilotlight token worker --host worker-7 --revoke"
)]
pub(super) struct Arguments {
    /// The pool that the token gives access to
    #[arg(value_parser = values::object_name, required_unless_present = "rotate")]
    pool: Option<String>,

    /// Limit the token to the config of this Host, which must be in the pool
    #[arg(long, value_name = "NAME", value_parser = values::object_name, requires = "pool")]
    host: Option<String>,

    /// Print a renewable token for `converge --token-file`. It cannot provision a machine
    #[arg(long, requires = "pool")]
    renews: bool,

    /// How long the token is valid, such as 10m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::lifetime)]
    ttl: SignedDuration,

    /// Sign with a new key from now on. Existing tokens stay valid; use --revoke to invalidate them
    #[arg(long)]
    rotate: bool,

    /// Revoke all tokens of --host, or without it those of the pool and all its Hosts. No token is printed
    #[arg(long, requires = "pool", conflicts_with_all = ["renews", "ttl", "rotate"])]
    revoke: bool,

    /// Where the server keeps its keys, unless --kubeconfig, --context or --namespace names a cluster
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    #[command(flatten)]
    cluster: KubeArgs,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    runtime::run_command(LevelFilter::WARN, async {
        let store = key_store(&arguments.certs_dir, &arguments.cluster).await?;
        if arguments.rotate {
            rotate(&store).await?;
        }
        let Some(pool) = &arguments.pool else {
            return Ok(());
        };
        if arguments.revoke {
            return revoke(&store, pool, arguments.host.as_deref()).await;
        }
        let mut claims = Claims::for_pool(pool, Timestamp::now() + arguments.ttl);
        claims.host = arguments.host.clone();
        claims.renewable = arguments.renews;
        let keys = signing_keys(&store).await?;
        let token = keys.sign(&claims).context("there is no key for tokens")?;
        output::result(&token)
    })
}

async fn rotate(store: &KeyStore) -> Result<()> {
    let had_key = !store.read().await?.is_empty();
    store.rotate().await?;
    if had_key {
        output::note(format_args!(
            "note: a new key in {store} signs from now on; existing tokens stay valid"
        ));
    } else {
        output::note(format_args!(
            "warning: no key was replaced, since {store} had none; it has one now. \
             If the server reads another, give its --certs-dir or --kubeconfig"
        ));
    }
    Ok(())
}

async fn revoke(store: &KeyStore, pool: &str, host: Option<&str>) -> Result<()> {
    let (owner, description) = match host {
        Some(host) => (TokenOwner::Host(host), format!("the Host {host}")),
        None => (TokenOwner::Pool(pool), format!("pool {pool} and its Hosts")),
    };
    store.revoke(owner).await?;
    output::result(&format!(
        "the tokens of {description} are revoked in {store}"
    ))
}

/// Returns the cluster's key store if the flags name a cluster, and else the one in `certs_dir`.
pub(super) async fn key_store(certs_dir: &Path, cluster: &KubeArgs) -> Result<KeyStore> {
    if cluster.names_a_cluster() {
        return Ok(KeyStore::Cluster(
            cluster.options().installation_client().await?,
        ));
    }
    Ok(KeyStore::Directory(certs_dir.to_owned()))
}

/// Returns the keys. If there is none, it makes one and says so, because a missing key often means
/// the wrong directory or namespace.
pub(super) async fn signing_keys(store: &KeyStore) -> Result<Keys> {
    let is_new = store.read().await?.is_empty();
    let keys = store.ensure().await?;
    if is_new {
        output::note(format_args!(
            "note: made a new key in {store}; only a server that reads it accepts its tokens"
        ));
    }
    Ok(keys)
}
