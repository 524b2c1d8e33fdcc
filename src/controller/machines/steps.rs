//! Takes the step of one task.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, EvictParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::bootstrap;
use super::fresh::{Fresh, namespaced_api, patch_version};
use super::watches::installed_version;
use crate::api::NodeObject;
use crate::api::machine::cluster_api::{self, CORE_MACHINES};
use crate::api::machine::{self, node, openshift};
use crate::api::patch::at_version;
use crate::k8s::{delete_if_uid, delete_if_version, patch_params, send};
use crate::lifecycle::claim::{HostChange, MachineId, MachineKind};
use crate::lifecycle::machines::task::{Step, Task};
use crate::lifecycle::power::PowerState;
use crate::lifecycle::progress::HostState;
use crate::manifests::hosts::Hosts;
use crate::store::hosts::change_host_version;

/// What every job needs.
pub(super) struct Executor {
    pub client: Client,
    /// The pod that the controller runs in.
    pub own_pod: Option<String>,
    pub bmc_timeout: Duration,
}

/// How a job has ended, unless it has failed.
pub(super) enum Outcome {
    Done,
    /// An object has changed since the decision, so nothing was done.
    Outdated,
    /// The API server has taken the write, and dropped all of its fields.
    Useless,
    /// A power command was recorded. This is the state that it has led to, or why it has failed.
    Commanded(Result<PowerState, String>),
    /// The BMC was only asked for the power state.
    NotCommanded(Result<PowerState, String>),
}

impl Executor {
    pub async fn take(&self, task: &Task, hosts: &Hosts) -> Result<Outcome> {
        if task.step.needs_machine_off()
            && let Some(host) = &task.host
        {
            let power = self.probe(host, hosts).await;
            if power != Ok(PowerState::Off) {
                return Ok(Outcome::NotCommanded(power));
            }
        }
        let Some(fresh) = Fresh::read(&self.client, task).await? else {
            return Ok(Outcome::Outdated);
        };
        match &task.step {
            Step::Power(command) => return self.command(task, &fresh, command, hosts).await,
            Step::ChangeHost(change) => return self.change_host(task, change).await,
            Step::EvictController => self.evict_own_pod().await?,
            Step::LinkNode | Step::SetFenced(_) | Step::DeleteNode => {
                self.write_node(task, &fresh).await?;
            }
            _ => self.write_machine(task, &fresh).await?,
        }
        Ok(Outcome::Done)
    }

    pub async fn change_host(&self, task: &Task, change: &HostChange) -> Result<Outcome> {
        let (Some(name), Some(version)) = (&task.host, task.seen.host) else {
            return Ok(Outcome::Outdated);
        };
        if let Some(id) = &task.machine
            && id.kind == MachineKind::PilotlightMachine
            && change.ends_bootstrap()
        {
            bootstrap::remove_copy(&self.client, id).await?;
        }
        let apply = |state: &mut HostState| state.apply_change(change, Timestamp::now());
        if change_host_version(&self.client, name, version, apply).await? {
            Ok(Outcome::Done)
        } else {
            Ok(Outcome::Outdated)
        }
    }

    async fn write_machine(&self, task: &Task, fresh: &Fresh) -> Result<()> {
        let (Some(id), Some(object)) = (&task.machine, &fresh.machine) else {
            return Ok(());
        };
        let api = namespaced_api(&self.client, machine::kind_of(id.kind), &id.namespace);
        let version = machine::resource_version(&object.metadata);
        let host = task.host.as_deref();
        let patch = match &task.step {
            Step::SetFinalizer(is_set) => machine::finalizer_patch(id.kind, object, *is_set),
            Step::NameHost => machine::host_patch(host),
            Step::ForgetHost => machine::host_patch(None),
            Step::SetProviderId => json!({"spec": {"providerID": host.map(machine::provider_id)}}),
            Step::Adopt(set) => openshift::adoption_patch(object, set),
            Step::Fail(failure) if id.kind == MachineKind::Machine => {
                openshift::failure_patch(failure)
            }
            Step::Fail(failure) => cluster_api::failure_patch(failure),
            Step::SetDrainHook(is_set) => {
                return self
                    .patch_owner(id, object, cluster_api::drain_hook_patch(*is_set))
                    .await;
            }
            Step::SetPartitionGuard(is_set) => {
                return self
                    .patch_owner(id, object, cluster_api::partition_guard_patch(*is_set))
                    .await;
            }
            Step::DeleteMachine => {
                let params = delete_if_version(&version.to_string());
                let deleted = send(api.delete(&id.name, &params)).await;
                return deleted.map(drop).context("cannot delete the Machine");
            }
            _ => return Ok(()),
        };
        let patched = patch_version(&api, &id.name, version, patch).await;
        patched.map(drop).context("cannot write to the Machine")
    }

    /// Returns the API and the name of the Cluster API Machine that owns a PilotlightMachine.
    pub async fn owner_of<'a>(
        &self,
        id: &MachineId,
        object: &'a DynamicObject,
    ) -> Result<(Api<DynamicObject>, &'a str)> {
        let kind = installed_version(&self.client, &CORE_MACHINES).await?;
        let kind = kind.context("Cluster API is not installed")?;
        let name = cluster_api::owner_name(object, kind).context("no Machine owns it")?;
        Ok((namespaced_api(&self.client, kind, &id.namespace), name))
    }

    async fn patch_owner(
        &self,
        id: &MachineId,
        object: &DynamicObject,
        patch: Value,
    ) -> Result<()> {
        let (api, name) = self.owner_of(id, object).await?;
        let patch = Patch::Merge(patch);
        let patched = send(api.patch(name, &patch_params(), &patch)).await;
        patched.map(drop).context("cannot write to its Machine")
    }

    async fn write_node(&self, task: &Task, fresh: &Fresh) -> Result<()> {
        let (Some(id), Some(machine), Some(object)) = (&task.machine, &fresh.machine, &fresh.node)
        else {
            return Ok(());
        };
        let nodes = Api::<NodeObject>::all(self.client.clone());
        let name = object.name_any();
        let patch: Value = match task.step {
            Step::LinkNode => {
                let settings = machine::read_machine(id.kind, machine).node_settings;
                node::link_patch(object, &name, &settings)
            }
            Step::SetFenced(is_fenced) => node::fence_patch(object, is_fenced),
            Step::DeleteNode => {
                let params = delete_if_uid(&object.uid().unwrap_or_default());
                let deleted = send(nodes.delete(&name, &params)).await;
                return deleted.map(drop).context("cannot delete its Node");
            }
            _ => return Ok(()),
        };
        let version = object.resource_version().unwrap_or_default();
        let patch = Patch::Merge(at_version(patch, &version));
        let patched = send(nodes.patch(&name, &patch_params(), &patch)).await;
        patched.map(drop).context("cannot write to its Node")
    }

    async fn evict_own_pod(&self) -> Result<()> {
        let context = "the controller runs on its node, and cannot move its own pod away";
        let name = self.own_pod.as_deref().context(context)?;
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        match send(pods.evict(name, &EvictParams::default())).await {
            Ok(_) => Ok(()),
            // A missing pod is no lost race here, so the error is not kept as an `ApiError`.
            Err(error) => bail!("{context}: {error}"),
        }
    }
}
