//! Questions that a command asks a cluster once.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::calls::{self, Call};
use super::kubernetes;
use crate::api::core::pod::{self, Budget};
use crate::api::pilotlight::stored::LEASE;
use crate::api::{Dialect, HOST, Kind, NodeObject, POLICY, Revisions, Sources};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Rendered, is_object_name};
use crate::render::no_such_pool;
use crate::rollout::Node;
use crate::rollout::drain::{DrainBlocker, PodAction};
use crate::status::pools::with_pending_request;

#[derive(Clone)]
pub(crate) struct ClusterReader {
    pub client: Client,
    pub dialect: Dialect,
}

impl ClusterReader {
    pub async fn new(client: Client, chosen: Option<Dialect>) -> Result<Self> {
        let dialect = match chosen {
            Some(dialect) => dialect,
            None => kubernetes::dialect_now(&client)
                .await?
                .map_err(|why| anyhow!("cannot read the cluster: {why}"))?,
        };
        Ok(Self { client, dialect })
    }

    pub async fn get(&self, url: String) -> Result<Option<Value>> {
        match Call::get(url.clone()).send(&self.client).await {
            Err(failure) if failure.is_not_found() => Ok(None),
            answer => answer
                .map(Some)
                .with_context(|| format!("cannot read {url}")),
        }
    }

    /// None of a kind that is not installed.
    pub async fn list(&self, kind: &Kind) -> Result<Vec<Value>> {
        self.list_of(&crate::k8s::resource(kind), None).await
    }

