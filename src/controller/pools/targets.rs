//! From a pool's configs to its target: render, wait for the edits to stop, store, and point at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::retention::FINALIZER;
use crate::api::{EventKind, Revisions, Sources, oversize, record_patch};
use crate::controller::objects::{Body, Object, Objects, Write};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Config, Labels, Pool, Rendered, RolloutGuards, Timings};
use crate::render;
use crate::rollout::debounce::Wait;
use crate::rollout::{Fleet, PoolTarget, RolloutState};

/// For a name that a different config has. Ten hex digits do collide, if rarely.
const SUFFIXES: usize = 10;

pub(crate) struct Target {
    pub pool: Arc<Pool>,
    pub timings: Timings,
    safety: RolloutGuards,
    /// As the pool's object has it.
    pub record: RolloutState,
    is_broken: bool,
    configs: Vec<Arc<Config>>,
    /// Set while the pool selects no config: the name that its empty result would have.
    empty_name: Option<String>,
    result: Result<Arc<Candidate>, String>,
    /// The foundation check's verdict, and the target that it was made against.
    checked: Option<(String, Option<String>)>,
    wait: Option<Wait>,
    /// Why the configs do not become the target.
    pub fault: Option<String>,
    /// What will, once the edits have stopped.
    pub upcoming: Option<String>,
    pub is_held: bool,
}

struct Candidate {
    rendered: Rendered,
    hash: String,
    ledger: Value,
}

pub(crate) fn seconds(seconds: Option<u32>) -> SignedDuration {
    SignedDuration::from_secs(seconds.unwrap_or_default().into())
}

/// Renders the pools whose configs have changed.
pub(crate) fn render_all(
    mut before: BTreeMap<String, Target>,
    inventory: &LoadedManifests,
    objects: &Objects,
) -> BTreeMap<String, Target> {
    let target = |pool: &Arc<Pool>| {
        let before = before.remove(pool.name());
        let configs = inventory.manifests.selected_by(pool);
        let is_same = |before: &&Target| {
            before
                .configs
                .iter()
                .map(Arc::as_ptr)
                .eq(configs.iter().map(Arc::as_ptr))
        };
        let kept = before
            .as_ref()
            .filter(is_same)
            .and_then(|before| before.result.clone().ok());
        let no_configs = inventory
            .manifests
            .require_configs(pool.name())
            .err()
            .map(|error| format!("{error:#}"));
        let broken = broken_input(pool, &configs, inventory, objects);
        let mut empty_name = None;
        if no_configs.is_some() && broken.is_none() {
            empty_name = render::configs(pool.name(), &[], &inventory.manifests.rules)
                .ok()
                .map(|empty| empty.name);
        }
        let result = match broken.or(no_configs) {
            Some(fault) => Err(fault),
            None => kept.map_or_else(|| candidate(pool, &configs, inventory), Ok),
        };
        let timings = (objects.dialect.protocol().timings)(inventory.manifests.timings(pool));
        let is_broken = inventory.broken_pools.contains_key(pool.name());
        let wait = before.and_then(|before| before.wait);
        let target = Target {
            pool: pool.clone(),
            timings,
            safety: inventory.manifests.safety(pool.name()),
            record: RolloutState::default(),
            is_broken,
            configs,
            empty_name,
            result,
            checked: None,
            wait,
            fault: None,
            upcoming: None,
            is_held: false,
        };
        (pool.name().to_owned(), target)
    };
    inventory.manifests.pools.iter().map(target).collect()
}

