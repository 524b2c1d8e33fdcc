//! From a Host to what its node should run: check it against its pool, wait for the edits to stop, and store its part.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::objects::{Objects, Write};
use super::targets::{Target, seconds};
use crate::api::{HOST, HOST_PART, Hosts, host_part};
use crate::model::Host;
use crate::render::host::Excerpts;
use crate::rollout::debounce::Wait;
use crate::rollout::{Fleet, Wish};

/// In one pass, so that a thousand new Hosts do not crowd out a rollout's own requests.
const WRITES_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Parts(BTreeMap<String, Followed>);

struct Followed {
    host: Arc<Host>,
    /// It is followed a little longer, since it may be about to be made again.
    is_deleted: bool,
    fault: Option<String>,
    /// The name of the rendered config that it was checked against.
    checked: Option<String>,
    wait: Option<Wait>,
    /// The part whose edits have stopped.
    settled: Option<String>,
}

impl Parts {
    pub fn take_in(&mut self, hosts: &Hosts, targets: &BTreeMap<String, Target>) {
        self.0.iter_mut().for_each(|(name, followed)| followed.is_deleted = !hosts.all.contains_key(name));
        let mut excerpts = HashMap::new();
        for (name, host) in &hosts.all {
            let rendered = targets.get(&host.pool).and_then(Target::rendered);
            let checked =
                rendered.map(|rendered| rendered.name().to_owned()).filter(|_| !hosts.broken.contains_key(name));
            let before = self.0.remove(name);
            let fault = match before.as_ref().filter(|it| Arc::ptr_eq(&it.host, host) && it.checked == checked) {
                _ if hosts.broken.contains_key(name) => hosts.broken.get(name).map(|fault| format!("{fault:#}")),
                Some(same) if checked.is_some() => same.fault.clone(),
                _ => rendered.and_then(|rendered| {
                    let of_pool =
                        excerpts.entry(&host.pool).or_insert_with(|| Excerpts::of(Arc::new(rendered.clone())));
                    of_pool.check(&host.part).err().map(|errors| errors.summary())
                }),
            };
            if let Some(fault) = fault.as_ref().filter(|_| before.as_ref().is_none_or(|it| it.fault != fault)) {
                tracing::warn!("the node of Host {name} is left as it is: {fault}");
            }
            let (wait, settled) = before.map(|it| (it.wait, it.settled)).unwrap_or_default();
            self.0.insert(
                name.clone(),
                Followed { host: host.clone(), is_deleted: false, fault, checked, wait, settled },
            );
        }
    }

    /// A Host and its pool that are edited together cost the node one update, so the Host waits for the pool too.
    pub fn settle(&mut self, targets: &BTreeMap<String, Target>, now: Timestamp) {
        self.0.retain(|_, followed| {
            let (wanted, target) = (followed.wanted().to_owned(), targets.get(&followed.host.pool));
            followed.wait = Wait::next(followed.wait.take(), &wanted, followed.settled.as_deref(), now);
            let quiet = seconds(target.and_then(|target| target.timings.debounce_seconds));
            let is_quiet = followed.wait.as_ref().is_some_and(|wait| wait.end(quiet) <= now);
            if is_quiet && target.is_none_or(|target| target.wait_ends().is_none() && !target.is_held) {
                (followed.wait, followed.settled) = (None, Some(wanted));
            }
            !followed.is_deleted || followed.wait.is_some()
        });
    }

    pub fn wishes<'a>(&'a self, objects: &'a Objects) -> impl Iterator<Item = (String, Wish)> {
        self.0.iter().map(|(name, followed)| {
            let Host { pool, part, .. } = &*followed.host;
            let wish = match &followed.fault {
                Some(_) if !followed.is_deleted => Wish::Held("its Host is broken"),
                _ if followed.is_deleted || followed.settled.as_ref() != Some(&part.name) => {
                    Wish::Held("its Host has just changed")
                }
                _ if objects.get(&HOST_PART, &part.name).is_none() => Wish::Held("its HostPart is not stored yet"),
                _ => Wish::Part { pool: pool.clone(), name: part.name.clone() },
            };
            (name.clone(), wish)
        })
    }

    /// A part is stored only for a Host that has a Node, and kept while that runs it or is on its way to it.
    pub fn writes(&self, objects: &Objects, fleet: &Fleet) -> Vec<Write> {
        let present = || self.0.iter().filter(|(_, followed)| !followed.is_deleted);
        let wanted = || {
            let sound = present().filter(|(name, followed)| followed.fault.is_none() && fleet.node(name).is_some());
            sound.filter(|(_, it)| it.settled.as_ref() == Some(&it.host.part.name)).map(|(_, it)| &it.host.part)
        };
        let missing = wanted().filter(|part| objects.get(&HOST_PART, &part.name).is_none());
        let names: BTreeSet<&str> = wanted().map(|part| part.name.as_str()).collect();
        let unneeded = objects.of(&HOST_PART).filter(|it| !names.contains(it.name()) && !fleet.uses(it.name()));
        let faults = present().filter_map(|(name, followed)| {
            let object = objects.get(&HOST, name)?;
            let is_told = object.value["status"]["fault"].as_str() == followed.fault.as_deref();
            (!is_told).then(|| object.patch(json!({"status": {"fault": followed.fault}})))
        });
        let created = missing.map(|part| Write::create(&HOST_PART, host_part::object(part))).take(WRITES_AT_ONCE);
        let deleted = unneeded.filter(|it| !it.is_being_deleted()).map(|object| object.delete()).take(WRITES_AT_ONCE);
        created.chain(deleted).chain(faults.take(WRITES_AT_ONCE)).collect()
    }
}

impl Followed {
    fn wanted(&self) -> &str {
        if self.is_deleted { "" } else { &self.host.part.name }
    }
}
