//! From a Host to what its node should run: check it against its pool, wait for the edits to stop, and store its part.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::objects::{Body, Object, Objects, Write};
use super::pools::targets::{Target, seconds};
use crate::api::pilotlight::host_part;
use crate::api::{HOST, HOST_PART};
use crate::manifests::hosts::Hosts;
use crate::model::{Host, split_revision};
use crate::plan::ImmutableSettings;
use crate::render::host::PathIndex;
use crate::rollout::debounce::Wait;
use crate::rollout::{Fleet, HostTarget, Membership};
use crate::store::hosts::pending_request_of;

/// In one pass, so that a thousand new Hosts do not crowd out a rollout's own requests.
const WRITES_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Parts {
    hosts: BTreeMap<String, Followed>,
    pools_without_configs: BTreeSet<String>,
}

struct Followed {
    host: Arc<Host>,
    /// It is followed a little longer, since it may be about to be made again.
    is_deleted: bool,
    foundation: ImmutableSettings,
    fault: Option<String>,
    /// The name of the rendered config that it was last checked against.
    checked: Option<String>,
    wait: Option<Wait>,
    /// The part whose edits have stopped.
    settled: Option<String>,
}

impl Parts {
    pub fn take_in(&mut self, hosts: &Hosts, targets: &BTreeMap<String, Target>) {
        self.hosts
            .iter_mut()
            .for_each(|(name, followed)| followed.is_deleted = !hosts.all.contains_key(name));
        let without_configs = targets.iter().filter(|(_, target)| !target.has_configs());
        self.pools_without_configs = without_configs.map(|(pool, _)| pool.clone()).collect();
        let mut excerpts = HashMap::new();
        for (name, host) in &hosts.all {
            let before = self.hosts.remove(name);
            let told = before.as_ref().and_then(|it| it.fault.clone());
            let mut followed = match before {
                Some(same) if Arc::ptr_eq(&same.host, host) => same,
                other => {
                    let (wait, settled) = other.map(|it| (it.wait, it.settled)).unwrap_or_default();
                    let (host, foundation) = (
                        host.clone(),
                        ImmutableSettings::of(&host.part.config.content),
                    );
                    Followed {
                        host,
                        is_deleted: false,
                        foundation,
                        fault: None,
                        checked: None,
                        wait,
                        settled,
                    }
                }
            };
            // While its pool does not render, the last verdict stands.
            match (
                hosts.broken.get(name),
                targets.get(&host.pool).and_then(Target::rendered),
            ) {
                (Some(fault), _) => {
                    (followed.fault, followed.checked) = (Some(format!("{fault:#}")), None)
                }
                (None, Some(rendered)) if followed.checked.as_deref() != Some(rendered.name()) => {
                    let of_pool = excerpts
                        .entry(&host.pool)
                        .or_insert_with(|| PathIndex::of(Arc::new(rendered.clone())));
                    followed.fault = of_pool
                        .check(&host.part)
                        .err()
                        .map(|errors| errors.summary());
                    followed.checked = Some(rendered.name().to_owned());
                }
                _ => {}
            }
            if let Some(fault) = followed.fault.as_ref().filter(|_| followed.fault != told) {
                tracing::warn!("the node of Host {name} is left as it is: {fault}");
            }
            self.hosts.insert(name.clone(), followed);
        }
    }

    /// A Host and its pool that are edited together cost the node one update, so the Host waits for the pool too.
    pub fn settle(&mut self, targets: &BTreeMap<String, Target>, now: Timestamp) {
        self.hosts.retain(|_, followed| {
            let wanted = followed.wanted().to_owned();
            let target = targets.get(&followed.host.pool);
            followed.wait = Wait::next(
                followed.wait.take(),
                &wanted,
                followed.settled.as_deref(),
                now,
            );
            let quiet = seconds(target.and_then(|target| target.timings.debounce_seconds));
            let is_quiet = followed
                .wait
                .as_ref()
                .is_some_and(|wait| wait.end(quiet) <= now);
            if is_quiet
                && target.is_none_or(|target| target.wait_ends().is_none() && !target.is_held)
            {
                followed.wait = None;
                followed.settled = Some(wanted);
            }
            !followed.is_deleted || followed.wait.is_some()
        });
    }

