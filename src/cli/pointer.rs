//! `pilotlight pointer`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use jiff::{SignedDuration, Timestamp};
use tracing_subscriber::filter::LevelFilter;

use super::{output, runtime};
use crate::api::pilotlight::stored::AUTHORITY_SECRET;
use crate::boot::token::{self, Claims};
use crate::boot::{pointer, quote};
use crate::ignition::Spec;
use crate::k8s::kubernetes;
use crate::model::is_object_name;
use crate::store::shared_ca;
use crate::tls::authority;
use crate::tls::pem::{self, CertInfo};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight pointer worker --url https://boot.example.com:22623 > worker.ign"
)]
pub(super) struct Arguments {
    /// The pool that the machine joins
    #[arg(value_parser = object_name)]
    pool: String,

    /// The Host that the machine is, in that pool
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    host: Option<String>,

    /// The machine's architecture, for a pool with `agent` [default: the server's]
    #[arg(long, value_name = "NAME", value_parser = ["x86_64", "aarch64"])]
    arch: Option<String>,

    /// Where machines reach the server, as https://HOST:PORT
    #[arg(long, env = "PILOTLIGHT_URL", value_parser = server_url)]
    url: Uri,

    /// The directory in which `serve` keeps ca.crt and tokens.key, unless --kubeconfig, --context or --namespace names a cluster
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR"
    )]
    certs_dir: PathBuf,

    #[command(flatten)]
    cluster: kubernetes::KubeArgs,

    /// The CA of a certificate of your own, in place of --certs-dir
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// Embed no CA, because machines trust the server's certificate already
    #[arg(long, conflicts_with = "ca")]
    no_ca: bool,

    /// A token from `pilotlight token` [default: a new one, signed with the server's key]
    #[arg(long, env = "PILOTLIGHT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// How long the new token is good. The machine's first boot must come before its end
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = super::token::life, conflicts_with = "token")]
    ttl: SignedDuration,

    /// Put in no token, for a pool with `access: Open`
    #[arg(long, conflicts_with = "ttl")]
    no_token: bool,

    /// The Ignition spec to write
    #[arg(long, value_name = "VERSION", default_value_t = Spec::V3_2)]
    spec: Spec,
}

pub(super) fn object_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text)
        .then(|| text.to_owned())
        .ok_or("such a name has lower-case letters, digits, `-` and `.`")
}

pub(super) fn server_url(text: &str) -> Result<Uri, &'static str> {
    let is_base = |url: &Uri| {
        let has_host = url.host().is_some_and(|host| !host.is_empty());
        matches!(url.scheme_str(), Some("http" | "https")) && has_host && url.query().is_none()
    };
    text.parse()
        .ok()
        .filter(is_base)
        .ok_or("write https://HOST:PORT")
}

/// Without the slash that `Uri` adds.
pub(super) fn base(url: &Uri) -> String {
    url.to_string().trim_end_matches('/').to_owned()
}

/// clap's own message would quote it.
pub(super) fn checked_token(text: Option<&str>) -> Result<Option<&str>> {
    let token = text.map(str::trim);
    ensure!(
        token.is_none_or(token::is_well_formed),
        "--token is not one that `pilotlight token` makes; is it cut short?"
    );
    Ok(token)
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let route = format!("/config/{}", arguments.pool);
    let url = arguments.url.to_string();
    let base = url.trim_end_matches('/').trim_end_matches(&route);
    ensure!(
        !base.contains("/config/"),
        "--url names the config of another pool; give only https://HOST:PORT"
    );
    let is_secure = arguments.url.scheme_str() == Some("https");
    let authorities = if is_secure && !arguments.no_ca {
        authorities(&arguments)?
    } else {
        Vec::new()
    };
    let token = match checked_token(arguments.token.as_deref())? {
        _ if arguments.no_token => None,
        Some(given) => Some(given.to_owned()),
        None => Some(runtime::briefly(LevelFilter::WARN, new_token(&arguments))?),
    };
    let query = [("host", &arguments.host), ("arch", &arguments.arch)];
    let url = quote::with_query(
        &format!("{base}{route}"),
        query
            .iter()
            .filter_map(|(key, it)| Some((*key, it.as_deref()?))),
    );
    output::result(&pointer::text(
        &url,
        &authorities,
        token.as_deref(),
        arguments.spec,
    )?)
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
        "note: the pointer holds a token that expires at {expires:.0}; --ttl sets that"
    ));
    Ok(token)
}

fn authorities(arguments: &Arguments) -> Result<Vec<String>> {
    if arguments.ca.is_none() && arguments.cluster.names_a_cluster() {
        let read =
            async { shared_ca::read(&arguments.cluster.installations_client().await?).await };
        let pair = runtime::briefly(LevelFilter::WARN, read)?;
        let [certificate, _] =
            pair.context("the cluster has no CA; has the controller started? Or give --ca")?;
        return pem::authorities_in(&certificate, Path::new(AUTHORITY_SECRET));
    }
    let own = arguments.certs_dir.join(authority::CA_CERTIFICATE);
    if arguments.ca.is_none() {
        ensure!(
            own.exists(),
            "there is no {}; start `pilotlight serve` once to make it, or give --certs-dir or --ca",
            own.display()
        );
        let host = arguments
            .url
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        if CertInfo::read(&arguments.certs_dir.join(authority::CERTIFICATE))
            .is_ok_and(|certificate| !certificate.covers(host))
        {
            output::note(format_args!(
                "warning: the server's certificate does not name {host}; start it with --san {host}"
            ));
        }
    }
    pem::authorities(arguments.ca.as_ref().unwrap_or(&own))
}
