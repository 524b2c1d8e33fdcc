//! The flags and the start-up that `serve`, `start` and `bootstrap` have in common.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use tracing_subscriber::filter::LevelFilter;

use super::output::Format;
use super::{runtime, values};
use crate::http::address::Address;
use crate::http::admin;
use crate::http::listener::{self, Limits};
use crate::server::page::PageAccess;
use crate::server::{Ports, Settings};
use crate::store::hosts::HostStore;
use crate::store::state_dir;
use crate::tls::config;

const ADMIN_PORT: u16 = 22625;

/// File descriptors that connections may not use. They are for listeners, watches, manifests and certificates.
const SPARE_DESCRIPTORS: usize = 32 + admin::CONNECTIONS;

#[derive(clap::Args)]
#[command(next_help_heading = "Operation")]
pub(super) struct Operation {
    /// Where to serve /metrics, and for `serve` the fleet page [default: 127.0.0.1:22625]
    #[arg(long, value_name = "ADDRESS", env = "PILOTLIGHT_ADMIN_LISTEN")]
    admin_listen: Option<Address>,

    /// The log format
    #[arg(long, value_enum, default_value_t = Format::Text, env = "PILOTLIGHT_LOG_FORMAT")]
    log_format: Format,

    /// How long to keep serving after SIGTERM, while the readiness probe fails
    #[arg(long, value_name = "TIME", default_value = "3s", env = "PILOTLIGHT_SHUTDOWN_DELAY", value_parser = values::duration)]
    shutdown_delay: Duration,

    /// The maximum number of open connections on each boot port; further clients wait
    #[arg(
        long,
        value_name = "COUNT",
        default_value = "10000",
        env = "PILOTLIGHT_MAX_CONNECTIONS"
    )]
    max_connections: NonZeroUsize,

    /// The timeout for each of a client's first byte, TLS handshake and request headers
    #[arg(long, value_name = "TIME", default_value = "10s", env = "PILOTLIGHT_REQUEST_TIMEOUT", value_parser = values::timeout)]
    request_timeout: Duration,

    /// How long an idle connection may wait for its next request
    #[arg(long, value_name = "TIME", default_value = "60s", env = "PILOTLIGHT_IDLE_TIMEOUT", value_parser = values::timeout)]
    idle_timeout: Duration,

    /// How long a client may stop reading a response before it is disconnected
    #[arg(long, value_name = "TIME", default_value = "30s", env = "PILOTLIGHT_STALL_TIMEOUT", value_parser = values::timeout)]
    stall_timeout: Duration,
}

impl Operation {
    /// The settings of `demo`, whose one client may be very slow under emulation.
    pub fn for_demo(admin_listen: Address) -> Self {
        const PATIENCE: Duration = Duration::from_mins(5);
        const CONNECTIONS: NonZeroUsize = NonZeroUsize::new(100).expect("it is not zero");
        Self {
            admin_listen: Some(admin_listen),
            log_format: Format::Text,
            shutdown_delay: Duration::ZERO,
            max_connections: CONNECTIONS,
            request_timeout: PATIENCE,
            idle_timeout: PATIENCE,
            stall_timeout: PATIENCE,
        }
    }

    /// Runs the server with the log that the flags ask for.
    pub fn run(&self, level: LevelFilter, work: impl Future<Output = Result<()>>) -> Result<()> {
        runtime::run_service(self.log_format, level, work)
    }

    /// Binds the ports, and returns them with the server's default settings.
    pub fn open(&self, tls: Address, plain: Option<Address>) -> Result<(Ports, Settings)> {
        let descriptors = listener::raise_descriptor_limit();
        let tls = tls.bind()?;
        let plain = plain.map(Address::bind).transpose()?;
        // Each port gets its own share of the descriptors, so that a crowd on one cannot block the other.
        let boot_ports = if plain.is_some() { 2 } else { 1 };
        let share = descriptors.saturating_sub(SPARE_DESCRIPTORS).max(2) / boot_ports;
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
            logs_client_headers: false,
            access: None,
            keys: Vec::new(),
            token_command: String::new(),
            url: None,
            assets: None,
            host_store: HostStore::in_directory(state_dir::DEFAULT.into()),
            source: None,
            page_access: PageAccess::Off,
            check: crate::inspect::check::findings,
            secrets: None,
            first_boot_config: None,
        };
        let admin = admin::bind(self.admin_listen, ADMIN_PORT)?;
        Ok((Ports { tls, plain, admin }, settings))
    }
}
