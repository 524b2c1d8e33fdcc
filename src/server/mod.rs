//! The server that hands Ignition configs to booting machines.
//!
//! A request is a lookup and a write: whenever the source changes, a whole new catalog of ready
//! bytes replaces the old one.

mod accept;
mod access;
mod auth;
mod body;
mod cache;
mod first_boot;
mod host_config;
mod join;
mod metrics;
pub(crate) mod page;
mod routes;
mod run;
mod startup_hint;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

pub(crate) use self::access::AccessFlag;
use self::cache::Catalog;
use self::metrics::Metrics;
use self::routes::agent_binary::Programs;
pub(crate) use self::run::run;
use crate::boot::token::Keys;
use crate::http::listener::Limits;
use crate::ignition::Spec;
use crate::source::SnapshotReceiver;
use crate::store::hosts::HostStore;
use crate::sys::shutdown::Shutdown;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

pub(crate) struct Ports {
    pub tls: TcpListener,
    pub plain: Option<TcpListener>,
    pub admin: Option<TcpListener>,
}

pub(crate) struct Settings {
    pub tls: config::Profile,
    /// For each boot port.
    pub limits: Limits,
    /// How long requests are still taken after readiness has failed.
    pub shutdown_delay: Duration,
    /// For a client that asks for no version; unset, the oldest from 3.2 up that holds the config.
    pub default_spec: Option<Spec>,
    /// Log each request's `User-Agent` and `Accept`.
    pub logs_client: bool,
    pub access: Option<AccessFlag>,
    /// A token is good by any of these. Each is None until it has been read.
    pub keys: Vec<watch::Receiver<Option<Keys>>>,
    /// For the start-up hint: a shell command that prints a token for the pool whose name follows it.
    pub token_command: String,
    /// Where machines reach the TLS port, with no path; unset, by the name under which they reached us.
    pub url: Option<String>,
    pub assets: Option<PathBuf>,
    pub records: HostStore,
    /// None in the place of OpenShift's server.
    pub source: Option<Source>,
    pub audience: page::PageAccess,
}

#[derive(Clone)]
pub(crate) enum Source {
    Directory(PathBuf),
    Cluster(kube::Client, Option<crate::api::Dialect>),
}

/// What requests read.
struct State {
    /// None until the source has been read.
    catalog: ArcSwapOption<Catalog>,
    feed: SnapshotReceiver,
    identity: Arc<ServerCert>,
    metrics: Metrics,
    notes: mpsc::Sender<routes::report::Note>,
    page: page::Page,
    programs: Programs,
    settings: Settings,
    secure_port: u16,
    shutdown: Shutdown,
    token_requests: Option<join::TokenRequests>,
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(header: &str) {
    _ = (
        accept::spec(header.lines()),
        accept::takes_gzip(header.lines()),
    );
}