    async fn list_of(&self, resource: &ApiResource, namespace: Option<&str>) -> Result<Vec<Value>> {
        let api = match namespace {
            Some(namespace) => {
                Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, resource)
            }
            None => Api::all_with(self.client.clone(), resource),
        };
        let listed = crate::k8s::list(api)
            .await
            .map_err(|error| anyhow!("cannot list {}: {error}", resource.plural))?;
        let typed = |object| {
            let mut object = json!(object);
            object["apiVersion"] = json!(resource.api_version);
            object["kind"] = json!(resource.kind);
            object
        };
        Ok(listed.into_iter().flatten().map(typed).collect())
    }

    /// Fails with the nearest name if there is no such pool.
    pub async fn pool(&self, name: &str) -> Result<(Value, Revisions)> {
        let pools = self.list(self.dialect.pool_kind()).await?;
        let names = pools
            .iter()
            .filter_map(|pool| pool["metadata"]["name"].as_str());
        let pool = pools.iter().find(|pool| pool["metadata"]["name"] == name);
        let pool = pool.ok_or_else(|| no_such_pool(name, &Vec::from_iter(names)))?;
        Ok((
            pool.clone(),
            self.dialect.revisions(pool).map_err(anyhow::Error::msg)?,
        ))
    }

    /// All that the controller renders from, and the rules on what a change costs.
    pub async fn inputs(&self) -> Result<Vec<ParsedFile>> {
        let mut objects = Vec::new();
        for kind in
            self.dialect
                .kinds()
                .iter()
                .chain(&[&POLICY, &HOST, &crate::api::MACHINE_CONFIGURATION])
        {
            if kind.name == self.dialect.config_kind().name
                || kind.name != self.dialect.rendered_kind().name
            {
                let is_pool = kind.name == self.dialect.pool_kind().name;
                let counts =
                    |object: &Value| is_pool || object["metadata"]["deletionTimestamp"].is_null();
                let listed = self.list(kind).await?.into_iter().filter(counts);
                let inputs = listed.filter(|object| !self.dialect.is_rendered_object(kind, object));
                objects.extend(inputs.map(|object| ParsedFile::from_object(&object)));
            }
        }
        Ok(objects)
    }

    /// With the bases of the pools that join, which need two more objects.
    pub async fn inventory(&self, inputs: &[&ParsedFile]) -> Result<LoadedManifests> {
        let inventory = LoadedManifests::from_cluster(inputs.iter().copied(), Some(self.dialect));
        let mut facts = Vec::new();
        let joins = inventory
            .manifests
            .policies
            .iter()
            .any(|policy| policy.provisioning.join.is_some());
        for (namespace, name) in CONFIG_MAPS.into_iter().filter(|_| joins) {
            let object = self
                .get(format!("/api/v1/namespaces/{namespace}/configmaps/{name}"))
                .await?;
            facts.extend(object.map(|object| ParsedFile::from_object(&object)));
        }
        Ok(inventory.with_bases(facts.iter()))
    }

    pub async fn own_inventory(&self) -> Result<LoadedManifests> {
        self.inventory(&Vec::from_iter(&self.inputs().await?)).await
    }

    /// None if it has been pruned.
    pub async fn rendered(&self, name: &str) -> Result<Option<(Rendered, Option<Sources>)>> {
        let url = is_object_name(name).then(|| calls::url(self.dialect.rendered_kind(), name));
        let Some(url) = url else { return Ok(None) };
        let read = |object: Value| {
            let rendered = self
                .dialect
                .read_stored(&object.to_string())
                .map_err(|why| anyhow!("{name}: {why}"))?;
            Ok((rendered, Sources::read(&object["metadata"])))
        };
        self.get(url).await?.map(read).transpose()
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let listed = crate::k8s::list(Api::<NodeObject>::all(self.client.clone())).await;
        let objects = listed
            .map_err(|error| anyhow!("cannot list nodes: {error}"))?
            .into_iter()
            .flatten();
        let hosts = self.list(&HOST).await?;
        let hosts: BTreeMap<_, _> = hosts
            .iter()
            .map(|host| (host["metadata"]["name"].as_str(), host))
            .collect();
        let read = |object| {
            let node = self.dialect.protocol().read_node(object);
            let host = hosts.get(&Some(node.name.as_str())).copied();
            with_pending_request(node, host)
        };
        Ok(objects.map(read).collect())
    }

    pub async fn lease(&self) -> Result<Option<Value>> {
        let namespace = self.client.default_namespace();
        self.get(format!(
            "/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{LEASE}"
        ))
        .await
    }

    /// If the leader runs in a pod.
    pub async fn leaders_node(&self) -> Option<String> {
        let lease = self.lease().await.ok()??;
        let pod = lease["spec"]["holderIdentity"]
            .as_str()?
            .split('_')
            .next()
            .filter(|name| is_object_name(name))?;
        let pod = self
            .get(format!(
                "/api/v1/namespaces/{}/pods/{pod}",
                self.client.default_namespace()
            ))
            .await
            .ok()??;
        pod["spec"]["nodeName"].as_str().map(str::to_owned)
    }

    /// By node, the budgets that would refuse an eviction now.
    pub async fn obstacles(&self) -> Result<BTreeMap<String, Vec<DrainBlocker>>> {
        let resource =
            |group, kind| ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let budgets = self
            .list_of(&resource("policy", "PodDisruptionBudget"), None)
            .await?;
        let mut by_namespace: BTreeMap<String, Vec<Budget>> = BTreeMap::new();
        for budget in budgets.iter().filter_map(Budget::of) {
            by_namespace
                .entry(budget.namespace.clone())
                .or_default()
                .push(budget);
        }
        by_namespace
            .retain(|_, budgets| budgets.len() > 1 || budgets.iter().any(|budget| budget.is_spent));
        let mut all: BTreeMap<String, Vec<DrainBlocker>> = BTreeMap::new();
        for (namespace, budgets) in &by_namespace {
            for object in self.list_of(&resource("", "Pod"), Some(namespace)).await? {
                let is_evicted =
                    pod::read(&object).treatment(self.dialect.protocol().drain) == PodAction::Evict;
                let obstacle = pod::obstacle(&object, budgets).filter(|_| is_evicted);
                if let Some((node, obstacle)) = object["spec"]["nodeName"].as_str().zip(obstacle) {
                    all.entry(node.to_owned()).or_default().push(obstacle);
                }
            }
        }
        Ok(all)
    }
}
