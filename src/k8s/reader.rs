//! Reads a cluster once, without watches, for the commands that report on it and the fleet page.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DynamicObject, TypeMeta};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{custom_api, detect_dialect, list, send_optional};
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::core::pod::{Budget, PodObject};
use crate::api::core::secret_copies::{self, MARKS_MAP};
use crate::api::pilotlight::stored::{self, LEASE};
use crate::api::{
    Dialect, HOST, Kind, MACHINE_CONFIGURATION, NodeObject, POLICY, Revisions, Sources,
};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Rendered, is_object_name};
use crate::render::no_such_pool;
use crate::rollout::drain::{DrainBlocker, PodAction};
use crate::rollout::{HostTarget, Node};

/// A client, and the dialect of the cluster that it reaches.
#[derive(Clone)]
pub(crate) struct ClusterReader {
    pub client: Client,
    pub dialect: Dialect,
}

impl ClusterReader {
    /// Detects the cluster's dialect, unless the user has chosen one.
    pub async fn new(client: Client, chosen: Option<Dialect>) -> Result<Self> {
        let dialect = match chosen {
            Some(dialect) => dialect,
            None => detect_dialect(&client)
                .await?
                .map_err(|reason| anyhow!("cannot read the cluster: {reason}"))?,
        };
        Ok(Self { client, dialect })
    }

    /// Reads one object. Returns None if it does not exist.
    pub async fn get_object<K>(&self, api: &Api<K>, name: &str) -> Result<Option<K>>
    where
        K: Resource + Clone + DeserializeOwned + Debug,
    {
        send_optional(api.get(name))
            .await
            .with_context(|| format!("cannot read {}/{name}", api.resource_url()))
    }

    /// Lists the objects of a custom kind. A kind whose CRD is not installed has none.
    pub async fn objects(&self, kind: &Kind) -> Result<Vec<DynamicObject>> {
        let mut objects = list_or_empty(custom_api(&self.client, kind), kind.plural).await?;
        // The items of a list may lack their type.
        for object in &mut objects {
            object.types = Some(TypeMeta {
                api_version: kind.api_version(),
                kind: kind.name.to_owned(),
            });
        }
        Ok(objects)
    }

    /// Reads a pool and its revisions. If there is no such pool, the error suggests a similar name.
    pub async fn pool(&self, name: &str) -> Result<(DynamicObject, Revisions)> {
        let pools = self.objects(self.dialect.pool_kind()).await?;
        let Some(pool) = pools.iter().find(|pool| pool.name_any() == name) else {
            let names: Vec<&str> = pools
                .iter()
                .filter_map(|pool| pool.metadata.name.as_deref())
                .collect();
            return Err(no_such_pool(name, &names).into());
        };
        let revisions = self.dialect.pool_revisions(pool);
        Ok((pool.clone(), revisions.map_err(anyhow::Error::msg)?))
    }

    /// Reads every object that the controller renders from, and the disruption rules.
    pub async fn inputs(&self) -> Result<Vec<ParsedFile>> {
        let dialect = self.dialect;
        let other_kinds = [&POLICY, &HOST, &MACHINE_CONFIGURATION];
        let mut inputs = Vec::new();
        for kind in dialect.kinds().iter().chain(&other_kinds) {
            // OpenShift has one kind for both configs and rendered configs. Lite has two.
            let holds_only_rendered = kind.name == dialect.rendered_kind().name
                && kind.name != dialect.config_kind().name;
            if holds_only_rendered {
                continue;
            }
            let is_pool = kind.name == dialect.pool_kind().name;
            for object in self.objects(kind).await? {
                if object.metadata.deletion_timestamp.is_some() && !is_pool {
                    continue;
                }
                if !dialect.has_rendered_metadata(kind, &object.metadata) {
                    inputs.push(ParsedFile::from_object(&json!(object)));
                }
            }
        }
        Ok(inputs)
    }

    /// Loads `inputs` as this cluster's manifests.
    ///
    /// If a pool's machines join the cluster, this also reads the two ConfigMaps that the pool's
    /// join config is generated from. If a config refers to a secret, it reads the controller's marks.
    pub async fn load_manifests(&self, inputs: &[&ParsedFile]) -> Result<LoadedManifests> {
        let mut loaded = LoadedManifests::from_cluster(inputs.iter().copied(), Some(self.dialect));
        if loaded.refers_to_secrets() {
            let api = Api::<ConfigMap>::namespaced(self.client.clone(), NODES_NAMESPACE);
            let map = self.get_object(&api, MARKS_MAP).await?.unwrap_or_default();
            loaded.manifests.secret_marks = Arc::new(secret_copies::read_marks(&map));
        }
        let mut policies = loaded.manifests.policies.iter();
        let needs_cluster_info = policies.any(|policy| policy.provisioning.join.is_some());
        let mut cluster_info = Vec::new();
        if needs_cluster_info {
            for (namespace, name) in CONFIG_MAPS {
                let api = Api::<ConfigMap>::namespaced(self.client.clone(), namespace);
                if let Some(config_map) = self.get_object(&api, name).await? {
                    cluster_info.push(ParsedFile::from_object(&json!(config_map)));
                }
            }
        }
        Ok(loaded.with_join_configs(cluster_info.iter()))
    }

