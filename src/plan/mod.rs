//! What it takes to bring a running machine from one rendered config to another.
//!
//! The agent acts on the same plan. It leaves out only the changes that a machine has already.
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
pub(crate) mod declared;
mod difference;
pub(crate) mod fields;
mod foundation;
pub(crate) mod reboot;
mod risk;
mod rules;

use std::cell::OnceCell;
use std::collections::HashMap;

pub(crate) use self::built_in::caveat;
use self::declared::Revision;
pub(crate) use self::foundation::ImmutableSettings;
pub(crate) use self::rules::{DisruptionRules, unit_of};
use crate::ignition::Entry;
pub use crate::model::Action;
use crate::model::{Manifests, Rendered, UnitJob, UpdatePolicy};

/// The changes between two rendered configs, and what they cost.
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

/// What became of an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    /// Only the new config has it.
    Added,
    /// Both have it, and differ.
    Changed,
    /// Only the old config has it, so it is undone.
    Removed,
}

/// The plan from `old` to `new`, under the policy that `manifests` have for the pool of `new`.
pub fn between(old: &Rendered, new: &Rendered, manifests: &Manifests) -> Plan {
    Comparison::of(old, new).plan(&manifests.conduct(new.pool()))
}

/// Two rendered configs, the old one first.
pub(crate) struct Comparison<'a> {
    rendered: [&'a Rendered; 2],
    pub revisions: [Revision; 2],
    /// Few plans need any.
    contents: OnceCell<HashMap<String, Vec<u8>>>,
}

impl<'a> Comparison<'a> {
    pub fn of(old: &'a Rendered, new: &'a Rendered) -> Self {
        Self {
            rendered: [old, new],
            revisions: [old, new].map(Revision::of),
            contents: OnceCell::new(),
        }
    }

    pub fn contents(&self, sha256: &str) -> Option<Vec<u8>> {
        let all = || {
            self.rendered
                .iter()
                .flat_map(|rendered| rendered.content.inline_contents())
                .collect()
        };
        self.contents.get_or_init(all).get(sha256).cloned()
    }

    pub fn plan(&self, conduct: &UpdatePolicy) -> Plan {
        let contents = |sha256: &str| self.contents(sha256);
        match self.revisions.each_ref().map(Revision::declared) {
            [Ok(before), Ok(after)] => Plan {
                refusal: before.foundation.refusal_of(self.rendered[1]),
                ..DisruptionRules {
                    old: Some(&before),
                    new: &after,
                    conduct,
                    contents: &contents,
                }
                .plan()
            },
            [Err(refusal), _] | [_, Err(refusal)] => Plan {
                changes: Vec::new(),
                refusal: Some(refusal),
            },
        }
    }
}

impl Plan {
    /// Every change, in the order of their entries.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }

    /// The cheapest action that makes all of them take effect.
    pub fn action(&self) -> Action {
        self.cause().map_or(Action::None, Change::action)
    }

    /// What the changes cost if the reboot, should they need one, is left for later.
    pub(crate) fn action_without_reboot(&self) -> Action {
        let actions = self
            .changes()
            .map(Change::action)
            .filter(|action| *action < Action::Reboot);
        actions.max().unwrap_or_default()
    }

    /// The first of the changes that cost the most.
    pub fn cause(&self) -> Option<&Change> {
        self.changes.iter().rev().max_by_key(|change| change.action)
    }

    /// Why a running machine cannot take the new config at all.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}

impl Change {
    /// What changes.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// How it changes.
    pub fn edit(&self) -> Edit {
        self.edit
    }

    /// What this change alone would cost.
    pub fn action(&self) -> Action {
        self.action
    }

    /// Why, as part of a sentence.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}
