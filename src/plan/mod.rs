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
mod foundation;
pub(crate) mod reboot;
mod rules;

use self::declared::Revision;
pub(crate) use self::foundation::Foundation;
pub(crate) use self::rules::{Pricing, unit_of};
use crate::ignition::Entry;
pub use crate::model::Action;
use crate::model::{Job, Manifests, Rendered};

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
    pub(crate) jobs: Vec<Job>,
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
    let (before, after) = (Revision::of(old), Revision::of(new));
    let mut inline = old.content.inline_contents();
    inline.extend(new.content.inline_contents());
    let (conduct, contents) = (manifests.conduct(new.pool()), |sha256: &str| inline.get(sha256).cloned());
    match (before.declared(), after.declared()) {
        (Ok(before), Ok(after)) => Plan {
            refusal: before.foundation.refusal_of(new),
            ..Pricing { old: Some(&before), new: &after, conduct: &conduct, contents: &contents }.plan()
        },
        (Err(refusal), _) | (_, Err(refusal)) => Plan { changes: Vec::new(), refusal: Some(refusal) },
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
