//! `hosts retire`, which takes machines out for good, and `hosts unpark`, which makes them spares again.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::Api;

use super::install::install_disk;
use super::operator::{DEFAULT_GRACE, Operator};
use super::selection::{Selection, list_names};
use super::{boot_files, requests};
use crate::api::NodeObject;
use crate::bmc::Shutdown;
use crate::boot::token::TokenOwner;
use crate::cli::confirm::confirm;
use crate::cli::{output, values};
use crate::k8s::{delete_if_uid, send_optional};
use crate::lifecycle::power::{PowerState, Start};
use crate::lifecycle::progress::HostState;
use crate::lifecycle::service::{Retirement, RetirementStep};
use crate::model::{Host, InstallDisk};
use crate::rollout::{HostOutage, Node};
use crate::status::hosts::HostTable;
use crate::store::hosts::HostStore;

/// The request must outlast the slowest erasure.
const ERASURE_TTL: SignedDuration = SignedDuration::from_hours(72);
const ASSUME_OFF: &str = "if the BMC cannot be used, switch the machine off by hand, and run this \
                          again with --assume-off";

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    hosts: Selection,

    /// Also overwrite the install disk with zeros, in one more network boot. No other disk is touched
    #[arg(long)]
    erase: bool,

    /// Do not use the BMC: you have made sure that the machine is off
    #[arg(long, conflicts_with = "erase")]
    assume_off: bool,

    /// How many machines to work on at once. Their pool's budget limits the drains too
    #[arg(long, value_name = "COUNT", default_value = "32")]
    parallel: NonZeroUsize,

    /// How long the OS gets to shut down before its power is cut
    #[arg(long, value_name = "TIME", default_value = DEFAULT_GRACE, value_parser = values::duration)]
    grace: Duration,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Arguments {
    pub async fn run(&self, operator: &Operator) -> Result<()> {
        let table = &operator.table;
        let hosts = self.hosts.find(table)?;
        // With another --certs-dir than the server's, the revocation would go nowhere.
        ensure!(
            operator.has_key_store(),
            "the tokens cannot be revoked, since --certs-dir does not exist; give the server's"
        );
        if self.erase {
            let mut unerased = hosts.clone();
            unerased.retain(|host| !table.states[host.name()].is_erased());
            for host in &unerased {
                check_erasable(table, host)?;
            }
            boot_files::check(table, &unerased).await?;
        }
        if !self.yes {
            let erasure = if self.erase {
                ", and erases their install disks"
            } else {
                ""
            };
            confirm(&format!(
                "this drains and switches off {}, deletes their Nodes, revokes their tokens{erasure}",
                list_names(&hosts)
            ))?;
        }
        if self.erase {
            operator.ensure_key().await;
        }
        let retire = async |host: &Host| self.retire(operator, host).await;
        operator.for_each(&hosts, self.parallel.get(), retire).await
    }

    async fn retire(&self, operator: &Operator, host: &Host) -> Result<String> {
        // A machine that is off has nothing to drain, and its pods would never finish terminating.
        let mut is_off = self.assume_off;
        let mut is_out_of_service = self.assume_off;
        if self.assume_off {
            ensure!(
                operator.node(host).await?.is_none_or(|node| !node.is_ready),
                "its Node is Ready, so the machine is not off"
            );
        }
        cancel_other_requests(operator, host).await?;
        loop {
            let state = operator.state(host).await?;
            let node = operator.node(host).await?;
            let retirement = Retirement {
                state: &state,
                must_erase: self.erase,
                has_node: node.is_some(),
                is_out_of_service,
                is_off,
            };
            match retirement.next_step() {
                RetirementStep::LeaveService => {
                    operator
                        .leave_service(host, HostOutage::Retirement, || None)
                        .await?;
                    is_out_of_service = true;
                }
                RetirementStep::Erase => self.erase(operator, host).await?,
                RetirementStep::SwitchOff => {
                    self.switch_off(operator, host, &state).await?;
                    is_off = true;
                }
                RetirementStep::DeleteNode => delete_node(operator, host, node).await?,
                RetirementStep::Finish => return finish(operator, host, &state).await,
            }
        }
    }

    async fn erase(&self, operator: &Operator, host: &Host) -> Result<()> {
        let mut machine = operator.machine(host).await?;
        let is_on = machine.power_state().await? != PowerState::Off;
        match operator.review_start(host).await? {
            Start::UnderWay if is_on => {}
            Start::Parked(reason) => {
                bail!("it is parked, since {reason}; retire it without --erase, or unpark it first")
            }
            _ => {
                let disk = install_disk(&operator.table, host)?;
                let request = |state: &mut HostState| {
                    let now = Timestamp::now();
                    state.request_erasure(&host.identifiers, &disk, now, now + ERASURE_TTL);
                };
                operator.update(host, request).await?;
                operator.show(host, "booting from the network, to erase its disk");
                machine
                    .start_from_network(Shutdown::Graceful(self.grace))
                    .await?;
            }
        }
        operator.follow_start(host).await
    }

    async fn switch_off(&self, operator: &Operator, host: &Host, state: &HostState) -> Result<()> {
        let shutdown = if state.is_erased() {
            Shutdown::Forced
        } else {
            Shutdown::Graceful(self.grace)
        };
        operator.show(host, "switching off");
        let switch_off = async { operator.machine(host).await?.switch_off(shutdown).await };
        if let Err(error) = switch_off.await {
            bail!("it is out of service, and not retired yet: {error:#}; {ASSUME_OFF}");
        }
        Ok(())
    }
}

