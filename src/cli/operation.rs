//! The flags and the start-up that `serve`, `start` and `bootstrap` have in common.

use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use tracing_subscriber::filter::LevelFilter;

use super::{logging, runtime};
use crate::http::address::Address;
use crate::http::admin;
use crate::http::listener::{self, Limits};
use crate::server::page::PageAccess;
use crate::server::{Ports, Settings};
use crate::store::hosts::HostStore;
use crate::store::state_dir;
use crate::tls::config;

const ADMIN_PORT: u16 = 22625;

/// Kept free of connections: for listeners, watches, manifests and certificates.
const SPARE_DESCRIPTORS: usize = 32 + admin::CONNECTIONS;

#[derive(clap::Args)]
#[command(next_help_heading = "Operation")]
pub(super) struct Operation {
    /// Where to serve /metrics, and for `serve` the fleet page [default: 127.0.0.1:22625]
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_ADMIN_LISTEN")]
    admin_listen: Option<Address>,

    #[arg(long, value_enum, default_value_t = logging::Format::Text, env = "PILOTLIGHT_LOG_FORMAT")]
    log_format: logging::Format,

    /// After SIGTERM, how long to go on serving while readiness fails
    #[arg(long, value_name = "TIME", default_value = "3s", env = "PILOTLIGHT_SHUTDOWN_DELAY", value_parser = duration)]
    shutdown_delay: Duration,

    /// Open connections on each boot port; further clients wait
    #[arg(
        long,
        value_name = "COUNT",
        default_value = "10000",
        env = "PILOTLIGHT_MAX_CONNECTIONS"
    )]
    max_connections: std::num::NonZeroUsize,

    /// For a client to start, to shake hands, and to send its headers; each
    #[arg(long, value_name = "TIME", default_value = "10s", env = "PILOTLIGHT_REQUEST_TIMEOUT", value_parser = timeout)]
    request_timeout: Duration,

    /// For a client to send its next request
    #[arg(long, value_name = "TIME", default_value = "60s", env = "PILOTLIGHT_IDLE_TIMEOUT", value_parser = timeout)]
    idle_timeout: Duration,

    /// For a client to take more of its response
    #[arg(long, value_name = "TIME", default_value = "30s", env = "PILOTLIGHT_STALL_TIMEOUT", value_parser = timeout)]
    stall_timeout: Duration,
}

/// The one value of the controller's `--access`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Access {
    Token,
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse::<SignedDuration>()
        .or_else(|_| format!("{text}s").parse());
    let at_most_a_day = parsed
        .ok()
        .filter(|time| time.as_hours() <= 24)
        .and_then(|time| time.try_into().ok());
    at_most_a_day.ok_or("write a time of at most a day, such as 500ms, 10s or 2m")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("no client could be that quick")
}

impl Operation {
    pub fn run(&self, level: LevelFilter, work: impl Future<Output = Result<()>>) -> Result<()> {
        runtime::run_logged(self.log_format, level, work)
    }

    /// Opens the ports, and gives the settings of `serve`.
    pub fn open(&self, tls: Address, plain: Option<Address>) -> Result<(Ports, Settings)> {
        let descriptors = listener::raise_descriptor_limit();
        let tls = tls.bind()?;
        let plain = plain.map(Address::bind).transpose()?;
        // Each port has its own share, so that a crowd on one cannot shut the other.
        let share = descriptors.saturating_sub(SPARE_DESCRIPTORS).max(2)
            / (1 + usize::from(plain.is_some()));
        let limits = Limits {
            connections: self.max_connections.get().min(share),
            request: self.request_timeout,
            idle: self.idle_timeout,
            stall: self.stall_timeout,
        };
        let settings = Settings {
            tls: config::Profile::default(),
            limits,
            shutdown_delay: self.shutdown_delay,
            default_spec: None,
            logs_client: false,
            access: None,
            keys: Vec::new(),
            token_command: String::new(),
            url: None,
            assets: None,
            records: HostStore::in_directory(state_dir::DEFAULT.into()),
            source: None,
            audience: PageAccess::Off,
        };
        Ok((
            Ports {
                tls,
                plain,
                admin: admin::bind(self.admin_listen, ADMIN_PORT)?,
            },
            settings,
        ))
    }
}
