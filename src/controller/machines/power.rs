//! Asks a Host's BMC for its power state, and sends it a claim's commands.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use jiff::Timestamp;

use super::bootstrap;
use super::fresh::{self, Fresh};
use super::steps::{Executor, Outcome};
use crate::api::machine;
use crate::bmc::{Machine, Shutdown};
use crate::lifecycle::claim::MachineId;
use crate::lifecycle::machines::task::{PowerCommand, Task};
use crate::lifecycle::power::PowerState;
use crate::lifecycle::progress::HostState;
use crate::manifests::hosts::Hosts;
use crate::secrets::bmc::CredentialSource;
use crate::store::hosts::HostStore;

/// How long an OS gets to shut down before its power is cut.
const GRACE: Duration = Duration::from_mins(2);

fn describe(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Executor {
    async fn open<'a>(
        &self,
        name: &str,
        hosts: &'a Hosts,
        store: &'a HostStore,
    ) -> Result<Machine<'a>> {
        let host = hosts.all.get(name).context("its Host cannot be read")?;
        let secrets = CredentialSource::Cluster(self.client.clone());
        Machine::open(host, hosts, store, &secrets, self.bmc_timeout).await
    }

    pub async fn probe(&self, name: &str, hosts: &Hosts) -> Result<PowerState, String> {
        let store = HostStore::Cluster(self.client.clone());
        let ask = async { self.open(name, hosts, &store).await?.power_state().await };
        ask.await.map_err(describe)
    }

    /// Records the command on the Host, and sends it.
    pub async fn command(
        &self,
        task: &Task,
        fresh: &Fresh,
        command: &PowerCommand,
        hosts: &Hosts,
    ) -> Result<Outcome> {
        let (Some(id), Some(name)) = (&task.machine, &task.host) else {
            return Ok(Outcome::Outdated);
        };
        let store = HostStore::Cluster(self.client.clone());
        let check_claim = || self.check_claim(id, name, &store).boxed_local();
        let mut machine = match self.open(name, hosts, &store).await {
            Ok(machine) => machine.guarded_by(&check_claim),
            Err(error) => return Ok(Outcome::NotCommanded(Err(describe(error)))),
        };
        let mut command = command.clone();
        if let PowerCommand::Start(order) = &mut command {
            match machine.power_state().await.map_err(describe) {
                Ok(PowerState::Off) => {}
                other => return Ok(Outcome::NotCommanded(other)),
            }
            if order.has_bootstrap_data {
                order.has_bootstrap_data = bootstrap::make_copy(self, id, fresh).await?;
            }
        }
        if let Outcome::Outdated = self.change_host(task, &command.record()).await? {
            return Ok(Outcome::Outdated);
        }
        let result = send(&mut machine, &command).await.map_err(describe);
        if let Err(reason) = &result {
            let text = format!("a power command has failed: {reason}");
            let record = |state: &mut HostState| state.timeline.record(Timestamp::now(), &text);
            // The Machine's status shows the reason too.
            _ = store.update_state(name, record).await;
        }
        Ok(Outcome::Commanded(result))
    }

    /// Reads both halves of the claim afresh. This comes before each request that changes anything.
    async fn check_claim(&self, id: &MachineId, host: &str, store: &HostStore) -> Result<()> {
        let object = fresh::machine(&self.client, id).await?;
        let machine = object.map(|object| machine::read_machine(id.kind, &object));
        let state = store.state(host).await?;
        let is_whole = machine.is_some_and(|machine| machine.host_name() == Some(host))
            && state
                .claim
                .as_ref()
                .is_some_and(|claim| claim.machine == *id);
        ensure!(is_whole, "its claim has ended");
        ensure!(
            state.other_outage().is_none(),
            "someone has taken its Host out of service"
        );
        Ok(())
    }
}

async fn send(machine: &mut Machine<'_>, command: &PowerCommand) -> Result<PowerState> {
    let shutdown = match command {
        PowerCommand::ShutDown => Shutdown::Graceful(GRACE),
        PowerCommand::CutPower => Shutdown::Forced,
        PowerCommand::Start(_) | PowerCommand::SwitchOn => {
            if let PowerCommand::Start(_) = command {
                machine.set_network_boot().await?;
            }
            machine.switch_on().await?;
            return Ok(PowerState::On);
        }
    };
    machine.switch_off(shutdown).await?;
    Ok(PowerState::Off)
}
