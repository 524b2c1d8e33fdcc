//! `hosts install` and `hosts boot`: the requests that decide what a Host's next network boot does.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use crate::cli::{output, token};
use crate::document::nearest;
use crate::lifecycle::progress::{HostState, PendingRequest};
use crate::model::Host;
use crate::status::hosts::HostTable;
use crate::store::hosts::HostStore;
use crate::store::keys::KeyStore;

#[derive(clap::Args)]
pub(super) struct Install {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// Overwrite a disk that holds a system or other data
    #[arg(long)]
    wipe: bool,

    /// How long the request stands, such as 30m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = token::life)]
    ttl: SignedDuration,

    /// Take the request back
    #[arg(long, conflicts_with_all = ["wipe", "ttl"])]
    cancel: bool,
}

#[derive(clap::Args)]
pub(super) struct Boot {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// How long the request stands, such as 30m, 24h or 7d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = token::life)]
    ttl: SignedDuration,

    /// Take the request back
    #[arg(long, conflicts_with = "ttl")]
    cancel: bool,
}

impl Install {
    /// All Hosts are checked before any is armed.
    pub async fn run(&self, census: &HostTable, certs_dir: &Path) -> Result<()> {
        if self.cancel {
            return cancel(census, &self.names, "armed", |progress| {
                progress.cancel(Timestamp::now())
            })
            .await;
        }
        let mut targets = Vec::new();
        for name in &self.names {
            let host = bootable_host(census, name)?;
            let disk = census.boot_of(host).and_then(|boot| boot.install_disk).with_context(|| {
                format!("the Host {name} needs a `boot` with a kernel and an installDisk, its own or its pool's")
            })?;
            targets.push((host, disk));
        }
        ensure_key(census, certs_dir).await;
        let now = Timestamp::now();
        let expires = now + self.ttl;
        let condition = if self.wipe {
            "whatever it holds"
        } else {
            "if that is empty"
        };
        for (host, disk) in targets {
            let name = host.name();
            census
                .records
                .change(name, |progress| {
                    progress.arm(&host.identifiers, &disk, self.wipe, now, expires)
                })
                .await?;
            output::result(&format!(
                "{name} is armed until {expires:.0}: its next network boot installs to {disk}, {condition}"
            ))?;
        }
        Ok(())
    }
}

impl Boot {
    /// All Hosts are checked before a boot is requested for any.
    pub async fn run(&self, census: &HostTable, certs_dir: &Path) -> Result<()> {
        if self.cancel {
            return cancel(
                census,
                &self.names,
                "allowed a boot in memory",
                HostState::cancel_boot,
            )
            .await;
        }
        let mut hosts = Vec::new();
        for name in &self.names {
            let host = bootable_host(census, name)?;
            ensure!(
                census.boot_of(host).is_some(),
                "the Host {name} needs a `boot` with a kernel, its own or its pool's"
            );
            if census.pending_request(name) == Some(PendingRequest::Install) {
                bail!(
                    "the Host {name} is armed for an install; run `pilotlight hosts install --cancel {name}` first"
                );
            }
            hosts.push(host);
        }
        ensure_key(census, certs_dir).await;
        let now = Timestamp::now();
        let expires = now + self.ttl;
        for host in hosts {
            let name = host.name();
            census
                .records
                .change(name, |progress| {
                    progress.request_boot(&host.identifiers, now, expires)
                })
                .await?;
            output::result(&format!(
                "{name} may boot once in memory, until {expires:.0}"
            ))?;
        }
        Ok(())
    }
}

/// `state` is what the Hosts are until `undo` has changed their progress.
async fn cancel(
    census: &HostTable,
    names: &[String],
    state: &str,
    undo: impl Fn(&mut HostState),
) -> Result<()> {
    let hosts = names
        .iter()
        .map(|name| named(census, name))
        .collect::<Result<Vec<_>>>()?;
    for host in hosts {
        let change = |progress: &mut HostState| {
            let before = progress.clone();
            undo(progress);
            *progress != before
        };
        let has_changed = census.records.change(host.name(), change).await?;
        let ending = if has_changed { " any more" } else { "" };
        output::result(&format!("{} is not {state}{ending}", host.name()))?;
    }
    Ok(())
}

fn named<'a>(census: &'a HostTable, name: &str) -> Result<&'a Host> {
    let all = &census.inventory.hosts.all;
    if let Some(host) = all.get(name) {
        return Ok(host);
    }
    let hint =
        nearest(name, all.keys().map(String::as_str)).map(|near| format!("; did you mean {near}?"));
    bail!(
        "there is no Host {}{}",
        name.escape_debug(),
        hint.unwrap_or_default()
    )
}

/// Fails unless the server would know the Host's machine at its next network boot, and no update is about to cause one.
fn bootable_host<'a>(census: &'a HostTable, name: &str) -> Result<&'a Host> {
    let host = named(census, name)?;
    if let Some(fault) = census.faults.get(name) {
        bail!("the Host {name} is broken: {fault}");
    }
    ensure!(
        !census.inventory.broken_policies.contains(&host.pool),
        "the PoolPolicy {} is broken",
        host.pool
    );
    ensure!(
        !host.identifiers.is_empty(),
        "the Host {name} has no `match`, so no machine would be taken for it"
    );
    if census.is_updating(name) {
        let remedy = match census.records {
            HostStore::Directory(..) => {
                format!(", or run `pilotlight hosts release {name}` if it will not")
            }
            HostStore::Cluster(_) => String::new(),
        };
        bail!(
            "the Host {name} is in the middle of an update that may reboot it; wait for it to finish{remedy}"
        );
    }
    Ok(host)
}

/// The server signs the machine's token. Someone who may only arm Hosts need not be able to read its key.
async fn ensure_key(census: &HostTable, certs_dir: &Path) {
    let store = match &census.records {
        HostStore::Cluster(client) => KeyStore::Cluster(client.clone()),
        HostStore::Directory(..) if certs_dir.exists() => KeyStore::Directory(certs_dir.to_owned()),
        HostStore::Directory(..) => return,
    };
    if let Err(error) = token::signing_keys(&store).await {
        output::note(format_args!("warning: {error:#}"));
    }
}
