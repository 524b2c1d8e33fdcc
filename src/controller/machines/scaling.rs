//! Creates and deletes the Machines of a set.

use anyhow::{Context, Result};
use kube::api::ListParams;

use super::fresh::namespaced_api;
use super::steps::{Executor, Outcome};
use crate::api::machine::{self, openshift};
use crate::controller::writes::dynamic;
use crate::k8s::{delete_if_uid, post_params, send, send_optional};
use crate::lifecycle::claim::MachineKind;
use crate::lifecycle::machines::task::Scaling;

const PAGE_SIZE: u32 = 100;

impl Executor {
    /// A cache that lags would have too many Machines created or deleted. So nothing is done unless
    /// the set and its Machines are as the decision saw them.
    pub async fn scale(&self, scaling: &Scaling) -> Result<Outcome> {
        let namespace = &scaling.set.namespace;
        let sets = namespaced_api(&self.client, &openshift::MACHINE_SET, namespace);
        let stored = send(sets.get(&scaling.set.name)).await;
        let stored = stored.context("cannot read the set")?;
        let set = openshift::read_set(&stored).filter(|set| scaling.is_for(set));
        let Some(set) = set else {
            return Ok(Outcome::Outdated);
        };

        let machines = namespaced_api(&self.client, &openshift::MACHINE, namespace);
        let query = set
            .selector
            .as_ref()
            .ok()
            .and_then(|selector| selector.to_query());
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = query;
        let mut members = Vec::new();
        loop {
            let page = send(machines.list(&params)).await;
            let page = page.context("cannot list the set's Machines")?;
            for object in &page.items {
                let machine = machine::read_machine(MachineKind::Machine, object);
                if set.has_member(&machine) {
                    members.push(machine);
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        if Scaling::describe_members(members.iter()) != scaling.members {
            return Ok(Outcome::Outdated);
        }

        let new_machine = dynamic(openshift::new_machine(&stored));
        for _ in 0..scaling.create {
            let created = send(machines.create(&post_params(), &new_machine)).await;
            created.context("cannot create a Machine")?;
        }
        for id in &scaling.delete {
            let deleted = send_optional(machines.delete(&id.name, &delete_if_uid(&id.uid))).await;
            deleted.with_context(|| format!("cannot delete the {id}"))?;
        }
        Ok(Outcome::Done)
    }
}
