//! The Host reconciler: takes each Host to the overlay that its node should run on top of its
//! pool's config.
//!
//! The steps are: build the overlay for the pool's target, check it against the pool's rendered
//! config, wait for the edits to stop, and store the overlay as a HostPart, which the node's agent reads.

mod builders;
mod shown;
mod status;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use self::builders::Builders;
use self::status::StatusWrites;
use super::objects::{Body, Objects};
use super::pools::{Targets, seconds};
use super::writes::{Write, dynamic};
use crate::api::pilotlight::host_part;
use crate::api::pilotlight::stored::BuiltOverlay;
use crate::api::{HOST, HOST_PART};
use crate::manifests::hosts::Hosts;
use crate::model::{
    Diagnostics, Host, HostOverlay, Manifests, Rendered, SecretMarks, split_revision,
};
use crate::plan::ImmutableSettings;
use crate::plan::kubelet::KubernetesVersion;
use crate::render::host::PathIndex;
use crate::render::overlay::{OverlayBuilder, hash_of_inputs};
use crate::render::secrets::mark_overlay;
use crate::rollout::debounce::Debounce;
use crate::rollout::{Fleet, HostOutage, HostTarget, Membership, PoolTarget};

/// The most creations, deletions and status updates in one pass, each. The limit keeps a thousand
/// new Hosts from crowding out a rollout's requests.
const MAX_WRITES_PER_PASS: usize = 16;

const OTHER_DISKS: HostTarget =
    HostTarget::Blocked("it was provisioned with other disks or filesystems than its Host now has");

const NEEDS_HOST: HostTarget =
    HostTarget::Blocked("it has no Host, and its pool's config differs for each Host");

const LACKS_SECRET: HostTarget =
    HostTarget::Blocked("a secret is missing, which its Host's status names");

#[derive(Default)]
pub(super) struct HostReconciler {
    builders: Builders,
    /// By the Host's name, which is also its node's name.
    hosts: BTreeMap<String, TrackedHost>,
    pools_without_configs: BTreeSet<String>,
}

struct TrackedHost {
    host: Arc<Host>,
    /// The overlay for the pool's target. While it cannot be built, the Host's own stands in.
    overlay: HostOverlay,
    /// The pool has a target with other templates or settings than that overlay was built from.
    is_overlay_stale: bool,
    /// What the Host's status should say about that overlay.
    status: Option<BuiltOverlay>,
    /// A deleted Host is tracked a little longer, since it may be about to be created again.
    is_deleted: bool,
    /// The overlay's settings that a running node cannot change, such as disks.
    immutable: ImmutableSettings,
    /// Why the Host is invalid, or conflicts with its pool.
    build_error: Option<String>,
    /// `build_error`, or else the reason why a secret of the overlay is missing.
    error: Option<String>,
    /// Names a secret that the machine needs for its first boot alone, if one is missing.
    missing_disk_key: Option<String>,
    /// The name of the rendered config that the overlay was last checked against.
    checked_against: Option<String>,
    debounce: Option<Debounce>,
    /// The name of the last overlay whose edits had stopped.
    settled_overlay: Option<String>,
    /// The kubelet that the overlay downloads.
    kubelet: Option<KubernetesVersion>,
    status_writes: StatusWrites,
}

/// Returns the outage that each Host's state asks for, by the Host's name.
pub(super) fn outages(objects: &Objects) -> HashMap<String, HostOutage> {
    let hosts = objects.list(&HOST);
    let outages = hosts.filter_map(|host| {
        let cause = host.status.host.as_ref()?.state.outage_cause()?;
        Some((host.name().to_owned(), cause))
    });
    outages.collect()
}

impl HostReconciler {
    /// Follows the pools' targets. Returns true if `load` has overlays to build again.
    pub fn follow_targets(
        &mut self,
        pool_targets: &BTreeMap<String, PoolTarget>,
        objects: &Objects,
    ) -> bool {
        let changed_pools = self.builders.update(pool_targets, objects);
        if changed_pools.is_empty() {
            return false;
        }
        for tracked in self.hosts.values_mut() {
            if changed_pools.contains(&tracked.host.pool) {
                tracked.is_overlay_stale = true;
            }
        }
        true
    }

