//! A pool's sets of Machines, and the Hosts that those could have or have given up.

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Serialize;

use crate::api::machine::openshift;
use crate::lifecycle::stage::{HostFacts, HostStage};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineSupply {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machine_sets: Vec<SetView>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<String>,
    /// The claimable Hosts that are parked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<ParkedHost>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct SetView {
    /// As NAMESPACE/NAME.
    pub name: String,
    /// None for a set of Cluster API, which is known only from the claims of its Machines.
    pub desired: Option<usize>,
    /// How many Hosts its Machines have claimed.
    pub hosts: usize,
    pub ready: usize,
    /// Why it starts no machine.
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct ParkedHost {
    pub name: String,
    pub reason: String,
}

/// What is kept of a MachineSet.
pub(super) struct StoredSet {
    pool: String,
    view: SetView,
}

impl StoredSet {
    /// Returns None for a set of another provider, or one that names no pool.
    pub fn read(object: DynamicObject) -> Option<Self> {
        let set = openshift::read_set(&object)?;
        let message = object.data["status"]["errorMessage"].as_str();
        Some(Self {
            view: SetView {
                name: set.object.qualified_name(),
                desired: Some(set.replicas),
                message: message.map(str::to_owned),
                ..SetView::default()
            },
            pool: set.request.ok()?.pool,
        })
    }
}

impl MachineSupply {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn add_sets<'a>(&mut self, pool: &str, sets: impl Iterator<Item = &'a StoredSet>) {
        let of_pool = sets.filter(|set| set.pool == pool);
        self.machine_sets
            .extend(of_pool.map(|set| set.view.clone()));
    }

    pub(super) fn add_host(&mut self, facts: &HostFacts<'_>, stage: HostStage, now: Timestamp) {
        let name = facts.host.name();
        if facts.is_spare(now) {
            self.spares.push(name.to_owned());
        }
        if facts.host.is_claimable
            && let Some(parked) = &facts.state.parked
        {
            self.parked.push(ParkedHost {
                name: name.to_owned(),
                reason: parked.reason.clone(),
            });
        }
        let claim = facts.state.claim.as_ref();
        if let Some(set) = claim.and_then(|claim| claim.set.as_ref()) {
            let set = self.set_named(set);
            set.hosts += 1;
            set.ready += usize::from(stage == HostStage::Ready);
        }
    }

    fn set_named(&mut self, name: &str) -> &mut SetView {
        let sets = &mut self.machine_sets;
        let index = sets.iter().position(|set| set.name == name);
        let index = index.unwrap_or_else(|| {
            sets.push(SetView {
                name: name.to_owned(),
                ..SetView::default()
            });
            sets.len() - 1
        });
        &mut sets[index]
    }
}
