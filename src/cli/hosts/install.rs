//! `hosts install`: requests the install of Hosts, and with `--now` starts their machines.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::Semaphore;

use super::operator::{DEFAULT_GRACE, Operator};
use super::selection::{Selection, list_names};
use super::{boot_files, requests};
use crate::bmc::Shutdown;
use crate::cli::confirm::{confirm, has_terminal};
use crate::cli::{output, values};
use crate::lifecycle::power::{PowerState, Start};
use crate::lifecycle::progress::HostState;
use crate::model::Host;
use crate::rollout::HostOutage;
use crate::rollout::slots::{Holder, Slots};
use crate::status::hosts::HostTable;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    hosts: Selection,

    /// Start the machines from the network through their BMCs. One that is in service is drained first
    #[arg(long)]
    now: bool,

    /// Show each machine's progress until it has booted. Exit with 1 if one fails or is stuck
    #[arg(long)]
    wait: bool,

    /// Overwrite a disk that holds a system or other data
    #[arg(long)]
    wipe: bool,

    /// How long the request is valid, such as 30m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::lifetime)]
    ttl: SignedDuration,

    /// With --now, how many machines to drain and switch on at once
    #[arg(long, value_name = "COUNT", default_value = "8")]
    parallel: NonZeroUsize,

    /// With --now, how long an installed OS gets to shut down before its power is cut
    #[arg(long, value_name = "TIME", default_value = DEFAULT_GRACE, value_parser = values::duration)]
    grace: Duration,

    /// Do not ask before --now --wipe
    #[arg(short, long)]
    yes: bool,

    /// Cancel the request
    #[arg(long, conflicts_with_all = ["wipe", "ttl", "now", "wait"])]
    cancel: bool,
}

/// What the Hosts of one `--now` share.
struct Batch {
    /// Has a permit for each machine that may be drained or switched on at once.
    turns: Semaphore,
    /// A machine that was in its pool has not come back, so no other is taken out.
    has_lost_machine: Cell<bool>,
}

impl Arguments {
    /// Nothing is changed unless all Hosts are fit.
    pub async fn run(&self, operator: &Operator) -> Result<()> {
        let table = &operator.table;
        let hosts = self.hosts.find(table)?;
        if self.cancel {
            return cancel(table, &hosts).await;
        }
        for host in &hosts {
            requests::check_bootable(table, host)?;
            requests::check_may_start(table, host)?;
            install_disk(table, host)?;
            if !self.now {
                requests::check_not_updating(table, host)?;
            }
        }
        if self.now {
            return self.start_all(operator, &hosts).await;
        }
        operator.ensure_key().await;
        for host in &hosts {
            output::result(&self.request(operator, host).await?)?;
        }
        if !self.wait {
            return Ok(());
        }
        let follow = async |host: &Host| {
            operator.follow_start(host).await?;
            Ok("booted".to_owned())
        };
        operator.for_each(&hosts, hosts.len(), follow).await
    }

    /// Stores the request, and returns a sentence that describes it.
    async fn request(&self, operator: &Operator, host: &Host) -> Result<String> {
        let disk = install_disk(&operator.table, host)?;
        let now = Timestamp::now();
        let expires = now + self.ttl;
        let request = |state: &mut HostState| {
            state.request_install(&host.identifiers, &disk, self.wipe, now, expires);
        };
        operator.update(host, request).await?;
        let condition = if self.wipe {
            "erasing any data on it"
        } else {
            "if that disk is empty"
        };
        Ok(format!(
            "{} is armed until {expires:.0}: its next network boot installs to {disk}, {condition}",
            host.name()
        ))
    }

    async fn start_all(&self, operator: &Operator, hosts: &[&Host]) -> Result<()> {
        let without_bmc: Vec<&Host> = hosts
            .iter()
            .copied()
            .filter(|host| host.bmc.is_none())
            .collect();
        ensure!(
            without_bmc.is_empty(),
            "--now needs a `bmc`, which these Hosts lack: {}",
            list_names(&without_bmc)
        );
        let serving = operator.serving(hosts).await?;
        ensure!(
            self.wipe || serving.is_empty(),
            "these machines are in service, and only --wipe installs over their system: {}",
            list_names(&serving)
        );
        boot_files::check(&operator.table, hosts).await?;
        if self.wipe && !self.yes && (has_terminal() || !serving.is_empty()) {
            let mut action = format!("this overwrites the install disk of {}", list_names(hosts));
            if !serving.is_empty() {
                action += &format!(". In service now: {}", list_names(&serving));
            }
            confirm(&action)?;
        }
        operator.ensure_key().await;
        let batch = Batch {
            turns: Semaphore::new(self.parallel.get().min(hosts.len())),
            has_lost_machine: Cell::new(false),
        };
        let install = async |host: &Host| self.install_now(operator, host, &batch).await;
        operator.for_each(hosts, hosts.len(), install).await
    }

