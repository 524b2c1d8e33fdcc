//! A table of every machine that has a Host or has contacted the server.
//!
//! `load` fills the table, and this file turns it into rows.

mod load;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::load::{HostObject, read_in_any_dialect};
use crate::lifecycle::last_seen::LastSeen;
use crate::lifecycle::progress::{HostState, PendingRequest};
use crate::lifecycle::report::Running;
use crate::lifecycle::stage::{HostFacts, HostStage};
use crate::manifests::hosts::Hosts;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Boot, Host, Identifier};
use crate::rollout::slots::{Holder, Slots};
use crate::rollout::view::Versions;
use crate::rollout::{Node, Phase};
use crate::store::hosts::HostStore;

/// What is known about an installation's machines at one moment.
pub(crate) struct HostTable {
    pub loaded: LoadedManifests,
    /// The store that the machines' state was read from.
    pub store: HostStore,
    /// When each machine last contacted the server, the most recent first.
    pub last_seen: Vec<LastSeen>,
    pub slots: Slots,
    /// Why a Host cannot be used, by the Host's name.
    pub errors: BTreeMap<String, String>,
    /// The name of each Host's overlay, by the Host's name. Only a directory's table has these.
    pub overlay_names: HashMap<String, String>,
    /// Each Host's stored state, by the Host's name.
    pub states: HashMap<String, Arc<HostState>>,
    /// The cluster's nodes, by name. A Host's node has the Host's name.
    pub nodes: HashMap<String, Node>,
}

/// One machine. It is also the JSON that `hosts` prints and that the fleet page reads.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HostRow {
    /// The name of the machine's Host, if it has one.
    pub name: Option<String>,
    pub pool: Option<String>,
    /// The Host's label `rack`, with or without a prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,
    pub identifiers: Vec<Identifier>,
    /// The host name that a machine with no Host has reported.
    pub hostname: Option<String>,
    pub stage: HostStage,
    /// A sentence that explains the stage, or says what to do.
    pub detail: Option<String>,
    /// The Machine that has claimed the Host, as NAMESPACE/NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// That Machine's set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_set: Option<String>,
    /// The revision that the machine runs.
    pub revision: Option<String>,
    /// The address from which the machine last contacted the server.
    pub address: Option<IpAddr>,
    /// When the machine last contacted the server.
    pub seen: Option<Timestamp>,
    #[serde(flatten)]
    pub versions: Versions,
}

impl HostTable {
    /// Returns a Host's boot settings, merged over those of its pool's policy.
    pub fn boot_settings(&self, host: &Host) -> Option<Boot> {
        let policy = self.loaded.manifests.policy(&host.pool);
        let pool_settings = policy.and_then(|policy| policy.provisioning.boot.as_ref());
        host.merged_boot(pool_settings)
    }

    /// Adds the Hosts that a server remembers from files that can no longer be read.
    pub fn add_remembered_hosts(&mut self, remembered: &Hosts) {
        for (name, error) in &remembered.broken {
            if let Some(host) = remembered.all.get(name)
                && !self.loaded.hosts.all.contains_key(name)
            {
                self.loaded.hosts.all.insert(name.clone(), host.clone());
                self.errors.insert(name.clone(), format!("{error:#}"));
            }
        }
    }

    pub fn is_in_cluster(&self) -> bool {
        matches!(self.store, HostStore::Cluster(_))
    }

    /// Returns the install or boot that the Host's next network boot would start.
    pub fn pending_request(&self, host: &str) -> Option<PendingRequest> {
        self.states.get(host)?.pending_request(Timestamp::now())
    }

    /// Returns true if the Host's machine is applying an update. A machine that has failed or lost
    /// contact is not.
    pub fn is_updating(&self, host: &str) -> bool {
        if let Some(node) = self.nodes.get(host) {
            let agent = &node.agent;
            return node.is_ready && agent.phase == Phase::Working && !agent.awaits_reboot;
        }
        let state = self.states.get(host);
        let running = state.and_then(|state| state.running.as_ref());
        if running.is_some_and(|running| running.has_failed) {
            return false;
        }
        let mut slot_holders = self.slots.pools.values().flatten();
        slot_holders.any(|holder| holder.name == host && holder.id != Holder::id_for_host(host))
    }

