//! The server that hands Ignition configs to booting machines.
//!
//! A request for a config is a lookup and a write. Whenever the source changes, `run` builds a new
//! `ResponseCache` of ready bytes and swaps it in. `routes` has the endpoints, and `auth` decides
//! who may call them. This file has the settings and the state that all requests share.

mod accept;
mod access;
mod asset_list;
mod auth;
mod body;
mod cache;
mod config_json;
mod error;
mod first_boot;
mod host_config;
mod host_state;
mod join;
mod last_seen;
mod metrics;
pub(crate) mod page;
mod pool_responses;
mod request;
mod routes;
mod run;
mod secrets;
mod startup_hint;

#[cfg(fuzzing)]
pub(crate) use self::routes::is_well_formed_report;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub(crate) use self::access::AccessFlag;
pub(crate) use self::cache::POOL_STATE_LOG;
use self::cache::ResponseCache;
use self::join::TokenRequests;
use self::last_seen::LastSeenWriter;
use self::metrics::Metrics;
use self::routes::agent_binary::AgentBinaries;
pub(crate) use self::routes::assets::{has_contents as has_asset, require_readable_assets};
pub(crate) use self::run::run;
use crate::boot::token::Keys;
use crate::http::listener::Limits;
use crate::ignition::{Config, Spec};
use crate::secrets::Secrets;
use crate::source::SnapshotReceiver;
use crate::store::hosts::HostStore;
use crate::sys::shutdown::Shutdown;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

/// The server's listening sockets. Machines use the first two, which are called the boot ports.
pub(crate) struct Ports {
    pub tls: TcpListener,
    pub plain: Option<TcpListener>,
    pub admin: Option<TcpListener>,
}

/// What the command line decides about a server.
pub(crate) struct Settings {
    pub tls: config::Profile,
    /// The limits of each boot port.
    pub limits: Limits,
    /// How long requests are still taken after readiness has failed.
    pub shutdown_delay: Duration,
    /// The spec for a client that asks for no version. If unset, it is the oldest spec from 3.2 up
    /// that can express the config.
    pub default_spec: Option<Spec>,
    /// Whether to log each request's `User-Agent` and `Accept`.
    pub logs_client_headers: bool,
    pub access: Option<AccessFlag>,
    /// The sets of keys, any of which can verify a token. Each is None until it has been read.
    pub keys: Vec<watch::Receiver<Option<Keys>>>,
    /// The secrets in `--secrets-dir`.
    pub secrets: Option<watch::Receiver<Secrets>>,
    /// For the start-up hint: a shell command that prints a token for the pool named after it.
    pub token_command: String,
    /// The URL of the TLS port, with no path. If unset, it is made from a request's `Host` header.
    pub url: Option<String>,
    /// The directory that is served at `/assets/`.
    pub assets: Option<PathBuf>,
    /// Added to the config of each new machine that gets the agent. No agent manages its entries.
    pub first_boot_config: Option<Config>,
    /// Stores the Hosts' state, the slots, and which machines have been seen.
    pub host_store: HostStore,
    /// None when the server stands in for OpenShift's machine-config-server.
    pub source: Option<Source>,
    /// Who may see the fleet page.
    pub page_access: page::PageAccess,
    /// Finds the errors and warnings that the fleet page lists.
    pub check: page::Check,
}

/// Where the manifests come from.
#[derive(Clone)]
pub(crate) enum Source {
    Directory(PathBuf),
    Cluster(kube::Client, Option<crate::api::Dialect>),
}

impl Settings {
    fn serves_directory(&self) -> bool {
        matches!(self.source, Some(Source::Directory(_)))
    }
}

/// The state that all requests share.
struct State {
    /// None until the source has been read.
    cache: ArcSwapOption<ResponseCache>,
    snapshots: SnapshotReceiver,
    certificate: Arc<ServerCert>,
    metrics: Metrics,
    last_seen: LastSeenWriter,
    page: page::Page,
    agent_binaries: AgentBinaries,
    settings: Settings,
    tls_port: u16,
    shutdown: Shutdown,
    /// None unless the source is a cluster.
    token_requests: Option<TokenRequests>,
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(header: &str) {
    _ = accept::requested_spec(header.lines());
    _ = accept::accepts_gzip(header.lines());
}