    async fn install_now(&self, operator: &Operator, host: &Host, batch: &Batch) -> Result<String> {
        let turn = batch.turns.acquire().await?;
        let is_in_pool = operator.is_in_pool(host).await?;
        let mut result = match operator.review_start(host).await? {
            Start::UnderWay if self.is_running(operator, host).await? => Ok(()),
            Start::Parked(reason) => return Err(operator.switch_off_parked(host, &reason).await),
            _ => {
                // A BMC that cannot be used is found before the node is drained.
                operator.machine(host).await?.power_state().await?;
                if is_in_pool {
                    self.leave_service(operator, host, batch).await?;
                }
                self.start(operator, host, is_in_pool).await
            }
        };
        drop(turn);
        // The next machine of a pool may get its slot only when this one is back.
        let must_follow = self.wait || is_in_pool;
        if result.is_ok() && must_follow {
            result = operator.follow_start(host).await;
        }
        if result.is_err() && is_in_pool {
            batch.has_lost_machine.set(true);
        }
        result?;
        let outcome = if must_follow { "booted" } else { "started" };
        Ok(outcome.to_owned())
    }

    /// A start that was recorded may never have been sent, or its machine may have been switched off.
    async fn is_running(&self, operator: &Operator, host: &Host) -> Result<bool> {
        let power = operator.machine(host).await?.power_state().await?;
        Ok(power != PowerState::Off)
    }

    async fn leave_service(&self, operator: &Operator, host: &Host, batch: &Batch) -> Result<()> {
        let must_stop = || {
            let reason = "it is left as it is, since another machine's reinstall has failed";
            batch.has_lost_machine.get().then_some(reason)
        };
        operator
            .leave_service(host, HostOutage::Reinstall, must_stop)
            .await
    }

    async fn start(&self, operator: &Operator, host: &Host, is_in_pool: bool) -> Result<()> {
        let shutdown = if is_in_pool {
            Shutdown::Graceful(self.grace)
        } else {
            Shutdown::Forced
        };
        let mut machine = operator.machine(host).await?;
        self.request(operator, host).await?;
        operator.show(host, "switching on, to boot from the network");
        machine.start_from_network(shutdown).await
    }
}

/// Returns the text form of the disk that the Host is installed to.
pub(super) fn install_disk(table: &HostTable, host: &Host) -> Result<String> {
    let disk = table.boot_settings(host).and_then(|boot| boot.install_disk);
    let disk = disk.with_context(|| {
        format!(
            "the Host {} needs a `boot` with a kernel and an installDisk, its own or its pool's",
            host.name()
        )
    })?;
    Ok(disk.to_string())
}

/// Cancels the installs, and gives back the machines that were taken out of service for them.
async fn cancel(table: &HostTable, hosts: &[&Host]) -> Result<()> {
    for host in hosts {
        if table.states[host.name()].outage_cause() == Some(HostOutage::Retirement) {
            let name = host.name();
            bail!("the Host {name} is being retired; `pilotlight hosts unpark {name}` ends that");
        }
    }
    let cancel = |state: &mut HostState| {
        let now = Timestamp::now();
        state.cancel_install(now);
        state.end_outage(HostOutage::Reinstall, now);
        state.starts = 0;
    };
    requests::cancel(table, hosts, "armed", cancel).await?;
    if !table.is_in_cluster() {
        let ids: Vec<String> = hosts
            .iter()
            .map(|host| Holder::id_for_host(host.name()))
            .collect();
        let release = |slots: &mut Slots| slots.release(|_, holder| ids.contains(&holder.id));
        table.store.update_slots(release).await?;
    }
    Ok(())
}
