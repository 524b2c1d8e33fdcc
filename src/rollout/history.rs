//! Which of a pool's rendered configs have had their day.

/// A rendered config other than its pool's target.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Old<'a, Age> {
    /// Less for an older one.
    pub age: Age,
    pub name: &'a str,
    /// It is proven, or a node uses it.
    pub is_needed: bool,
}

/// The oldest that nothing needs, until `limit` are left. A limit of 0 keeps all.
pub(crate) fn surplus<Age: Ord>(mut all: Vec<Old<'_, Age>>, limit: usize) -> Vec<&str> {
    let excess = if limit == 0 {
        0
    } else {
        all.len().saturating_sub(limit)
    };
    all.sort();
    all.into_iter()
        .filter(|old| !old.is_needed)
        .take(excess)
        .map(|old| old.name)
        .collect()
}