    /// Loads the manifests that are stored in the cluster.
    pub async fn stored_manifests(&self) -> Result<LoadedManifests> {
        let inputs = self.inputs().await?;
        self.load_manifests(&Vec::from_iter(&inputs)).await
    }

    /// Reads a rendered config, and the list of its sources if pilotlight rendered it. Returns None
    /// if the config has been pruned.
    pub async fn rendered(&self, name: &str) -> Result<Option<(Rendered, Option<Sources>)>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let api = custom_api(&self.client, self.dialect.rendered_kind());
        let Some(object) = self.get_object(&api, name).await? else {
            return Ok(None);
        };
        let sources = Sources::from_metadata(&object.metadata);
        let rendered = self
            .dialect
            .read_stored_object(&json!(object))
            .map_err(|reason| anyhow!("{name}: {reason}"))?;
        Ok(Some((rendered, sources)))
    }

    /// Reads all nodes, and marks each with what its Host asks for.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let objects = list_or_empty(Api::<NodeObject>::all(self.client.clone()), "nodes").await?;
        let hosts: BTreeMap<String, DynamicObject> = self
            .objects(&HOST)
            .await?
            .into_iter()
            .map(|host| (host.name_any(), host))
            .collect();
        let mut nodes = Vec::new();
        for object in objects {
            let mut node = self.dialect.protocol().read_node(object);
            if let Some(host) = hosts.get(&node.name) {
                let state = stored::host_state(host.uid().as_deref(), &host.data["status"]);
                mark_host_requests(&mut node, &state.unwrap_or_default());
            }
            nodes.push(node);
        }
        Ok(nodes)
    }

    /// Reads the Lease that the controller's leader holds.
    pub async fn leader_lease(&self) -> Result<Option<Lease>> {
        let leases = Api::default_namespaced(self.client.clone());
        self.get_object(&leases, LEASE).await
    }

    /// Returns the node that the controller's leader runs on, if the leader runs in a pod.
    pub async fn leader_node(&self) -> Option<String> {
        let lease = self.leader_lease().await.ok()??;
        let holder = lease.spec?.holder_identity?;
        // The holder's identity is its host name, `_` and a suffix.
        let pod_name = holder.split('_').next()?;
        if !is_object_name(pod_name) {
            return None;
        }
        let pods = Api::<PodObject>::default_namespaced(self.client.clone());
        let pod = self.get_object(&pods, pod_name).await.ok()??;
        pod.node_name().map(str::to_owned)
    }

    /// Returns, for each node, the PodDisruptionBudgets that would refuse an eviction now.
    pub async fn drain_blockers(&self) -> Result<BTreeMap<String, Vec<DrainBlocker>>> {
        let drain_options = self.dialect.protocol().drain;
        let mut blockers: BTreeMap<String, Vec<DrainBlocker>> = BTreeMap::new();
        for (namespace, budgets) in self.budgets_that_may_block().await? {
            let pods = Api::<PodObject>::namespaced(self.client.clone(), &namespace);
            for pod in list_or_empty(pods, "pods").await? {
                if pod.to_model().drain_action(drain_options) == PodAction::Evict
                    && let Some(node) = pod.node_name()
                    && let Some(blocker) = pod.eviction_blocker(&budgets)
                {
                    blockers.entry(node.to_owned()).or_default().push(blocker);
                }
            }
        }
        Ok(blockers)
    }

    /// Returns the budgets of each namespace in which an eviction may be refused: either a budget
    /// allows no disruption, or there are several, which may select the same pod.
    async fn budgets_that_may_block(&self) -> Result<BTreeMap<String, Vec<Budget>>> {
        let api = Api::<PodDisruptionBudget>::all(self.client.clone());
        let mut by_namespace: BTreeMap<String, Vec<Budget>> = BTreeMap::new();
        for object in list_or_empty(api, "poddisruptionbudgets").await? {
            if let Some(budget) = Budget::new(&object) {
                let budgets = by_namespace.entry(budget.namespace.clone()).or_default();
                budgets.push(budget);
            }
        }
        by_namespace
            .retain(|_, budgets| budgets.len() > 1 || budgets.iter().any(|budget| budget.is_spent));
        Ok(by_namespace)
    }
}

/// Marks a node with what its Host's state asks for, as the controller does.
pub(crate) fn mark_host_requests(node: &mut Node, state: &HostState) {
    node.host_outage = state.outage_cause();
    if let Some(request) = state.pending_request(Timestamp::now()) {
        node.host_target = HostTarget::MustNotReboot(request.reason());
    }
}

/// Lists all objects of a kind, or none if the kind is not installed. `plural` is for the error.
async fn list_or_empty<K>(api: Api<K>, plural: &str) -> Result<Vec<K>>
where
    K: Clone + DeserializeOwned + Debug,
{
    match list(api).await {
        Ok(objects) => Ok(objects.unwrap_or_default()),
        Err(error) => Err(anyhow!("cannot list {plural}: {error}")),
    }
}
