//! Reboot requests in a cluster, where each is an annotation of its Node.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use kube::Api;
use kube::api::Patch;

use super::{LeftOut, Machines, Progress};
use crate::api::NodeObject;
use crate::api::core::node::reboot_request_patch;
use crate::cli::hosts::selection::{Candidate, Selection};
use crate::k8s::reader::ClusterReader;
use crate::k8s::{patch_params, send};
use crate::model::Labels;
use crate::rollout::view::{NodeView, State};
use crate::rollout::{HostTarget, Membership, Node, Phase};
use crate::status::pools::{StatusWatcher, build_fleet};

const REFRESH: Duration = Duration::from_millis(500);

pub(super) struct Nodes {
    api: Api<NodeObject>,
    watcher: StatusWatcher,
    /// Each selected node as it was last written or first read, by its name.
    selected: BTreeMap<String, Node>,
    reader: ClusterReader,
}

impl Nodes {
    /// A selector sees the labels of a Node, and those of its Host.
    pub async fn select(
        reader: ClusterReader,
        selection: &Selection,
        is_cancel: bool,
    ) -> Result<Self> {
        let mut watcher = StatusWatcher::start(&reader);
        let synced = watcher.wait_for_change().await;
        synced.map_err(|error| anyhow!("cannot read the cluster: {error}"))?;
        let loaded = watcher.manifests();
        let fleet = build_fleet(&loaded, watcher.nodes(), None, |_| None, |_| None);

        let mut nodes: Vec<(&Node, Option<&str>, Labels)> = Vec::new();
        for (node, membership) in fleet.nodes() {
            let host = loaded.hosts.all.get(&node.name);
            let mut labels = host.map(|host| host.labels.clone()).unwrap_or_default();
            labels.extend(node.labels.clone());
            let pool = match membership {
                Membership::In(pool) => Some(pool.as_str()),
                Membership::Multiple(_) | Membership::None => None,
            };
            nodes.push((node, pool, labels));
        }
        let candidates = nodes.iter().map(|(node, pool, labels)| Candidate {
            name: &node.name,
            pool: *pool,
            labels,
        });
        let mut selected = BTreeMap::new();
        let mut left_out = LeftOut::default();
        for name in selection.choose("Node", candidates)? {
            let node = fleet.node(name).context("a selected node is gone")?;
            if !is_cancel && let Some(reason) = reason_not_to_reboot(node) {
                left_out.add(name, reason, selection)?;
                continue;
            }
            selected.insert(name.to_owned(), node.clone());
        }
        left_out.print();
        ensure!(!selected.is_empty(), "none of these nodes can be rebooted");
        Ok(Self {
            api: Api::all(reader.client.clone()),
            watcher,
            selected,
            reader,
        })
    }
}

fn reason_not_to_reboot(node: &Node) -> Option<&'static str> {
    if node.agent.phase == Phase::Silent {
        return Some("no agent has reported on it");
    }
    if let HostTarget::MustNotReboot(reason) = node.host_target {
        return Some(reason);
    }
    node.host_outage.map(|outage| outage.describe())
}

impl Machines for Nodes {
    fn names(&self) -> Vec<String> {
        self.selected.keys().cloned().collect()
    }

    fn has_request(&self, name: &str) -> bool {
        self.selected[name].has_open_reboot_request()
    }

    async fn set_request(&mut self, name: &str, id: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(reboot_request_patch(id));
        let written = send(self.api.patch(name, &patch_params(), &patch)).await;
        let written = written.with_context(|| format!("cannot annotate the Node {name}"))?;
        let node = self.reader.dialect.protocol().read_node(written);
        self.selected.insert(name.to_owned(), node);
        Ok(())
    }

    async fn next_progress(&mut self) -> Result<BTreeMap<String, Progress>> {
        // A control plane that is rebooting may not answer for a while.
        let follow = async {
            loop {
                _ = self.watcher.wait_for_change().await;
            }
        };
        _ = tokio::time::timeout(REFRESH, follow).await;
        let pools = self
            .watcher
            .pools(&self.watcher.manifests(), Timestamp::now());
        let views = pools.iter().flat_map(|pool| &pool.nodes);
        let views: BTreeMap<&str, &NodeView> =
            views.map(|view| (view.name.as_str(), view)).collect();
        let nodes = self.watcher.nodes().map(|node| (node.name.clone(), node));
        let nodes: BTreeMap<String, Node> = nodes.collect();

        let mut all = BTreeMap::new();
        for (name, requested) in &self.selected {
            let progress = match nodes.get(name) {
                Some(node) => progress(requested, node, views.get(name.as_str()).copied()),
                None => Progress::Failed("its Node has been deleted".to_owned()),
            };
            all.insert(name.clone(), progress);
        }
        Ok(all)
    }
}

/// `requested` is the node as it was when it had just got its request.
fn progress(requested: &Node, node: &Node, view: Option<&NodeView>) -> Progress {
    let has_rebooted = node.agent.rebooted_for == requested.reboot_request;
    if has_rebooted && node.desired.outage.is_none() && node.agent.phase != Phase::Working {
        return match &node.agent.failed_os_update {
            Some(reason) => Progress::Failed(reason.clone()),
            None => Progress::Done,
        };
    }
    if node.version >= requested.version && node.reboot_request.is_none() && !has_rebooted {
        return Progress::Failed("its reboot has been cancelled".to_owned());
    }
    if let Some(reason) = &node.agent.refused_reboot {
        return Progress::refused(reason);
    }
    let is_untaken = node.agent.wanted_reboot.is_none() && !has_rebooted;
    let text = match view {
        Some(view) if view.state == State::Failed || !is_untaken => match &view.blocked_by {
            Some(reason) => format!("{}: {reason}", view.state),
            None => view.state.to_string(),
        },
        _ if is_untaken => "its agent has not taken the request yet".to_owned(),
        _ => "rebooting".to_owned(),
    };
    Progress::UnderWay(text)
}
