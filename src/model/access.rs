//! Who may fetch a pool's config, and which pools inherit the configs of others.
//!
//! A pool that inherits configs must not serve them more openly than the pool that they belong to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;

use super::{Labels, Pool};

/// A PoolPolicy's `access`, from the most open to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) enum Access {
    /// Anyone gets the config.
    Open,
    /// A network boot that shows one of a Host's identifiers is given a token.
    Identifier,
    /// Only a request with a valid token gets the config.
    #[default]
    Token,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A pool that has a config to serve, and the names of its MachineConfigs as far as they are known.
pub(crate) struct PoolContents<'a> {
    pub pool: &'a Pool,
    pub config_names: BTreeSet<&'a str>,
}

/// Returns, for each pool, the other pools whose configs it serves too.
///
/// `role_label` is the label by which a config names its pool.
pub(crate) fn inherited_pools(
    pools: &[PoolContents<'_>],
    role_label: &str,
) -> BTreeMap<String, BTreeSet<String>> {
    let mut inherited = BTreeMap::new();
    for child in pools {
        let mut parents = BTreeSet::new();
        for other in pools {
            if other.pool.name() == child.pool.name() {
                continue;
            }
            // A config that both have belongs to `other`, unless `other` has itself inherited it.
            let mut shared = child.config_names.intersection(&other.config_names);
            let has_a_config_of_other =
                shared.any(|name| !other.has_inherited(name, pools, role_label));
            if has_a_config_of_other || child.selects_role_of(other, role_label) {
                parents.insert(other.pool.name().to_owned());
            }
        }
        inherited.insert(child.pool.name().to_owned(), parents);
    }
    inherited
}

impl PoolContents<'_> {
    /// Whether this pool selects the configs that are labelled for `other`, as `infra` selects
    /// those of `worker`.
    fn selects_role_of(&self, other: &Self, role_label: &str) -> bool {
        let labels = Labels::from([(role_label.to_owned(), other.pool.name().to_owned())]);
        self.pool.configs.matches(&labels) && other.pool.configs.matches(&labels)
    }

    /// Whether the config comes from another pool that this one builds on.
    fn has_inherited(&self, config_name: &str, pools: &[Self], role_label: &str) -> bool {
        let builds_on = |parent: &Self| {
            if parent.selects_role_of(self, role_label) {
                return false;
            }
            let has_more = self.config_names.len() > parent.config_names.len();
            self.selects_role_of(parent, role_label)
                || (has_more && self.config_names.is_superset(&parent.config_names))
        };
        let mut others = pools
            .iter()
            .filter(|other| other.pool.name() != self.pool.name());
        others.any(|other| other.config_names.contains(config_name) && builds_on(other))
    }
}
