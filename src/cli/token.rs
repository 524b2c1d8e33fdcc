//! `pilotlight token`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use tracing_subscriber::filter::LevelFilter;

use super::{output, pointer, runtime};
use crate::boot::token::{Claims, Keys, LONGEST_LIFE, TokenOwner};
use crate::k8s::kubernetes;
use crate::store::keys::KeyStore;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight token worker --ttl 24h\n  pilotlight token worker --host worker-7 --revoke"
)]
pub(super) struct Arguments {
    /// The pool whose config the token opens
    #[arg(value_parser = pointer::object_name, required_unless_present = "rotate")]
    pool: Option<String>,

    /// Only the config of this Host, in that pool
    #[arg(long, value_name = "NAME", value_parser = pointer::object_name, requires = "pool")]
    host: Option<String>,

    /// For `converge --token-file`, which exchanges it for newer ones. It provisions no machine
    #[arg(long, requires = "pool")]
    renews: bool,

    /// How long it is good, such as 10m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = life)]
    ttl: SignedDuration,

    /// Sign with a new key from now on. Tokens that are out stay good; --revoke ends them
    #[arg(long)]
    rotate: bool,

    /// End every token that is out for the --host, or else for the pool and all its Hosts, and print none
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
    cluster: kubernetes::KubeArgs,
}

pub(super) fn life(text: &str) -> Result<SignedDuration, &'static str> {
    let time = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    time.ok()
        .filter(|time| time.is_positive() && *time <= LONGEST_LIFE)
        .ok_or("write a time of at most 366 days, such as 1s, 10m, 24h or 7d")
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    runtime::briefly(LevelFilter::WARN, async {
        let store = key_store(&arguments.certs_dir, &arguments.cluster).await?;
        if arguments.rotate {
            store.rotate().await?;
            output::note(format_args!(
                "note: a new key in {store} signs from now on; tokens that are out stay good"
            ));
        }
        let Some(pool) = &arguments.pool else {
            return Ok(());
        };
        if arguments.revoke {
            return revoke(&store, pool, arguments.host.as_deref()).await;
        }
        let mut claims = Claims::for_pool(pool, Timestamp::now() + arguments.ttl);
        claims.host = arguments.host.clone();
        claims.renews = arguments.renews;
        output::result(
            &signing_keys(&store)
                .await?
                .sign(&claims)
                .context("there is no key")?,
        )
    })
}

async fn revoke(store: &KeyStore, pool: &str, host: Option<&str>) -> Result<()> {
    let (owner, in_words) = match host {
        Some(host) => (TokenOwner::Host(host), format!("the Host {host}")),
        None => (TokenOwner::Pool(pool), format!("pool {pool} and its Hosts")),
    };
    store.revoke(owner).await?;
    output::result(&format!("the tokens of {in_words} are revoked in {store}"))
}

/// The cluster's keys if the flags name a cluster, and else those in `certs_dir`.
pub(super) async fn key_store(
    certs_dir: &Path,
    cluster: &kubernetes::KubeArgs,
) -> Result<KeyStore> {
    if cluster.names_a_cluster() {
        return Ok(KeyStore::Cluster(cluster.installations_client().await?));
    }
    Ok(KeyStore::Directory(certs_dir.to_owned()))
}

/// Makes a key if there is none, and says so: that is often a sign of the wrong directory or namespace.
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
