//! Every machine that is known or has been seen, and how far each has come.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{Dialect, HOST, NodeObject, POLICY};
use crate::k8s::kubernetes;
use crate::lifecycle::last_seen::{LastSeen, Step};
use crate::lifecycle::progress::{HostState, PendingRequest, Running, Stage};
use crate::manifests::files;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Boot, Host, Identifier};
use crate::render;
use crate::render::host::PathIndex;
use crate::rollout::slots::Slots;
use crate::rollout::{Node, Phase};
use crate::store::hosts::{self, HostStore};
use crate::sys::disk::io_error_text;

pub(crate) struct HostTable {
    pub inventory: LoadedManifests,
    pub records: HostStore,
    pub sightings: Vec<LastSeen>,
    pub slots: Slots,
    /// All by Host.
    pub faults: BTreeMap<String, String>,
    progress: HashMap<String, HostState>,
    nodes: HashMap<String, Node>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostRow {
    /// None for a machine that has no Host.
    pub name: Option<String>,
    pub pool: Option<String>,
    pub identifiers: Vec<Identifier>,
    pub hostname: Option<String>,
    pub stage: &'static str,
    pub detail: Option<String>,
    pub revision: Option<String>,
    pub address: Option<IpAddr>,
    pub seen: Option<Timestamp>,
}

impl HostTable {
    pub async fn of_directory(directory: &Path, records: HostStore) -> Result<Self> {
        std::fs::read_dir(directory).map_err(|error| {
            anyhow!(
                "cannot read the directory {}: {}",
                directory.display(),
                io_error_text(&error)
            )
        })?;
        let mut census = Self::new(files::read_inventory([directory], None), records).await?;
        let manifests = census.inventory.valid_only();
        let mut pools = HashMap::new();
        for (name, host) in &census.inventory.hosts.all {
            let excerpts = || {
                render::pool(&manifests, &host.pool)
                    .ok()
                    .map(|it| PathIndex::of(Arc::new(it)))
            };
            let misfit = pools
                .entry(&host.pool)
                .or_insert_with(excerpts)
                .as_ref()
                .and_then(|it| it.check(&host.part).err());
            let progress = census.records.progress(name).await;
            let fault = misfit
                .map(|errors| errors.summary())
                .or(progress.as_ref().err().map(|it| format!("{it:#}")));
            fault
                .into_iter()
                .for_each(|fault| _ = census.faults.entry(name.clone()).or_insert(fault));
            census
                .progress
                .insert(name.clone(), progress.unwrap_or_default());
        }
        Ok(census)
    }

    pub async fn of_cluster(client: Client) -> Result<Self> {
        let list = async |kind| {
            let api = Api::<DynamicObject>::all_with(client.clone(), &crate::k8s::resource(kind));
            let listed = crate::k8s::list(api)
                .await
                .map_err(|error| anyhow!("cannot list {}: {error}", kind.plural))?;
            listed.ok_or_else(|| {
                anyhow!(
                    "the CRD of {} is not installed; run `pilotlight crds`",
                    kind.name
                )
            })
        };
        let hosts = list(&HOST).await?;
        let policies = list(&POLICY).await?;
        let objects = hosts
            .iter()
            .map(|it| (&HOST, it))
            .chain(policies.iter().map(|it| (&POLICY, it)));
        let readings: Vec<_> = objects
            .map(|(kind, object)| kubernetes::read(kind, object))
            .collect();
        let hosts: Vec<_> = hosts
            .iter()
            .map(|it| (it.metadata.name.clone().unwrap_or_default(), json!(it)))
            .collect();
        // Whoever may only arm Hosts can do without these.
        let nodes = crate::k8s::list(Api::<NodeObject>::all(client.clone()))
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let nodes = nodes.into_iter().filter_map(|object| {
            let read = Dialect::ALL.map(|dialect| dialect.protocol().read_node(object.clone()));
            read.into_iter()
                .max_by_key(|node| node.agent.current.is_some())
        });
        let hosts = hosts.iter().map(|(name, object)| (name, object));
        Self::of_objects(
            client,
            LoadedManifests::from_cluster(readings.iter(), None),
            hosts,
            nodes,
        )
        .await
    }

    /// Each Host comes with its name.
    pub async fn of_objects(
        client: Client,
        inventory: LoadedManifests,
        hosts: impl Iterator<Item = (&String, &Value)>,
        nodes: impl Iterator<Item = Node>,
    ) -> Result<Self> {
        let mut census = Self::new(inventory, HostStore::Cluster(client)).await?;
        for (name, host) in hosts {
            let uid = host["metadata"]["uid"].as_str();
            let status = &host["status"];
            census.faults.extend(
                status["fault"]
                    .as_str()
                    .map(|fault| (name.clone(), fault.to_owned())),
            );
            census.progress.insert(
                name.clone(),
                hosts::progress_of(uid, status).unwrap_or_default(),
            );
        }
        census.nodes = nodes.map(|node| (node.name.clone(), node)).collect();
        Ok(census)
    }

    async fn new(inventory: LoadedManifests, records: HostStore) -> Result<Self> {
        let faults = inventory
            .hosts
            .broken
            .iter()
            .map(|(name, fault)| (name.clone(), format!("{fault:#}")))
            .collect();
        let sightings = records.sightings().await?;
        let (progress, nodes) = Default::default();
        Ok(Self {
            inventory,
            slots: records.slots()?,
            records,
            sightings,
            faults,
            progress,
            nodes,
        })
    }

    pub fn boot_of(&self, host: &Host) -> Option<Boot> {
        host.boot_over(
            self.inventory
                .manifests
                .policy(&host.pool)
                .and_then(|policy| policy.provisioning.boot.as_ref()),
        )
    }

