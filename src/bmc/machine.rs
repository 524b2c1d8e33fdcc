//! One Host's machine, as its BMC controls it.
//!
//! Before each command, the BMC is asked which machine it has, and the command is recorded in the
//! Host's state. A command has succeeded only when the BMC shows the new power state.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::error::BmcError;
use super::redfish::{Redfish, Reset, Resource};
use super::trust;
use crate::ignition::sha256;
use crate::lifecycle::power::{PowerState, check_identity};
use crate::lifecycle::progress::HostState;
use crate::manifests::hosts::Hosts;
use crate::model::Host;
use crate::secrets::bmc::CredentialSource;
use crate::store::hosts::HostStore;

/// A change of power may take as long as this many requests.
const TIMEOUTS_FOR_A_CHANGE: u32 = 4;
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// How a machine that is on is switched off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shutdown {
    /// Its OS is asked to shut down, and its power is cut if that takes longer than this.
    Graceful(Duration),
    Forced,
}

pub(crate) struct Machine<'a> {
    host: &'a Host,
    all_hosts: &'a Hosts,
    store: &'a HostStore,
    redfish: Redfish,
    /// Changes with the BMC's address and with the credentials, and reveals nothing of them.
    login_id: String,
    change_timeout: Duration,
    guard: Option<Guard<'a>>,
}

/// Is asked before each command, and stops it by failing.
type Guard<'a> = &'a dyn Fn() -> LocalBoxFuture<'a, Result<()>>;

impl<'a> Machine<'a> {
    /// Reads the Host's settings and credentials, and sends nothing yet. `timeout` is for each request.
    pub async fn open(
        host: &'a Host,
        all_hosts: &'a Hosts,
        store: &'a HostStore,
        secrets: &CredentialSource,
        timeout: Duration,
    ) -> Result<Self> {
        let bmc = host.bmc.as_deref().context("the Host has no `bmc`")?;
        let address = bmc
            .redfish_address()
            .map_err(|error| anyhow!("`bmc.address`: {error}"))?;
        let pinned_hash = bmc
            .pinned_hash()
            .map_err(|error| anyhow!("`bmc.fingerprint`: {error}"))?;
        let name = bmc.credentials_name.as_deref();
        let name = name.context("the Host's `bmc` has no `credentialsName`")?;
        let credentials = secrets.read(name).await?;

        let login = format!("{} {name} {}", address.url, credentials.version);
        let login_id = format!("{:.16}", sha256(login.as_bytes()));
        let state = store.state(host.name()).await?;
        ensure!(
            state.refused_login.as_ref() != Some(&login_id),
            "the BMC has refused the credentials in {name}; they are not tried again until that \
             secret has been written anew, since more tries could lock the account"
        );
        let tls = trust::client_config(pinned_hash, credentials.ca_pem.as_deref())?;
        let connection = Connection::new(address.url.clone(), tls, &credentials, timeout);
        Ok(Self {
            host,
            all_hosts,
            store,
            redfish: Redfish::new(connection, address),
            login_id,
            change_timeout: timeout.saturating_mul(TIMEOUTS_FOR_A_CHANGE),
            guard: None,
        })
    }

    pub fn guarded_by(self, guard: Guard<'a>) -> Self {
        let guard = Some(guard);
        Self { guard, ..self }
    }

    /// Returns the power state. Fails if the BMC is another machine's.
    pub async fn power_state(&mut self) -> Result<PowerState> {
        Ok(self.verified_system().await?.power_state())
    }

    pub async fn switch_on(&mut self) -> Result<()> {
        let mut state = self.power_state().await?;
        if state == PowerState::PoweringOff {
            state = self.wait_for(PowerState::Off, self.change_timeout).await?;
        }
        if !matches!(state, PowerState::On | PowerState::PoweringOn) {
            self.send(Reset::On, PowerState::On).await?;
        }
        self.require(PowerState::On).await
    }

    pub async fn switch_off(&mut self, shutdown: Shutdown) -> Result<()> {
        let mut state = self.power_state().await?;
        if let Shutdown::Graceful(grace) = shutdown
            && state != PowerState::Off
        {
            match self.send(Reset::GracefulShutdown, PowerState::Off).await {
                Ok(()) => state = self.wait_for(PowerState::Off, grace).await?,
                // Not every BMC has this command.
                Err(error) if error.downcast_ref().and_then(BmcError::status).is_some() => {}
                Err(error) => return Err(error),
            }
        }
        if state != PowerState::Off {
            self.send(Reset::ForceOff, PowerState::Off).await?;
        }
        self.require(PowerState::Off).await
    }

