//! `pilotlight token`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use tracing_subscriber::filter::LevelFilter;

use super::{output, pointer, runtime};
use crate::boot::token::{Claims, Keys, LONGEST_LIFE};
use crate::source::{keys, kubernetes};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight pointer worker --url https://boot.example.com:22623 --token \"$(pilotlight token worker --ttl 24h)\""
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

    /// Sign with a new key from now on. Tokens that are out stay good until they expire
    #[arg(long)]
    rotate: bool,

    /// Where the server keeps its keys, unless --kubeconfig, --context or --namespace names a cluster
    #[arg(long, value_name = "DIR", default_value = "certs", env = "PILOTLIGHT_CERTS_DIR")]
    certs_dir: PathBuf,

    #[command(flatten)]
    cluster: kubernetes::Access,
}

fn life(text: &str) -> Result<SignedDuration, &'static str> {
    let time = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    time.ok()
        .filter(|time| time.is_positive() && *time <= LONGEST_LIFE)
        .ok_or("write a time of at most 366 days, such as 1s, 10m, 24h or 7d")
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    if !arguments.cluster.names_a_cluster() {
        return print(&keys::in_directory(&arguments.certs_dir, arguments.rotate)?, &arguments);
    }
    runtime::briefly(LevelFilter::WARN, async {
        print(&keys::in_cluster(&arguments.cluster.installations_client().await?, arguments.rotate).await?, &arguments)
    })
}

fn print(keys: &Keys, arguments: &Arguments) -> Result<()> {
    if arguments.rotate {
        output::note("note: a new key signs from now on, and tokens that are out stay good until they expire");
    }
    let Some(pool) = &arguments.pool else { return Ok(()) };
    let (host, renews) = (arguments.host.clone(), arguments.renews);
    let claims = Claims { host, renews, ..Claims::for_pool(pool, Timestamp::now() + arguments.ttl) };
    output::result(&keys.sign(&claims).context("there is no key")?)
}