    pub fn pending_request(&self, host: &str) -> Option<PendingRequest> {
        self.progress.get(host)?.pending_request(Timestamp::now())
    }

    /// Whether the Host's machine is working on an update. One that has failed or gone silent is not.
    pub fn is_updating(&self, host: &str) -> bool {
        if let Some(node) = self.nodes.get(host) {
            return node.is_ready
                && node.agent.phase == Phase::Working
                && !node.agent.awaits_reboot;
        }
        let running = self
            .progress
            .get(host)
            .and_then(|progress| progress.running.as_ref());
        let has_failed = running.is_some_and(|running| running.has_failed);
        !has_failed
            && self
                .slots
                .pools
                .values()
                .flatten()
                .any(|holder| holder.name == host)
    }

    /// The Hosts by name, and then the other machines, the latest first.
    pub fn rows(&self) -> Vec<HostRow> {
        let hosts = &self.inventory.hosts;
        // One that was seen before it had a Host is that Host now.
        let host_of = |sighting: &LastSeen| {
            sighting.host.clone().or_else(|| {
                Some(
                    hosts
                        .matching(&sighting.identifiers)
                        .first()?
                        .name()
                        .to_owned(),
                )
            })
        };
        let latest: HashMap<_, _> = self
            .sightings
            .iter()
            .rev()
            .filter_map(|it| Some((host_of(it)?, it)))
            .collect();
        let strangers = self
            .sightings
            .iter()
            .filter(|sighting| host_of(sighting).is_none())
            .map(|sighting| HostRow {
                pool: sighting.pool.clone(),
                identifiers: sighting.identifiers.clone(),
                hostname: sighting.hostname.clone(),
                ..HostRow::of(Some(sighting), sighting.running.as_ref())
            });
        hosts
            .all
            .values()
            .map(|host| self.row(host, latest.get(host.name()).copied()))
            .chain(strangers)
            .collect()
    }

    fn row(&self, host: &Host, sighting: Option<&LastSeen>) -> HostRow {
        let HostState {
            install,
            boot,
            running,
            was_restored,
        } = self.progress.get(host.name()).cloned().unwrap_or_default();
        let now = Timestamp::now();
        let mut row = HostRow::of(sighting, running.as_ref());
        row.name = Some(host.name().to_owned());
        row.pool = Some(host.pool.clone());
        row.identifiers.clone_from(&host.identifiers);
        let disk = self
            .boot_of(host)
            .and_then(|boot| boot.install_disk)
            .unwrap_or_default();
        let node = self.nodes.get(host.name());
        let (stage, detail) = match (
            install.as_ref().map(|install| (install, install.stage)),
            node,
        ) {
            _ if self.faults.contains_key(host.name()) => {
                ("broken", self.faults.get(host.name()).cloned())
            }
            _ if was_restored => (
                "disarmed",
                Some(
                    "its state was restored from a copy, so its request may be over; make it again"
                        .to_owned(),
                ),
            ),
            _ if let Some(boot) = boot.filter(|boot| boot.is_due(&host.identifiers, now)) => (
                "may-boot",
                Some(format!(
                    "its next network boot runs in memory, until {:.0}",
                    boot.expires
                )),
            ),
            (Some((install, _)), _) if install.is_open() && !install.is_pending(now) => {
                let remedy = "`hosts install` renews it, and `--cancel` removes it";
                (
                    "expired",
                    Some(format!(
                        "its install request expired at {:.0}; {remedy}",
                        install.expires()
                    )),
                )
            }
            (Some((install, _)), _)
                if install.is_open() && !install.is_due(&host.identifiers, &disk, now) =>
            {
                (
                    "disarmed",
                    Some("its `match` or its disk has changed since it was armed".to_owned()),
                )
            }
            (Some((install, Stage::Armed)), _) => {
                let effect = if install.wipe {
                    "will be wiped"
                } else {
                    "is installed to if it is empty"
                };
                (
                    "armed",
                    Some(format!(
                        "{disk} {effect}; the request stands until {:.0}",
                        install.expires()
                    )),
                )
            }
            (Some((_, Stage::Refused)), _) => (
                "refused",
                Some(format!(
                    "{disk} holds a system or other data; `hosts install --wipe` overwrites it"
                )),
            ),
            (Some((_, Stage::Installing)), _) => ("installing", None),
            (Some((_, Stage::Installed)), _) => ("installed", None),
            (_, Some(node)) => (if node.is_ready { "ready" } else { "joined" }, None),
            (Some((_, Stage::Booted)), _) if running.is_none() => ("booted", None),
            _ => (row.stage, None),
        };
        let revision = node
            .and_then(|node| node.agent.current.clone())
            .or(row.revision.take());
        HostRow {
            stage,
            detail,
            revision,
            ..row
        }
    }
}

impl HostRow {
    fn of(sighting: Option<&LastSeen>, running: Option<&Running>) -> Self {
        let stage = match (running, sighting.map(|sighting| sighting.step)) {
            (
                Some(Running {
                    has_failed: true, ..
                }),
                _,
            ) => "failing",
            (
                Some(Running {
                    awaits_reboot: true,
                    ..
                }),
                _,
            ) => "awaits-reboot",
            (Some(_), _) => "running",
            (None, Some(Step::Config)) => "configured",
            (None, Some(_)) => "seen",
            (None, None) => "unseen",
        };
        let revision = running
            .map(|running| running.revision.clone())
            .filter(|name| !name.is_empty());
        Self {
            stage,
            revision,
            address: sighting.map(|it| it.address),
            seen: sighting.map(|it| it.at),
            ..Self::default()
        }
    }
}
