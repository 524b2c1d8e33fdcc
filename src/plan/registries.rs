//! Tells whether an edit of `registries.conf` is safe to apply without draining the node.
//!
//! An edit is safe if every image name still means the same image. That holds if it only appends
//! search registries, or adds mirrors that are used only for pulls by digest.

use toml::{Table, Value};

const SEARCH_REGISTRIES: &str = "unqualified-search-registries";

/// Whether the edit from `old` to `new` is safe.
pub(super) fn only_adds_sources(mut old: Table, mut new: Table) -> bool {
    let old_search = take_list(&mut old, SEARCH_REGISTRIES);
    let new_search = take_list(&mut new, SEARCH_REGISTRIES);
    let old_registries = take_registries(&mut old);
    let new_registries = take_registries(&mut new);

    let other_settings_are_equal = old == new;
    let keeps_every_registry = old_registries
        .iter()
        .all(|registry| find_same_prefix(&new_registries, registry).is_some());
    let each_registry_is_safe = new_registries
        .iter()
        .all(|registry| is_safe_edit(find_same_prefix(&old_registries, registry), registry));
    other_settings_are_equal
        && new_search.starts_with(&old_search)
        && keeps_every_registry
        && each_registry_is_safe
}

/// Whether the edit of one `[[registry]]` table is safe. `old` is None for a new registry.
fn is_safe_edit(old: Option<&Table>, new: &Table) -> bool {
    let mut old_settings = old.cloned().unwrap_or_default();
    let mut new_settings = new.clone();
    let old_mirrors = take_list(&mut old_settings, "mirror");
    let new_mirrors = take_list(&mut new_settings, "mirror");

    let settings_are_safe = match old {
        Some(_) => old_settings == new_settings,
        None => has_only_default_settings(&new_settings),
    };
    let keeps_every_mirror = old_mirrors
        .iter()
        .all(|mirror| new_mirrors.contains(mirror));
    let adds_only_digest_mirrors = new_mirrors
        .iter()
        .all(|mirror| old_mirrors.contains(mirror) || is_digest_only(mirror, new));
    settings_are_safe && keeps_every_mirror && adds_only_digest_mirrors
}

/// Whether a registry, apart from its mirrors, behaves as if it were not listed.
fn has_only_default_settings(registry: &Table) -> bool {
    registry.iter().all(|(key, value)| match key.as_str() {
        "prefix" | "mirror-by-digest-only" => true,
        "location" => value.as_str() == prefix(registry),
        _ => *value == Value::Boolean(false),
    })
}

fn is_digest_only(mirror: &Value, registry: &Table) -> bool {
    registry.get("mirror-by-digest-only") == Some(&Value::Boolean(true))
        || mirror.get("pull-from-mirror").and_then(Value::as_str) == Some("digest-only")
}

/// Returns the prefix of the image names that a registry applies to. It defaults to `location`.
fn prefix(registry: &Table) -> Option<&str> {
    let non_empty = |key| registry.get(key)?.as_str().filter(|text| !text.is_empty());
    non_empty("prefix").or_else(|| non_empty("location"))
}

fn find_same_prefix<'a>(registries: &'a [Table], wanted: &Table) -> Option<&'a Table> {
    registries
        .iter()
        .find(|registry| prefix(registry) == prefix(wanted))
}

fn take_registries(config: &mut Table) -> Vec<Table> {
    take_list(config, "registry")
        .iter()
        .filter_map(Value::as_table)
        .cloned()
        .collect()
}

/// Removes a key from a table, and returns its items if it was a list.
fn take_list(table: &mut Table, key: &str) -> Vec<Value> {
    match table.remove(key) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}