fn broken_input(
    pool: &Pool,
    configs: &[Arc<Config>],
    inventory: &LoadedManifests,
    objects: &Objects,
) -> Option<String> {
    let known = inventory.broken_pools.get(pool.name()).or_else(|| {
        configs
            .iter()
            .find_map(|config| inventory.broken_configs.get(config.name()))
    });
    let unreadable = || {
        objects
            .inputs()
            .filter(|(object, _)| object.kind.name == objects.dialect.config_kind().name)
            .find_map(|(object, reading)| {
                let fault = reading.fault()?;
                let labels: Labels =
                    serde_json::from_value(object.value["metadata"]["labels"].clone())
                        .unwrap_or_default();
                pool.configs.matches(&labels).then(|| {
                    format!(
                        "{} {}: {}",
                        object.kind.name,
                        object.name(),
                        fault.message()
                    )
                })
            })
    };
    known.map(|fault| format!("{fault:#}")).or_else(unreadable)
}

fn candidate(
    pool: &Pool,
    configs: &[Arc<Config>],
    inventory: &LoadedManifests,
) -> Result<Arc<Candidate>, String> {
    let rendered = render::configs(pool.name(), configs, &inventory.manifests.rules)
        .map_err(|errors| errors.summary())?;
    let object = inventory.dialect.rendered_object(&rendered);
    oversize(&object, &rendered).map_or(Ok(()), Err)?;
    let hash = (inventory.manifests.rules.hash)(&rendered.content);
    Ok(Arc::new(Candidate {
        hash,
        rendered,
        ledger: ledger(&object),
    }))
}

/// The parts of a rendered object that its name does not cover.
fn ledger(object: &Value) -> Value {
    let spec = &object["spec"];
    json!([
        spec["sources"],
        spec["rebootRequirements"],
        spec["config"]["reboot"]
    ])
}

/// MCO Lite's own CRD drops the last of them.
fn has_ledger(stored: &Value, wanted: &Value) -> bool {
    let stored = ledger(stored);
    (0..3).all(|part| stored[part] == wanted[part] || part == 2 && stored[part].is_null())
}

impl Target {
    pub fn has_configs(&self) -> bool {
        self.empty_name.is_none()
    }

    /// Whether the pool selects no config and has lost none, as `master` in a new cluster. Its nodes get no order,
    /// because an empty config would undo whatever they were provisioned with.
    fn is_unused(&self, target: Option<&str>) -> bool {
        self.empty_name
            .as_deref()
            .is_some_and(|empty_name| target.is_none_or(|target| target == empty_name))
    }

    pub fn rendered(&self) -> Option<&Rendered> {
        self.result
            .as_ref()
            .ok()
            .map(|candidate| &candidate.rendered)
    }

    pub fn goal(&mut self, objects: &Objects, object: &Object, now: Timestamp) -> PoolTarget {
        let Revisions {
            target,
            record,
            record_fault,
            ..
        } = objects.dialect.revisions(&object.value).unwrap_or_default();
        let is_stopped = self.is_broken || object.is_being_deleted() || record_fault.is_some();
        self.record = record;
        let target = if self.is_unused(target.as_deref()) {
            None
        } else {
            target
        };
        PoolTarget::of(&self.pool, self.timings, target, is_stopped).under(
            &self.safety,
            &self.record,
            now,
        )
    }

    pub fn wait_ends(&self) -> Option<Timestamp> {
        Some(
            self.wait
                .as_ref()?
                .end(seconds(self.timings.debounce_seconds)),
        )
    }