    /// Whether the target of any pool is only for nodes that have a Host.
    pub fn has_pool_that_needs_hosts(&self) -> bool {
        self.builders.pools_that_need_hosts().next().is_some()
    }

    /// Takes in new manifests, and checks each Host if it or its pool's config has changed.
    pub fn load(&mut self, hosts: &Hosts, targets: &Targets, manifests: &Manifests) {
        let marks = &manifests.secret_marks;
        let describe = |missing| manifests.describe_missing_secret(&missing);
        for (name, tracked) in &mut self.hosts {
            tracked.is_deleted = !hosts.all.contains_key(name);
        }
        self.pools_without_configs = targets
            .iter()
            .filter(|(_, target)| !target.has_configs())
            .map(|(pool, _)| pool.clone())
            .collect();

        // By pool. An index is built only for a pool that has a Host to check.
        let mut indexes = HashMap::new();
        for (name, host) in &hosts.all {
            let previous = self.hosts.remove(name);
            let previous_error = previous.as_ref().and_then(|tracked| tracked.error.clone());
            let is_unchanged = previous
                .as_ref()
                .is_some_and(|tracked| Arc::ptr_eq(&tracked.host, host));
            let mut tracked = TrackedHost::new(host, previous);

            // While the Host's pool does not render, the result of the last check stands.
            let rendered = targets.get(&host.pool).and_then(|target| target.rendered());
            let is_unchecked = rendered.is_some_and(|rendered| {
                tracked.checked_against.as_deref() != Some(rendered.name())
            });
            if let Some(error) = hosts.broken.get(name) {
                tracked.build_error = Some(format!("{error:#}"));
                tracked.checked_against = None;
            } else if is_unchecked
                || tracked.is_overlay_stale
                || !tracked.overlay.secrets.has_marks(marks)
            {
                let mut result =
                    tracked.build_overlay(&self.builders, rendered, marks, is_unchanged);
                if let Some(rendered) = rendered {
                    let index = indexes
                        .entry(&host.pool)
                        .or_insert_with(|| PathIndex::new(Arc::new(rendered.clone())));
                    result = result.and_then(|()| index.check(&tracked.overlay));
                    tracked.checked_against = Some(rendered.name().to_owned());
                }
                tracked.build_error = result.err().map(|errors| errors.summary());
            }
            let missing = tracked.overlay.secrets.require_marks().err();
            tracked.error = tracked.build_error.clone().or(missing.map(describe));
            let mut disk_keys = tracked.overlay.secrets.require_disk_keys(marks);
            if let Some(rendered) = rendered {
                disk_keys = disk_keys.and(rendered.shared_secrets().require_disk_keys(marks));
            }
            tracked.missing_disk_key = disk_keys.err().map(describe);

            if tracked.error != previous_error
                && let Some(error) = &tracked.error
            {
                tracing::warn!("the node of Host {name} is not updated: {error}");
            }
            self.hosts.insert(name.clone(), tracked);
        }
    }

    /// Settles the overlays whose edits have stopped, and forgets the Hosts that stay deleted.
    pub fn debounce(&mut self, targets: &Targets, now: Timestamp) {
        for tracked in self.hosts.values_mut() {
            tracked.update_debounce(targets, now);
        }
        self.hosts
            .retain(|_, tracked| !tracked.is_deleted || tracked.debounce.is_some());
    }

    /// Returns, for each Host, the overlay that its node should run, or why the node must wait.
    ///
    /// A change that the agent would refuse, such as new disks, is blocked here: the node would
    /// count against `maxUnavailable` and never finish.
    pub fn host_targets(&self, objects: &Objects, fleet: &Fleet) -> HashMap<String, HostTarget> {
        let now = Timestamp::now();
        let mut targets = HashMap::with_capacity(self.hosts.len());
        for (name, tracked) in &self.hosts {
            let target = tracked.target(name, &self.builders, objects, fleet, now);
            targets.insert(name.clone(), target);
        }
        for pool in self.builders.pools_that_need_hosts() {
            for node in fleet.members(pool) {
                targets.entry(node.name.clone()).or_insert(NEEDS_HOST);
            }
        }
        for host_part in objects.list(&HOST_PART) {
            if let Some(name) = &host_part.spec.host
                && !self.hosts.contains_key(name)
                && let Some(blocked) = self.block_overlay_removal(name, objects, fleet)
            {
                targets.insert(name.clone(), blocked);
            }
        }
        targets
    }

