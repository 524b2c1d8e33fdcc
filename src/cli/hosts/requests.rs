//! `hosts boot`, and what it shares with `hosts install`: both decide what a Host's next network
//! boot does.

use anyhow::{Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::operator::Operator;
use super::selection::Selection;
use crate::cli::{output, values};
use crate::lifecycle::progress::{HostState, PendingRequest};
use crate::model::Host;
use crate::status::hosts::HostTable;
use crate::store::hosts::HostStore;

#[derive(clap::Args)]
pub(super) struct Boot {
    #[command(flatten)]
    hosts: Selection,

    /// How long the request is valid, such as 30m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = values::lifetime)]
    ttl: SignedDuration,

    /// Cancel the request
    #[arg(long, conflicts_with = "ttl")]
    cancel: bool,
}

impl Boot {
    /// Requests a boot of each Host, or cancels that. Nothing is changed unless all Hosts are fit.
    pub async fn run(&self, operator: &Operator) -> Result<()> {
        let table = &operator.table;
        let hosts = self.hosts.find(table)?;
        if self.cancel {
            let description = "allowed a boot in memory";
            return cancel(table, &hosts, description, HostState::cancel_boot).await;
        }
        for host in &hosts {
            let name = host.name();
            check_bootable(table, host)?;
            check_may_start(table, host)?;
            check_not_updating(table, host)?;
            ensure!(
                table.boot_settings(host).is_some(),
                "the Host {name} needs a `boot` with a kernel, its own or its pool's"
            );
            if table.pending_request(name) == Some(PendingRequest::Install) {
                bail!(
                    "the Host {name} is armed for an install; run `pilotlight hosts install --cancel {name}` first"
                );
            }
        }
        operator.ensure_key().await;
        let now = Timestamp::now();
        let expires = now + self.ttl;
        for host in hosts {
            let name = host.name();
            table
                .store
                .update_state(name, |state| {
                    state.request_boot(&host.identifiers, now, expires)
                })
                .await?;
            output::result(&format!(
                "{name} may boot once in memory, until {expires:.0}"
            ))?;
        }
        Ok(())
    }
}

/// Cancels a request of each Host with `cancel_request`. `description` says what a Host with such
/// a request is, for the message.
pub(super) async fn cancel(
    table: &HostTable,
    hosts: &[&Host],
    description: &str,
    cancel_request: impl Fn(&mut HostState),
) -> Result<()> {
    for host in hosts {
        let change = |state: &mut HostState| {
            let before = state.clone();
            cancel_request(state);
            *state != before
        };
        let has_changed = table.store.update_state(host.name(), change).await?;
        let ending = if has_changed { " any more" } else { "" };
        output::result(&format!("{} is not {description}{ending}", host.name()))?;
    }
    Ok(())
}

/// Fails unless the server would recognise the Host's machine at its next network boot, and serve it.
pub(super) fn check_bootable(table: &HostTable, host: &Host) -> Result<()> {
    let name = host.name();
    if let Some(error) = table.errors.get(name) {
        bail!("the Host {name} is broken: {error}");
    }
    ensure!(
        !table.loaded.broken_policies.contains(&host.pool),
        "the PoolPolicy {} is broken",
        host.pool
    );
    ensure!(
        !host.identifiers.is_empty(),
        "the Host {name} has no `match`, so no machine can be identified as this Host"
    );
    Ok(())
}

/// Fails if the Host is parked or retired.
pub(super) fn check_may_start(table: &HostTable, host: &Host) -> Result<()> {
    let name = host.name();
    let state = table.states.get(name);
    if let Some(reason) = state.and_then(|state| state.reason_to_stay_off()) {
        bail!(
            "the Host {name} is not started, since {reason}; run `pilotlight hosts unpark {name}` first"
        );
    }
    Ok(())
}

/// Fails if an update is about to reboot the Host's machine.
pub(super) fn check_not_updating(table: &HostTable, host: &Host) -> Result<()> {
    let name = host.name();
    if table.is_updating(name) {
        let remedy = match table.store {
            HostStore::Directory(..) => {
                format!(", or run `pilotlight hosts release {name}` if it will not")
            }
            HostStore::Cluster(_) => String::new(),
        };
        bail!(
            "the Host {name} is in the middle of an update that may reboot it; wait for it to finish{remedy}"
        );
    }
    Ok(())
}