    /// Starts the machine from the network for its install request, and counts that start.
    ///
    /// The machine is switched off first, since a BMC takes no boot setting while the firmware starts.
    pub async fn start_from_network(&mut self, shutdown: Shutdown) -> Result<()> {
        self.switch_off(shutdown).await?;
        self.set_network_boot().await?;
        self.record(|state| state.record_start(Timestamp::now()))
            .await?;
        self.switch_on().await
    }

    /// Makes the next start, and no later one, a start from the network.
    pub async fn set_network_boot(&mut self) -> Result<()> {
        let system = self.verified_system().await?;
        self.record_command("a one-time network boot").await?;
        let result = self.redfish.boot_from_network_once(&system).await;
        let result = self.checked(result).await;
        result.context("cannot set a network boot")
    }

    /// Sends a power command, unless the machine has come to the `wanted` state by itself.
    async fn send(&mut self, reset: Reset, wanted: PowerState) -> Result<()> {
        let system = self.verified_system().await?;
        if system.power_state() == wanted {
            return Ok(());
        }
        self.record_command(&format!("the command {reset:?}"))
            .await?;
        let result = self.redfish.reset(&system, reset).await;
        // A BMC may refuse a command because the machine has just reached that state.
        if result.as_ref().is_err_and(|error| error.status().is_some())
            && self.read_system().await?.power_state() == wanted
        {
            return Ok(());
        }
        self.checked(result).await
    }

    async fn require(&mut self, wanted: PowerState) -> Result<()> {
        let state = self.wait_for(wanted, self.change_timeout).await?;
        if state != wanted {
            bail!("the machine should be {wanted} by now, and its BMC says {state}");
        }
        Ok(())
    }

    /// Polls until the machine is in the `wanted` state, or `limit` has passed. Returns the last state.
    async fn wait_for(&mut self, wanted: PowerState, limit: Duration) -> Result<PowerState> {
        let started = Instant::now();
        let mut pause = FIRST_POLL;
        loop {
            let state = self.read_system().await?.power_state();
            if state == wanted || started.elapsed() >= limit {
                self.record_power(state).await;
                return Ok(state);
            }
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }

    /// Reads the system, and checks that it is this Host's machine and no other's.
    async fn verified_system(&mut self) -> Result<Resource> {
        let system = self.read_system().await?;
        let identifiers = self.redfish.identifiers(&system).await;
        let identifiers = self.checked(identifiers).await?;
        let matching = self.all_hosts.matching(&identifiers);
        let matching = matching.iter().map(|host| host.name());
        check_identity(self.host.name(), &identifiers, matching)
            .map_err(|error| anyhow!("{error}, so it is sent no command"))?;
        self.record_power(system.power_state()).await;
        Ok(system)
    }

    async fn read_system(&mut self) -> Result<Resource> {
        let result = self.redfish.system().await;
        self.checked(result).await
    }

    /// Records a refused login, so that it is not repeated.
    async fn checked<T>(&self, result: Result<T, BmcError>) -> Result<T> {
        if let Err(error @ BmcError::LoginRefused) = &result {
            let record = |state: &mut HostState| {
                state.refused_login = Some(self.login_id.clone());
                state.timeline.record(Timestamp::now(), error.to_string());
            };
            let recorded = self.record(record).await;
            recorded.with_context(|| format!("{error}, and that cannot be recorded"))?;
        }
        Ok(result?)
    }

    async fn record_command(&self, command: &str) -> Result<()> {
        if let Some(guard) = self.guard {
            guard().await?;
        }
        let text = format!("its BMC is sent {command}");
        self.record(|state| state.timeline.record(Timestamp::now(), text.as_str()))
            .await
    }

    /// A user who may only read Hosts can still ask for their power state.
    async fn record_power(&self, power: PowerState) {
        _ = self
            .record(|state| state.record_power(power, Timestamp::now()))
            .await;
    }

    async fn record(&self, change: impl FnMut(&mut HostState)) -> Result<()> {
        self.store.update_state(self.host.name(), change).await
    }
}
