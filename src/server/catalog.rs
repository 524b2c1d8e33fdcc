//! Every answer that the server can give about a pool, made before anyone asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::body::Body;
use crate::boot::provisioned::Record;
use crate::ignition::Spec;
use crate::model::Rendered;
use crate::source::{PoolState, Snapshot};

#[derive(Default)]
pub(super) struct Catalog {
    pub pools: BTreeMap<Arc<str>, Entry>,
    /// A pool that is not listed may exist all the same.
    pub is_partial: bool,
}

pub(super) struct Entry {
    pub answers: Option<Arc<Answers>>,
    pub fault: Option<String>,
}

pub(super) struct Answers {
    pub rendered: Arc<Rendered>,
    pub default_spec: Spec,
    /// In the order of `Spec::ALL`; where the spec cannot hold the config, the reason.
    by_spec: Vec<Result<Body, String>>,
}

impl Catalog {
    /// The catalog for a new snapshot. Pools that did not change keep their bytes.
    pub fn next(&self, snapshot: &Snapshot) -> Self {
        let entry = |(name, state): (&String, &PoolState)| {
            let before = self.pools.get(name.as_str());
            let answers = state.rendered.as_ref().map(|rendered| {
                let kept =
                    before.and_then(|entry| entry.answers.clone()).filter(|old| Arc::ptr_eq(&old.rendered, rendered));
                kept.unwrap_or_else(|| Arc::new(Answers::of(rendered.clone())))
            });
            (Arc::from(name.as_str()), Entry { answers, fault: state.fault.clone() })
        };
        Self { pools: snapshot.pools.iter().map(entry).collect(), is_partial: snapshot.is_partial }
    }

    pub fn log_changes_since(&self, before: &Self) {
        for (pool, entry) in &self.pools {
            entry.log_changes_since(before.pools.get(pool), pool);
        }
        for pool in before.pools.keys().filter(|pool| !self.pools.contains_key(*pool)) {
            tracing::info!("pool {pool} is gone");
        }
    }
}

impl Entry {
    fn name(&self) -> Option<&str> {
        self.answers.as_ref().map(|answers| answers.rendered.name())
    }

    fn log_changes_since(&self, before: Option<&Self>, pool: &str) {
        if before.is_some_and(|before| (before.name(), &before.fault) == (self.name(), &self.fault)) {
            return;
        }
        match (self.name(), &self.fault) {
            (Some(name), None) => tracing::info!("pool {pool} is served as {name}"),
            (Some(name), Some(fault)) => tracing::warn!("pool {pool} stays on {name}: {fault}"),
            (None, fault) => {
                tracing::warn!("pool {pool} cannot be served yet: {}", fault.as_deref().unwrap_or_default())
            }
        }
        let is_new = before.and_then(Self::name) != self.name();
        let unapplied =
            self.answers.iter().flat_map(|answers| answers.rendered.content.beyond_ignition()).collect::<Vec<_>>();
        if is_new && !unapplied.is_empty() {
            tracing::warn!(
                "pool {pool} sets {}, which Ignition alone does not apply: that needs a node agent",
                unapplied.join(", ")
            );
        }
    }
}

impl Answers {
    fn of(rendered: Arc<Rendered>) -> Self {
        let record = Record::of(&rendered);
        let text = |spec: &Spec| {
            let mut config = rendered.ignition().clone();
            config.put_file(record.file(*spec).clone());
            config.to_json(*spec).map_err(|refusal| refusal.to_string())
        };
        let majors = Spec::ALL.chunk_by(|a, b| a.as_str()[..1] == b.as_str()[..1]);
        let by_spec = majors.flat_map(|specs| bodies(specs.iter().map(text).collect())).collect();
        Self { default_spec: rendered.ignition().default_spec(), by_spec, rendered }
    }

    pub fn in_spec(&self, spec: Spec) -> Result<&Body, &str> {
        self.by_spec[spec as usize].as_ref().map_err(String::as_str)
    }
}

fn bodies(texts: Vec<Result<String, String>>) -> Vec<Result<Body, String>> {
    let refusals: Vec<Option<String>> = texts.iter().map(|text| text.as_ref().err().cloned()).collect();
    let mut bodies = Body::sharing(&texts.into_iter().flatten().collect::<Vec<_>>()).into_iter();
    refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| bodies.next().map(Ok))).collect()
}
