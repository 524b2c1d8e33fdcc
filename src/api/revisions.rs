//! The rendered configs that a pool's object names, and what a rendered object says of its sources.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Dialect;
use crate::ignition::Entry;
use crate::model::{Config, Rendered};
use crate::render::canonical_hash;
use crate::rollout::RolloutState;

const RECORD: &str = "pilotlight.dev/rollout";
/// With this annotation, a pool gets no new target and its Hosts no new part.
const HOLD: &str = "pilotlight.dev/hold";
const SOURCES: &str = "pilotlight.dev/sources";
/// An object's annotations may have 256 KiB in all.
const MAX_SOURCES_BYTES: usize = 100_000;
/// etcd takes 1.5 MiB in a request, and the API server adds metadata of its own.
const MAX_OBJECT_BYTES: usize = 1_500_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Revisions {
    pub target: Option<String>,
    /// The last one that the whole pool ran.
    pub proven: Option<String>,
    pub target_runs_on_a_node: bool,
    pub is_held: bool,
    pub record: RolloutState,
    /// Why the record is empty, although the pool has one.
    pub record_fault: Option<String>,
}

/// By config, a digest of its content.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sources(pub BTreeMap<String, String>);

impl Revisions {
    /// The one for a new machine, which should not be the first to try a config.
    pub fn to_serve(&self) -> Option<&str> {
        let record = &self.record;
        let target = self.target.as_deref();
        // The controller may not have written yet that a new target is on its canary.
        let is_judged = |target: &str| record.history.last().is_none_or(|last| last.name == target);
        let is_soaking = record.soak.as_ref().is_some_and(|soak| !soak.is_over);
        let is_doubted = target.is_some_and(|it| {
            !record.is_trusted(it) && (is_soaking || record.has_failed(it) || !is_judged(it))
        });
        let pinned = record.pin.as_ref().map(|pin| pin.name.as_str());
        let tried = target.filter(|_| self.target_runs_on_a_node);
        let proven = if is_doubted {
            record.last_good()
        } else {
            tried
        };
        pinned
            .or(proven)
            .or(self.proven.as_deref())
            .or(record.last_good())
            .or(target)
    }
}

/// A merge patch for a pool.
pub(crate) fn record_patch(record: &RolloutState) -> Value {
    json!({"metadata": {"annotations": {RECORD: record.text()}}})
}

impl Dialect {
    /// Fails, naming the field, if the pool's object has a value of the wrong type there.
    pub fn revisions(self, pool: &Value) -> Result<Revisions, String> {
        let field = |pointer: &str, fits: fn(&Value) -> bool| match pool
            .pointer(pointer)
            .filter(|value| !value.is_null())
        {
            Some(value) if !fits(value) => Err(format!(
                "{} has the wrong type",
                pointer[1..].replace('/', ".")
            )),
            value => Ok(value),
        };
        let name = |pointer| {
            field(pointer, Value::is_string).map(|name| {
                name?
                    .as_str()
                    .filter(|name| !name.is_empty())
                    .map(str::to_owned)
            })
        };
        let number = |pointer| {
            field(pointer, Value::is_i64).map(|number| number.and_then(Value::as_i64).unwrap_or(0))
        };
        let (target, proven, observed) = match self {
            Self::OpenShift => (
                name("/spec/configuration/name")?,
                name("/status/configuration/name")?,
                number("/status/observedGeneration")?,
            ),
            // Its target is in the status, so the count beside it cannot be about an older one.
            Self::Lite => (
                name("/status/targetRevision")?,
                name("/status/lastSuccessfulRevision")?,
                0,
            ),
        };
        // Just after a new target is set, the count is still that of the old one.
        let is_stale = observed != 0 && Some(observed) < pool["metadata"]["generation"].as_i64();
        let record = pool["metadata"]["annotations"][RECORD]
            .as_str()
            .map(RolloutState::read)
            .transpose();
        let record_fault = record
            .as_ref()
            .err()
            .map(|why| format!("the pool's annotation {RECORD} cannot be read: {why}"));
        let mut record = record.ok().flatten().unwrap_or_default();
        record.proven = record.proven.or(proven.clone());
        Ok(Revisions {
            target,
            proven,
            target_runs_on_a_node: number("/status/updatedMachineCount")? > 0 && !is_stale,
            is_held: pool["metadata"]["annotations"][HOLD].is_string(),
            record_fault,
            record,
        })
    }
}

impl Sources {
    pub fn of(configs: &[Arc<Config>]) -> Self {
        let each = |config: &Arc<Config>| {
            (
                config.name().to_owned(),
                format!("{:.8}", canonical_hash(&config.content)),
            )
        };
        Self(configs.iter().map(each).collect())
    }

    /// None for an object that another controller has rendered.
    pub fn read(metadata: &Value) -> Option<Self> {
        serde_json::from_str(metadata["annotations"][SOURCES].as_str()?)
            .ok()
            .map(Self)
    }

    pub fn annotate(&self, object: &mut Value) {
        let text = json!(self.0).to_string();
        if text.len() <= MAX_SOURCES_BYTES {
            object["metadata"]["annotations"][SOURCES] = text.into();
        }
    }

    /// Each name with `+`, `~` or `-` before it.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        let present = self
            .0
            .iter()
            .filter_map(|(name, digest)| match old.0.get(name) {
                Some(same) if same == digest => None,
                before => Some(format!(
                    "{}{name}",
                    if before.is_some() { '~' } else { '+' }
                )),
            });
        present
            .chain(
                old.0
                    .keys()
                    .filter(|name| !self.0.contains_key(*name))
                    .map(|name| format!("-{name}")),
            )
            .collect()
    }
}

/// Why a cluster cannot store this rendered object.
pub(crate) fn oversize(object: &Value, rendered: &Rendered) -> Option<String> {
    let total = object.to_string().len();
    if total <= MAX_OBJECT_BYTES {
        return None;
    }
    let size = |json: serde_json::Result<String>| json.map_or(0, |json| json.len());
    let config = rendered.ignition();
    let files = config.files().iter().map(|file| {
        (
            size(serde_json::to_string(file)),
            Entry::Path(file.path.clone()),
        )
    });
    let units = config.units().iter().map(|unit| {
        (
            size(serde_json::to_string(unit)),
            Entry::Unit(unit.name.clone()),
        )
    });
    let mut all: Vec<_> = files.chain(units).collect();
    all.sort_by(|a, b| b.cmp(a));
    let describe = |(size, entry): &(usize, Entry)| {
        format!(
            "{entry} of MachineConfig {} ({size} bytes)",
            rendered.provenance(entry).map_or("", |set| set.config())
        )
    };
    let largest = all
        .iter()
        .take(3)
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ");
    Some(format!(
        "the result has {total} bytes, and etcd takes {MAX_OBJECT_BYTES}; the largest are {largest}; gzip them, or serve them from a URL"
    ))
}