    /// Says why the node of a deleted Host must keep its overlay, if it must.
    fn block_overlay_removal(
        &self,
        node: &str,
        objects: &Objects,
        fleet: &Fleet,
    ) -> Option<HostTarget> {
        // A Host that vanished with all its pool's configs was most likely deleted by mistake.
        if let Some(Membership::In(pool)) = fleet.membership(node)
            && self.pools_without_configs.contains(pool)
        {
            return Some(HostTarget::Blocked(
                "its Host is gone, and its pool selects no config",
            ));
        }
        if !was_provisioned_with(node, &ImmutableSettings::default(), objects, fleet) {
            return Some(OTHER_DISKS);
        }
        None
    }

    /// Returns the writes to HostParts.
    ///
    /// A HostPart is stored only for a Host that has a Node. It is kept while that node runs it or
    /// is updating to it.
    pub fn writes(&self, objects: &Objects, fleet: &Fleet) -> Vec<Write> {
        let wanted = self.wanted_overlays(fleet);
        let creations = wanted
            .iter()
            .filter(|overlay| objects.get(&HOST_PART, &overlay.name).is_none())
            .map(|overlay| Write::create(&HOST_PART, dynamic(host_part::object(overlay))));

        let wanted_names: BTreeSet<&str> =
            wanted.iter().map(|overlay| overlay.name.as_str()).collect();
        let deletions = objects
            .list(&HOST_PART)
            .filter(|stored| {
                !wanted_names.contains(stored.name()) && !fleet.is_config_in_use(stored.name())
            })
            .filter(|stored| !stored.is_being_deleted())
            .map(Write::delete);

        let mut writes = Vec::new();
        writes.extend(creations.take(MAX_WRITES_PER_PASS));
        writes.extend(deletions.take(MAX_WRITES_PER_PASS));
        writes
    }

    /// The settled overlays of the valid Hosts that have a Node.
    fn wanted_overlays(&self, fleet: &Fleet) -> Vec<&HostOverlay> {
        let mut overlays: Vec<&HostOverlay> = Vec::new();
        for (name, tracked) in &self.hosts {
            if tracked.is_settled() && tracked.error.is_none() && fleet.node(name).is_some() {
                overlays.push(&tracked.overlay);
            }
        }
        overlays
    }
}

impl TrackedHost {
    /// Starts tracking a version of a Host. A changed Host keeps only its previous debounce.
    fn new(host: &Arc<Host>, previous: Option<Self>) -> Self {
        let (debounce, settled_overlay) = match previous {
            Some(unchanged) if Arc::ptr_eq(&unchanged.host, host) => return unchanged,
            Some(previous) => (previous.debounce, previous.settled_overlay),
            None => (None, None),
        };
        Self {
            host: host.clone(),
            is_deleted: false,
            overlay: host.own_overlay.clone(),
            is_overlay_stale: false,
            status: None,
            immutable: ImmutableSettings::from_content(&host.own_overlay.config.content),
            build_error: None,
            error: None,
            missing_disk_key: None,
            checked_against: None,
            debounce,
            settled_overlay,
            kubelet: None,
            status_writes: StatusWrites::default(),
        }
    }

    /// Builds the overlay for the pool's target, or for `candidate` if the pool has none yet.
    ///
    /// The pool has waited for its own edits to stop. So an unchanged Host does not wait again.
    fn build_overlay(
        &mut self,
        builders: &Builders,
        candidate: Option<&Rendered>,
        marks: &SecretMarks,
        is_unchanged: bool,
    ) -> Result<(), Diagnostics> {
        let was_settled = is_unchanged && self.is_settled();
        self.is_overlay_stale = false;
        let overlay = match (builders.get(&self.host.pool), candidate) {
            (Some(pool), _) => pool.builder.build(&self.host)?,
            (None, Some(candidate)) => OverlayBuilder::for_rendered(candidate).build(&self.host)?,
            (None, None) => return Ok(()),
        };
        self.overlay = mark_overlay(overlay, marks);
        self.kubelet = KubernetesVersion::of_kubelet(&self.overlay.config.content);
        if was_settled {
            self.settled_overlay = Some(self.overlay.name.clone());
        }
        let is_own = self.overlay.name == self.host.own_overlay.name;
        self.status = (!is_own).then(|| BuiltOverlay {
            name: self.overlay.name.clone(),
            inputs: hash_of_inputs(&self.host),
        });
        Ok(())
    }