/// A name such as /dev/sda may be a data disk's in the next boot.
fn check_erasable(table: &HostTable, host: &Host) -> Result<()> {
    let name = host.name();
    requests::check_bootable(table, host)?;
    ensure!(
        host.bmc.is_some(),
        "--erase needs a `bmc`, which the Host {name} lacks"
    );
    install_disk(table, host)?;
    let disk = table.boot_settings(host).and_then(|boot| boot.install_disk);
    let may_move =
        matches!(&disk, Some(InstallDisk::Path(path)) if !path.starts_with("/dev/disk/"));
    ensure!(
        !may_move || table.states[name].installed_on.is_some(),
        "no install of {name} is on record, and its installDisk is a name that may be another \
         disk's in the next boot; give that Host's disk by its serial or WWN"
    );
    Ok(())
}

/// Cancels what else is requested of the Host, unless this carries on an earlier retirement.
async fn cancel_other_requests(operator: &Operator, host: &Host) -> Result<()> {
    let cancel = |state: &mut HostState| {
        if state.outage_cause() != Some(HostOutage::Retirement) {
            state.cancel_all_requests(Timestamp::now());
        }
    };
    operator.update(host, cancel).await
}

async fn delete_node(operator: &Operator, host: &Host, node: Option<Node>) -> Result<()> {
    let (HostStore::Cluster(client), Some(node)) = (&operator.table.store, node) else {
        return Ok(());
    };
    operator.show(host, "deleting its Node");
    let nodes = Api::<NodeObject>::all(client.clone());
    let deleted = send_optional(nodes.delete(&node.name, &delete_if_uid(&node.uid))).await;
    // A finalizer may keep the Node for a while.
    if deleted.context("cannot delete its Node")?.is_some() && operator.node(host).await?.is_some()
    {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

async fn finish(operator: &Operator, host: &Host, state: &HostState) -> Result<String> {
    let keys = operator.key_store();
    if !keys.read().await?.is_empty() {
        keys.revoke(TokenOwner::Host(host.name())).await?;
    }
    operator.release_slots(host).await?;
    let finish = |state: &mut HostState| state.finish_retirement(Timestamp::now());
    operator.update(host, finish).await?;
    let disk = if state.is_erased() {
        "its install disk is erased"
    } else {
        "its disk is as it was"
    };
    Ok(format!("retired; {disk}"))
}

pub(super) async fn unpark(table: &HostTable, selection: &Selection) -> Result<()> {
    for host in selection.find(table)? {
        let name = host.name();
        let unpark = |state: &mut HostState| state.unpark(Timestamp::now());
        let outcome = if table.store.update_state(name, unpark).await? {
            "it may be installed again"
        } else {
            "it is neither parked nor retired"
        };
        output::result(&format!("{name}: {outcome}"))?;
    }
    Ok(())
}