    /// The next write on the way to the target, if one is due.
    pub fn decide(
        &mut self,
        pool: &Object,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Write> {
        let revisions = objects.dialect.revisions(&pool.value).unwrap_or_default();
        let target = &revisions.target;
        let mut record = revisions.record.clone();
        self.is_held = revisions.is_held;
        if self.is_unused(target.as_deref()) {
            self.fault = None;
            self.upcoming = None;
            self.wait = None;
            return None;
        }
        let usable = self.result.clone().and_then(|candidate| {
            let name = candidate.free_name(objects)?;
            let refusal = target
                .as_ref()
                .filter(|target| **target != name && fleet.has_members(pool.name()));
            refusal
                .and_then(|target| self.check_foundation(&candidate, target, objects))
                .map_or(Ok((candidate, name)), Err)
        });
        self.fault = revisions
            .record_fault
            .clone()
            .or(usable.as_ref().err().cloned());
        self.upcoming = None;
        let is_stopped = pool.is_being_deleted() || revisions.record_fault.is_some();
        let usable = usable.ok().filter(|_| !is_stopped);
        let result = usable.as_ref().map(|(_, name)| name);

        let standing = record
            .pin
            .as_ref()
            .map(|pin| &pin.over)
            .or(target.as_ref())
            .cloned();
        self.wait =
            result.and_then(|name| Wait::next(self.wait.take(), name, standing.as_deref(), now));
        let is_waiting = self
            .wait_ends()
            .is_some_and(|end| now < end || self.is_held);
        self.upcoming = result.filter(|_| is_waiting).cloned();
        record.pin.take_if(|_| self.wait.is_some() && !is_waiting);
        if let Some(target) = target {
            // Just after a pin is lifted, the target is not what the configs give.
            if result == Some(target) || record.history.is_empty() {
                record.note_target(target, now);
            }
            // Until a revision is proven, the pool falls back on one of its own that its nodes run.
            let is_own = |name: &str| {
                let Some(stored) = objects.get(objects.dialect.rendered_kind(), name) else {
                    return false;
                };
                let metadata = &stored.value["metadata"];
                metadata["ownerReferences"][0]["name"] == pool.name()
                    || metadata["labels"][objects.dialect.pool_label()] == pool.name()
            };
            record.note_fallback(
                target,
                fleet
                    .running_configs(pool.name())
                    .filter(|(name, _)| is_own(name)),
            );
            let evidence = fleet
                .evidence(pool.name(), target)
                .filter(|_| !self.is_broken);
            evidence.inspect(|evidence| record.judge(target, evidence, &self.safety, now));
        }
        let point = |name: &str, sources: Vec<&str>| {
            Some(pool.patch((objects.dialect.protocol().target)(
                &pool.value,
                name,
                sources,
            )?))
        };
        match (&record.pin, usable) {
            _ if is_stopped => None,
            _ if record != revisions.record => {
                Some(record_write(pool, &revisions.record, record, objects))
            }
            (Some(pin), _) => {
                let Some(pinned) = objects.get(objects.dialect.rendered_kind(), &pin.name) else {
                    self.fault = Some(format!(
                        "the pinned {} does not exist",
                        pin.name.escape_debug()
                    ));
                    return None;
                };
                let sources = Sources::read(&pinned.value["metadata"]).unwrap_or_default();
                point(&pin.name, sources.0.keys().map(String::as_str).collect())
            }
            (None, Some((candidate, name))) if !is_waiting => {
                let stored = candidate.store(&name, &self.configs, pool, objects);
                stored.or_else(|| point(&name, candidate.rendered.sources().collect()))
            }
            (None, _) => None,
        }
    }

    fn check_foundation(
        &mut self,
        candidate: &Candidate,
        target: &str,
        objects: &Objects,
    ) -> Option<String> {
        if self
            .checked
            .as_ref()
            .is_none_or(|(against, _)| against != target)
        {
            let Body::Rendered(Some((_, foundation))) =
                &objects.get(objects.dialect.rendered_kind(), target)?.body
            else {
                return None;
            };
            self.checked = Some((
                target.to_owned(),
                foundation.refusal_of(&candidate.rendered),
            ));
        }
        self.checked.as_ref()?.1.clone()
    }
}

/// With the events that the change of the record stands for.
fn record_write(
    pool: &Object,
    before: &RolloutState,
    mut after: RolloutState,
    objects: &Objects,
) -> Write {
    const NAMED: usize = 10;
    let sources = |name: &str| {
        Sources::read(&objects.get(objects.dialect.rendered_kind(), name)?.value["metadata"])
    };
    let mut news = Vec::new();
    let last_good = after.last_good().map(str::to_owned);
    if let Some(failure) = after
        .failure
        .as_mut()
        .filter(|failure| !before.has_failed(&failure.name))
    {
        let both = sources(&failure.name).zip(last_good.as_deref().and_then(sources));
        failure.configs = both
            .into_iter()
            .flat_map(|(own, proven)| own.changes_since(&proven))
            .take(NAMED)
            .collect();
        let sequel = after
            .pin
            .as_ref()
            .map_or("no further node starts".to_owned(), |pin| {
                format!("the pool goes back to {}", pin.name)
            });
        news.push((EventKind::RevisionFailed, format!("{failure}; {sequel}")));
    }
    if let Some(soak) = after
        .soak
        .as_ref()
        .filter(|soak| soak.since.is_some() && before.soak.as_ref() != Some(soak))
    {
        news.push(match soak.is_over {
            true => (
                EventKind::SoakEnded,
                format!("the canary has stayed healthy on {}", soak.name),
            ),
            false => (
                EventKind::SoakBegan,
                format!("the canary runs {}", soak.name),
            ),
        });
    }
    let news = news
        .into_iter()
        .map(|(happening, message)| (pool.kind, pool.name().to_owned(), happening, message));
    Write {
        news: news.collect(),
        ..pool.patch(record_patch(&after))
    }
}

impl Candidate {
    fn free_name(&self, objects: &Objects) -> Result<String, String> {
        let base = self.rendered.name();
        let is_free = |name: &String| {
            let claimed = objects
                .get(objects.dialect.rendered_kind(), name)
                .and_then(|object| object.value["spec"]["configHash"].as_str());
            claimed.is_none_or(|hash| hash == self.hash)
        };
        let mut names = [base.to_owned()]
            .into_iter()
            .chain((1..=SUFFIXES).map(|suffix| format!("{base}-{suffix}")));
        names.find(is_free).ok_or_else(|| {
            format!("{base} and its {SUFFIXES} other spellings are taken by different configs")
        })
    }