    /// An order that the agent would refuse is not given, since the node would then keep a slot of its pool.
    pub fn wishes(&self, objects: &Objects, fleet: &Fleet) -> HashMap<String, HostTarget> {
        const OTHER_DISKS: HostTarget = HostTarget::Blocked(
            "it was provisioned with other disks or filesystems than its Host now has",
        );
        let stands_on = |name: &str, wanted: &ImmutableSettings| {
            let current = fleet
                .node(name)
                .and_then(|node| node.agent.current.as_deref());
            match current.map(|revision| {
                split_revision(revision)
                    .1
                    .map(|part| objects.get(&HOST_PART, part))
            }) {
                Some(None) => *wanted == ImmutableSettings::default(),
                Some(Some(Some(Object {
                    body: Body::HostPart(Some(own)),
                    ..
                }))) => own == wanted,
                _ => true,
            }
        };
        let hosts = objects
            .of(&HOST_PART)
            .filter_map(|part| part.value["spec"]["host"].as_str());
        let deleted = hosts
            .filter(|name| !self.hosts.contains_key(*name))
            .filter_map(|name| {
                let wish = match fleet.place(name) {
                    // A Host that went with all the pool's configs was most likely deleted by the same slip.
                    Some(Membership::In(pool)) if self.pools_without_configs.contains(pool) => {
                        HostTarget::Blocked("its Host is gone, and its pool selects no config")
                    }
                    _ if !stands_on(name, &ImmutableSettings::default()) => OTHER_DISKS,
                    _ => return None,
                };
                Some((name.to_owned(), wish))
            });
        let now = Timestamp::now();
        let followed = self.hosts.iter().map(|(name, followed)| {
            let Host { pool, part, .. } = &*followed.host;
            let pending = objects
                .get(&HOST, name)
                .and_then(|host| pending_request_of(&host.value, now));
            let wish = match &followed.fault {
                _ if let Some(pending) = pending => HostTarget::MustNotReboot(pending.reason()),
                Some(_) if !followed.is_deleted => HostTarget::Blocked("its Host is broken"),
                _ if followed.is_deleted || followed.settled.as_ref() != Some(&part.name) => {
                    HostTarget::Blocked("its Host has just changed")
                }
                _ if followed.checked.is_none() => {
                    HostTarget::Blocked("its Host names a pool that has no good config")
                }
                _ if !stands_on(name, &followed.foundation) => OTHER_DISKS,
                _ if objects.get(&HOST_PART, &part.name).is_none() => {
                    HostTarget::Blocked("its HostPart is not stored yet")
                }
                _ => HostTarget::Overlay {
                    pool: pool.clone(),
                    name: part.name.clone(),
                },
            };
            (name.clone(), wish)
        });
        followed.chain(deleted).collect()
    }

    /// A part is stored only for a Host that has a Node, and kept while that runs it or is on its way to it.
    pub fn writes(&self, objects: &Objects, fleet: &Fleet) -> Vec<Write> {
        let present = || {
            self.hosts
                .iter()
                .filter(|(_, followed)| !followed.is_deleted)
        };
        let wanted = || {
            let sound = present()
                .filter(|(name, followed)| followed.fault.is_none() && fleet.node(name).is_some());
            sound
                .filter(|(_, it)| it.settled.as_ref() == Some(&it.host.part.name))
                .map(|(_, it)| &it.host.part)
        };
        let missing = wanted().filter(|part| objects.get(&HOST_PART, &part.name).is_none());
        let names: BTreeSet<&str> = wanted().map(|part| part.name.as_str()).collect();
        let unneeded = objects
            .of(&HOST_PART)
            .filter(|it| !names.contains(it.name()) && !fleet.uses(it.name()));
        let faults = present().filter_map(|(name, followed)| {
            let object = objects.get(&HOST, name)?;
            let is_told = object.value["status"]["fault"].as_str() == followed.fault.as_deref();
            (!is_told).then(|| object.patch(json!({"status": {"fault": followed.fault}})))
        });
        let created = missing
            .map(|part| Write::create(&HOST_PART, host_part::object(part)))
            .take(WRITES_AT_ONCE);
        let deleted = unneeded
            .filter(|it| !it.is_being_deleted())
            .map(|object| object.delete())
            .take(WRITES_AT_ONCE);
        created
            .chain(deleted)
            .chain(faults.take(WRITES_AT_ONCE))
            .collect()
    }
}

impl Followed {
    fn wanted(&self) -> &str {
        if self.is_deleted {
            ""
        } else {
            &self.host.part.name
        }
    }
}
