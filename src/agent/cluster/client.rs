//! The little of a cluster that an agent needs. It watches its own Node, and asks for the rest when it has to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::Settings;
use super::identity::{self, Identity};
use super::policies::PolicyWatches;
use crate::agent::os::Root;
use crate::api::pilotlight::host_part;
use crate::api::{Dialect, HOST_PART, Kind, MACHINE_CONFIGURATION, NodeObject, POLICY, Report};
use crate::k8s::calls::{self, Call};
use crate::k8s::{ApiError, kubernetes};
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Rendered, UpdatePolicy, is_object_name, split_revision};
use crate::render::host::apply_overlay;
use crate::rollout::Node;

/// Thousands of agents come back at once after an outage, so they ask less often than a server does.
const RETRY: Duration = Duration::from_secs(3);
/// A read that is forbidden counts as failed only after this long, since its grant may be on its way.
const GRANT_WAIT: Duration = Duration::from_secs(15);
/// The same for the revision that the node is ordered to, whose grant is sure to come while a controller runs.
const ORDERED_GRANT_WAIT: Duration = Duration::from_mins(10);

/// The API server cannot be asked now, which is no fault of the machine's or the config's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Away(pub String);

/// The agent may not read an object, and has waited long enough for a grant.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotGranted(String);

pub(super) struct Cluster {
    pub client: Client,
    pub dialect: Dialect,
    name: String,
    /// None while there is no such Node.
    pub node: watch::Receiver<Option<NodeObject>>,
    latest: watch::Sender<Option<NodeObject>>,
    /// Changes when the policy of a pool does that `conduct` has been asked about.
    pub policies: watch::Receiver<()>,
    policy_watches: PolicyWatches,
    identity: Arc<Identity>,
    root: PathBuf,
    /// By URL, since when each read has been forbidden.
    forbidden_since: Mutex<HashMap<String, Instant>>,
}

impl Cluster {
    pub fn watch(client: Client, dialect: Dialect, settings: &Settings) -> Self {
        let name = &settings.node;
        let (latest, node) = watch::channel(None);
        let (touch, policies) = watch::channel(());
        let own = Config::default().fields(&format!("metadata.name={name}"));
        let mut nodes =
            kubernetes::watch_with_pauses(Api::<NodeObject>::all(client.clone()), own, RETRY)
                .boxed();
        let sender = latest.clone();
        let node_name = name.to_owned();
        tokio::spawn(async move {
            let mut is_listed = false;
            let mut is_away = false;
            while let Some(event) = nodes.next().await {
                match (&event, std::mem::replace(&mut is_away, event.is_err())) {
                    (Err(error), false) => {
                        tracing::warn!(
                            "cannot watch the node, and goes on guarding the machine: {error}"
                        )
                    }
                    (Ok(Event::Init), true) => is_away = true,
                    (Ok(_), true) => tracing::info!("the node can be watched again"),
                    _ => {}
                }
                match event {
                    Ok(Event::Init) => is_listed = false,
                    Ok(Event::InitApply(node)) => {
                        is_listed = true;
                        // A list is believed even if it shows an earlier version, as after etcd has been restored.
                        sender.send_replace(Some(node));
                    }
                    Ok(Event::Apply(node)) => offer(&sender, node),
                    Ok(Event::InitDone) if is_listed => {}
                    Ok(Event::Delete(_) | Event::InitDone) => {
                        tracing::warn!("there is no Node {node_name}; waiting for it");
                        sender.send_replace(None);
                    }
                    Err(_) => {}
                }
            }
        });
        let identity = Arc::new(Identity::new(client.clone(), settings.access.clone(), name));
        Self {
            client,
            dialect,
            name: name.to_owned(),
            node,
            latest,
            policies,
            policy_watches: PolicyWatches::new(identity.clone(), touch),
            identity,
            root: settings.root.clone(),
            forbidden_since: Mutex::default(),
        }
    }