    /// Creates the object, or restores one that was edited or whose sources have changed.
    fn store(
        &self,
        name: &str,
        configs: &[Arc<Config>],
        pool: &Object,
        objects: &Objects,
    ) -> Option<Write> {
        let kind = objects.dialect.rendered_kind();
        let owners = json!([pool.owner_reference(true)]);
        let stored = objects.get(kind, name);
        let is_right = |stored: &Object| {
            let has_owner = stored.value["metadata"]["ownerReferences"][0]["uid"] == pool.uid()
                || stored.is_being_deleted();
            matches!(&stored.body, Body::Rendered(Some((hash, _))) if *hash == self.hash)
                && has_ledger(&stored.value, &self.ledger)
                && has_owner
        };
        if stored.is_some_and(is_right) {
            return None;
        }
        let mut object = objects.dialect.rendered_object(&self.rendered);
        (objects.dialect.protocol().annotate)(&mut object, &self.rendered);
        Sources::of(configs).annotate(&mut object);
        let metadata = &mut object["metadata"];
        metadata["name"] = name.into();
        metadata["ownerReferences"] = owners;
        metadata["finalizers"] = stored.map_or(json!([FINALIZER]), |stored| {
            stored.value["metadata"]["finalizers"].clone()
        });
        if let Some(stored) = stored {
            return Some(stored.replace(object));
        }
        let mut write = Write::create(kind, object);
        let sources: Vec<&str> = self.rendered.sources().collect();
        write.news.push((
            pool.kind,
            pool.name().to_owned(),
            EventKind::Rendered,
            format!("{name} was rendered from [{}]", sources.join(", ")),
        ));
        let image = self.rendered.content.os.image.as_ref();
        write.news.extend(image.map(|image| {
            (
                kind,
                name.to_owned(),
                EventKind::ImageOverridden,
                format!("the image is {image}"),
            )
        }));
        Some(write)
    }
}
