//! Chooses which of a pool's old rendered configs to delete.

/// A rendered config other than its pool's target. These sort oldest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OldConfig<'a, Age> {
    /// A sort key, which is lower for an older config.
    pub age: Age,
    pub name: &'a str,
    /// The config is proven, or a node uses it, so it must be kept.
    pub is_needed: bool,
}

/// Returns the oldest configs that are not needed, enough to leave `limit`. A limit of 0 keeps all.
pub(crate) fn configs_to_prune<Age: Ord>(
    mut configs: Vec<OldConfig<'_, Age>>,
    limit: usize,
) -> Vec<&str> {
    if limit == 0 {
        return Vec::new();
    }
    let excess = configs.len().saturating_sub(limit);
    configs.sort();
    configs
        .into_iter()
        .filter(|config| !config.is_needed)
        .take(excess)
        .map(|config| config.name)
        .collect()
}
