//! Lists the changes between two rendered configs, and how much each disrupts a running node.
//!
//! The agent applies the same plan. It skips only the changes that its node already has.
//!
//! ```
//! use pilotlight::plan::{self, Action};
//!
//! let manifests = pilotlight::read_manifests(["examples/infra-pool"])?;
//! let worker = pilotlight::render::pool(&manifests, "worker")?;
//! assert_eq!(plan::between(&worker, &worker, &manifests).action(), Action::None);
//!
//! let infra = pilotlight::render::pool(&manifests, "infra")?;
//! for change in plan::between(&worker, &infra, &manifests).changes() {
//!     println!("{}: {}, because {}", change.entry(), change.action(), change.reason());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod built_in;
pub(crate) mod desired_state;
mod difference;
pub(crate) mod fields;
mod immutable;
pub(crate) mod kubelet;
mod machines;
pub(crate) mod reboot;
mod registries;
mod risk;
mod rules;

use std::cell::OnceCell;
use std::collections::HashMap;

pub(crate) use self::built_in::caveat;
use self::desired_state::Revision;
pub(crate) use self::immutable::ImmutableSettings;
pub(crate) use self::machines::Machines;
pub(crate) use self::rules::{DisruptionRules, owning_unit};
use crate::ignition::Entry;
pub use crate::model::Action;
use crate::model::{Manifests, Rendered, UnitJob, UpdatePolicy};

/// The changes between two rendered configs, and the disruption that they cause.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub(crate) changes: Vec<Change>,
    pub(crate) refusal: Option<String>,
}

/// One entry that is added, changed or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub(crate) entry: Entry,
    pub(crate) edit: Edit,
    pub(crate) action: Action,
    pub(crate) jobs: Vec<UnitJob>,
    pub(crate) reason: String,
}

/// How an entry differs between the old config and the new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    /// Only the new config has the entry.
    Added,
    /// Both configs have the entry, with different values.
    Changed,
    /// Only the old config has the entry, so it is undone.
    Removed,
}

/// Returns the plan from `old` to `new`, under the update policy of the pool of `new`.
///
/// The plan includes what a PoolPolicy's `join` generates, which only the machines that were
/// provisioned with `join` apply.
pub fn between(old: &Rendered, new: &Rendered, manifests: &Manifests) -> Plan {
    Comparison::new(old, new).plan(&manifests.update_policy(new.pool()))
}

/// Two rendered configs that are being compared.
pub(crate) struct Comparison<'a> {
    old: &'a Rendered,
    new: &'a Rendered,
    /// The old revision, then the new one.
    pub revisions: [Revision; 2],
    /// The inline contents of both configs by SHA-256. Few plans need them, so they load lazily.
    contents: OnceCell<HashMap<String, Vec<u8>>>,
}

impl<'a> Comparison<'a> {
    pub fn new(old: &'a Rendered, new: &'a Rendered) -> Self {
        Self {
            old,
            new,
            revisions: [Revision::from_rendered(old), Revision::from_rendered(new)],
            contents: OnceCell::new(),
        }
    }

    /// Returns the inline contents, from either config, that have this SHA-256.
    pub fn contents(&self, sha256: &str) -> Option<Vec<u8>> {
        let by_digest = self.contents.get_or_init(|| {
            [self.old, self.new]
                .iter()
                .flat_map(|rendered| rendered.content.inline_contents())
                .collect()
        });
        by_digest.get(sha256).cloned()
    }

    /// Returns the plan under a pool's update policy. A config that cannot be read is refused.
    pub fn plan(&self, policy: &UpdatePolicy) -> Plan {
        self.try_plan(policy).unwrap_or_else(|error| Plan {
            changes: Vec::new(),
            refusal: Some(error),
        })
    }

    fn try_plan(&self, policy: &UpdatePolicy) -> Result<Plan, String> {
        let [old_revision, new_revision] = &self.revisions;
        let old = old_revision.desired_state()?;
        let new = new_revision.desired_state()?;
        let rules = DisruptionRules {
            old: Some(&old),
            new: &new,
            policy,
            contents: &|sha256| self.contents(sha256),
        };
        Ok(Plan {
            changes: rules.plan().changes,
            // Unlike the refusal that the rules give, this one names the MachineConfigs.
            refusal: old.immutable.reason_to_refuse(self.new),
        })
    }
}

impl Plan {
    /// Every change, in the order of their entries.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }

    /// The least disruptive action that makes every change take effect.
    pub fn action(&self) -> Action {
        self.cause().map_or(Action::None, Change::action)
    }

    /// The action that the changes need, leaving out those that need a reboot.
    pub(crate) fn action_without_reboot(&self) -> Action {
        let actions = self
            .changes()
            .map(Change::action)
            .filter(|action| *action < Action::Reboot);
        actions.max().unwrap_or_default()
    }

    /// The first of the most disruptive changes.
    pub fn cause(&self) -> Option<&Change> {
        self.changes.iter().rev().max_by_key(|change| change.action)
    }

    /// Why a running node cannot apply the new config at all.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}

impl Change {
    /// The entry that changes.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Whether the entry is added, changed or removed.
    pub fn edit(&self) -> Edit {
        self.edit
    }

    /// The action that this change alone needs.
    pub fn action(&self) -> Action {
        self.action
    }

    /// Why the change needs that action, as a clause that can follow "because".
    pub fn reason(&self) -> &str {
        &self.reason
    }
}