    /// True if the Node says so now. False if it has changed meanwhile, and the watch will show how.
    pub async fn say(&self, node: &NodeObject, report: &Report) -> Result<bool> {
        let Some(patch) = self.dialect.protocol().report_patch(node, report) else {
            return Ok(true);
        };
        match Call::patch(calls::node_url(&self.name), patch)
            .send(&self.client)
            .await
        {
            Ok(node) => offer(&self.latest, node),
            Err(failure) if failure.is_stale_write() => return Ok(false),
            Err(failure) => return Err(Away(format!("cannot annotate the node: {failure}")).into()),
        }
        Ok(true)
    }

    /// Whether the watch is up to date, for a step that cannot be taken back.
    pub async fn is_current(&self, node: &NodeObject) -> Result<bool> {
        let fresh = Call::get(calls::node_url(&self.name))
            .send::<NodeObject>(&self.client)
            .await;
        let fresh = fresh.map_err(|failure| Away(format!("cannot read the node: {failure}")))?;
        let is_same = fresh.says_the_same_as(node);
        offer(&self.latest, fresh);
        Ok(is_same)
    }

    /// Returns None if there is no such object. `patience` is how long to wait for a grant.
    async fn get(
        &self,
        kind: &Kind,
        name: &str,
        patience: Duration,
    ) -> Result<Option<Box<RawValue>>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let url = calls::url(kind, name);
        // The cluster's own rules are the same for every node, and no grant to a node covers them.
        let outcome = match kind.name == MACHINE_CONFIGURATION.name {
            true => Call::get(url.clone()).send(&self.client).await,
            false => self.identity.get(&url).await,
        };
        let mut forbidden_since = self
            .forbidden_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let cannot_read =
            |failure: &ApiError| format!("cannot read {} {name}: {failure}", kind.name);
        let object = match outcome {
            Ok(object) => Some(object),
            Err(failure) if failure.is_not_found() => None,
            Err(failure) if identity::is_forbidden(&failure) => {
                if forbidden_since
                    .entry(url)
                    .or_insert_with(Instant::now)
                    .elapsed()
                    < patience
                {
                    return Err(Away(format!(
                        "waiting for the controller to grant {} {name}",
                        kind.name
                    ))
                    .into());
                }
                return Err(NotGranted(cannot_read(&failure)).into());
            }
            Err(failure @ ApiError::Rejected(_)) if !failure.is_throttled() => {
                return Err(anyhow!(cannot_read(&failure)));
            }
            Err(failure) => return Err(Away(cannot_read(&failure)).into()),
        };
        forbidden_since.remove(&url);
        Ok(object)
    }

    /// With the Host's part, if the revision has one. None if either is missing.
    pub async fn rendered(&self, revision: &str) -> Result<Option<Rendered>> {
        if self
            .read_node()
            .is_some_and(|node| node.has_order() && node.heading() == Some(revision))
        {
            return self.read_revision(revision, ORDERED_GRANT_WAIT).await;
        }
        match self.read_revision(revision, GRANT_WAIT).await {
            // A revision that has been pruned is granted to nobody, and nor is one of a pool that the node has left.
            Err(error) if error.is::<NotGranted>() => Ok(None),
            outcome => outcome,
        }
    }

    fn read_node(&self) -> Option<Node> {
        self.node
            .borrow()
            .clone()
            .map(|object| self.dialect.protocol().read_node(object))
    }

    async fn read_revision(&self, revision: &str, patience: Duration) -> Result<Option<Rendered>> {
        let (name, part) = split_revision(revision);
        let Some(json) = self
            .get(self.dialect.rendered_kind(), name, patience)
            .await?
        else {
            return Ok(None);
        };
        let rendered = self
            .dialect
            .read_stored(json.get())
            .map_err(anyhow::Error::msg)?;
        let Some(part) = part else {
            return Ok(Some(rendered));
        };
        let joined = |json: Box<RawValue>| {
            apply_overlay(&rendered, &host_part::read_stored(json.get())?)
                .map_err(|errors| errors.summary())
        };
        self.get(&HOST_PART, part, patience)
            .await?
            .map(joined)
            .transpose()
            .map_err(anyhow::Error::msg)
    }

    pub async fn conduct(&self, pool: &str) -> Result<UpdatePolicy> {
        if is_object_name(pool) {
            self.policy_watches.include(pool);
        }
        // A new node that is in no pool yet has nothing to report, so it waits until it is put into one.
        let is_new = self
            .read_node()
            .is_some_and(|node| node.heading().is_none());
        let patience = if is_new { Duration::MAX } else { GRANT_WAIT };
        let mut objects = Vec::new();
        for (kind, name) in [
            (self.dialect.pool_kind(), pool),
            (&POLICY, pool),
            (&MACHINE_CONFIGURATION, "cluster"),
        ] {
            objects.extend(
                self.get(kind, name, patience)
                    .await?
                    .map(|json| ParsedFile::of_object(json.get())),
            );
        }
        LoadedManifests::conduct_in_cluster(self.dialect, pool, objects.iter())
            .map_err(anyhow::Error::msg)
            .context("the pool's policy cannot be read")
    }

    /// Whether the pool is leaving the one revision for the other, after a failure or an `undo`.
    pub async fn is_way_back(&self, pool: &str, from: &str, to: &str) -> Result<bool> {
        let (from, part) = split_revision(from);
        let (to, same_part) = split_revision(to);
        let Some(json) = self.get(self.dialect.pool_kind(), pool, GRANT_WAIT).await? else {
            return Ok(false);
        };
        let revisions = self.dialect.revisions(&serde_json::from_str(json.get())?);
        Ok(part == same_part && revisions.unwrap_or_default().record.is_way_back(from, to))
    }

    /// Whether any pod is here that a drain would move.
    pub async fn has_workload(&self) -> Result<bool> {
        let selector = format!(
            "spec.nodeName%3D{},status.phase!%3DSucceeded,status.phase!%3DFailed",
            self.name
        );
        let list = Call::get(format!("/api/v1/pods?fieldSelector={selector}"));
        let mut answer = list.clone().send::<Value>(&self.client).await;
        // RBAC cannot limit a list to one node's pods, but the node authorizer does that for a kubelet.
        if answer.as_ref().is_err_and(identity::is_forbidden)
            && let Ok(root) = Root::open(&self.root)
            && let Ok(kubelet) = self.identity.kubelets_client(&root).await
        {
            answer = list.send(&kubelet).await;
        }
        let pods = match answer {
            Err(ApiError::Rejected(_)) => return Ok(true),
            pods => {
                pods.map_err(|failure| Away(format!("cannot list the node's pods: {failure}")))?
            }
        };
        let stays = |pod: &Value| {
            ["DaemonSet", "Node"]
                .iter()
                .any(|kind| pod["metadata"]["ownerReferences"][0]["kind"] == *kind)
        };
        Ok(!pods["items"].as_array().into_iter().flatten().all(stays))
    }
}

/// Keeps the later version, and wakes nobody for a kubelet's heartbeat.
fn offer(latest: &watch::Sender<Option<NodeObject>>, node: NodeObject) {
    let version = |node: &NodeObject| {
        node.metadata
            .resource_version
            .as_deref()
            .and_then(|it| it.parse::<u64>().ok())
    };
    latest.send_if_modified(|known| {
        let is_stale = known.as_ref().is_some_and(|known| {
            known.metadata.uid == node.metadata.uid && version(&node) < version(known)
        });
        let is_news = !is_stale
            && !known
                .as_ref()
                .is_some_and(|known| known.says_the_same_as(&node));
        if !is_stale {
            *known = Some(node);
        }
        is_news
    });
}