    /// Returns a row for each Host, by name, and then for each other machine, the latest first.
    pub fn rows(&self) -> Vec<HostRow> {
        let mut last_seen_by_host: HashMap<&str, &LastSeen> = HashMap::new();
        let mut unknown_machines = Vec::new();
        for last_seen in &self.last_seen {
            match self.host_name(last_seen) {
                Some(host) => {
                    last_seen_by_host.entry(host).or_insert(last_seen);
                }
                None => unknown_machines.push(unknown_machine_row(last_seen)),
            }
        }
        let hosts = self.loaded.hosts.all.values();
        hosts
            .map(|host| self.host_row(host, last_seen_by_host.get(host.name()).copied()))
            .chain(unknown_machines)
            .collect()
    }

    /// Returns the name of a machine's Host, even one that was added after the machine was seen.
    fn host_name<'a>(&'a self, last_seen: &'a LastSeen) -> Option<&'a str> {
        if let Some(host) = &last_seen.host {
            return Some(host);
        }
        let matching = self.loaded.hosts.matching(&last_seen.identifiers);
        Some(matching.into_iter().next()?.name())
    }

    fn host_row(&self, host: &Host, last_seen: Option<&LastSeen>) -> HostRow {
        let name = host.name();
        let state = self.states.get(name).cloned().unwrap_or_default();
        let node = self.nodes.get(name);
        let facts = HostFacts {
            is_in_cluster: self.is_in_cluster(),
            error: self.errors.get(name).map(String::as_str),
            last_seen,
            ..HostFacts::in_cluster(host, &self.loaded.manifests, &state, node)
        };
        let report = facts.stage(Timestamp::now());
        let claim = state.claim.as_ref();
        let node_revision = node.and_then(|node| node.agent.current.clone());
        HostRow {
            name: Some(name.to_owned()),
            pool: Some(host.pool.clone()),
            rack: host.rack().cloned(),
            identifiers: host.identifiers.clone(),
            hostname: None,
            stage: report.stage,
            detail: report.detail,
            machine: claim
                .map(|claim| format!("{}/{}", claim.machine.namespace, claim.machine.name)),
            machine_set: claim.and_then(|claim| claim.set.clone()),
            revision: node_revision.or(reported_revision(state.running.as_ref())),
            address: last_seen.map(|last_seen| last_seen.address),
            seen: last_seen.map(|last_seen| last_seen.at),
            versions: facts.versions(),
        }
    }
}

/// Returns what a Host's state adds to its row, for `hosts describe` and the fleet page.
pub(crate) fn host_details(state: &HostState) -> serde_json::Value {
    let install = state.install.as_ref();
    serde_json::json!({
        "power": state.power,
        "hardware": state.hardware,
        "failure": install.and_then(|install| install.failure.as_ref()),
        "timeline": state.timeline,
    })
}

fn unknown_machine_row(last_seen: &LastSeen) -> HostRow {
    let running = last_seen.running.as_ref();
    HostRow {
        name: None,
        pool: last_seen.pool.clone(),
        rack: None,
        identifiers: last_seen.identifiers.clone(),
        hostname: last_seen.hostname.clone(),
        stage: HostStage::from_contact(Some(last_seen), running),
        detail: running.and_then(Running::failure).map(str::to_owned),
        machine: None,
        machine_set: None,
        revision: reported_revision(running),
        address: Some(last_seen.address),
        seen: Some(last_seen.at),
        versions: Versions {
            os: running.and_then(|running| running.os.clone()),
            kubelet: None,
        },
    }
}

/// Returns the revision in an agent's report, unless the agent has applied none yet.
fn reported_revision(running: Option<&Running>) -> Option<String> {
    let revision = &running?.revision;
    if revision.is_empty() {
        return None;
    }
    Some(revision.clone())
}