    /// Returns true if the Host exists, and the edits to its present overlay have stopped.
    fn is_settled(&self) -> bool {
        !self.is_deleted && self.settled_overlay.as_ref() == Some(&self.overlay.name)
    }

    fn update_debounce(&mut self, targets: &Targets, now: Timestamp) {
        // A deletion is debounced like a change to an overlay with no name.
        let overlay = if self.is_deleted {
            ""
        } else {
            &self.overlay.name
        };
        let settled = self.settled_overlay.as_deref();
        self.debounce = Debounce::update(self.debounce.take(), overlay, settled, now);

        let pool = targets.get(&self.host.pool);
        let quiet_period = seconds(pool.and_then(|pool| pool.timings.debounce_seconds));
        let host_is_quiet = self
            .debounce
            .as_ref()
            .is_some_and(|wait| wait.deadline(quiet_period) <= now);
        // The Host waits for its pool too, so that editing both costs the node only one update.
        let pool_is_quiet = pool.is_none_or(|pool| pool.debounce_end().is_none() && !pool.is_held);
        if host_is_quiet && pool_is_quiet {
            self.debounce = None;
            self.settled_overlay = Some(overlay.to_owned());
        }
    }

    /// Returns the overlay that this Host's node should run, or why the node must wait.
    fn target(
        &self,
        name: &str,
        builders: &Builders,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> HostTarget {
        if let Some(stored) = objects.get(&HOST, name)
            && let Some(status) = &stored.status.host
            && let Some(request) = status.state.pending_request(now)
        {
            return HostTarget::MustNotReboot(request.reason());
        }
        if self.overlay.secrets.require_marks().is_err() && !self.is_deleted {
            return LACKS_SECRET;
        }
        if self.error.is_some() && !self.is_deleted {
            return HostTarget::Blocked("its Host is broken");
        }
        if self.skew_error(objects).is_some() && !self.is_deleted {
            return HostTarget::Blocked("the version skew policy forbids its Host's kubelet");
        }
        if !self.is_settled() {
            return HostTarget::Blocked("its Host has just changed");
        }
        if self.checked_against.is_none() {
            return HostTarget::Blocked("its Host names a pool that has no good config");
        }
        let pool = builders.get(&self.host.pool);
        if pool.is_some_and(|pool| !pool.is_known) {
            return HostTarget::Blocked("its pool's target revision cannot be read");
        }
        if !was_provisioned_with(name, &self.immutable, objects, fleet) {
            return OTHER_DISKS;
        }
        let overlay = &self.overlay.name;
        if objects.get(&HOST_PART, overlay).is_none() {
            // A new template gives all of a pool's Hosts new overlays at once.
            if pool.is_some_and(|pool| pool.per_host.is_some()) {
                return HostTarget::Preparing;
            }
            return HostTarget::Blocked("its HostPart is not stored yet");
        }
        HostTarget::Overlay {
            pool: self.host.pool.clone(),
            name: overlay.clone(),
        }
    }

    fn skew_error(&self, objects: &Objects) -> Option<String> {
        self.kubelet?.skew_error(objects.api_server_version)
    }
}

/// Returns false if the overlay that `node` runs is known to have other immutable settings than
/// `wanted`. A node that runs no overlay has the default settings.
fn was_provisioned_with(
    node: &str,
    wanted: &ImmutableSettings,
    objects: &Objects,
    fleet: &Fleet,
) -> bool {
    let Some(revision) = fleet
        .node(node)
        .and_then(|node| node.agent.current.as_deref())
    else {
        return true;
    };
    let (_, overlay) = split_revision(revision);
    let Some(overlay) = overlay else {
        return *wanted == ImmutableSettings::default();
    };
    match objects.get(&HOST_PART, overlay).map(|stored| &stored.body) {
        Some(Body::HostPart(Some(current))) => current == wanted,
        _ => true,
    }
}
