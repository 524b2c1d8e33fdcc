//! Finds the configs that have no effect, because later configs override all that they set.
//!
//! The proof is that a pool merges to the same result without the config. That takes a merge for
//! each config, so two cheaper tests first rule out the configs that plainly have an effect.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::document::FieldPath;
use crate::ignition::Entry;
use crate::model::{Config, Diagnostic, DialectRules, Manifests, Rendered};
use crate::render;

/// Warns of each config without which each of its pools would be the same.
pub(super) fn warnings(
    manifests: &Manifests,
    pools: &BTreeMap<String, Arc<Rendered>>,
) -> Vec<Diagnostic> {
    let mut needed: HashSet<String> = HashSet::new();
    let mut overridden_by: HashMap<String, BTreeSet<&str>> = HashMap::new();
    for pool in manifests.pools() {
        let configs = manifests.selected_by(pool);
        let mut overridden = HashSet::new();
        if let Some(rendered) = pools.get(pool.name()) {
            for config in overridden_configs(&configs, rendered, &manifests.rules) {
                let names = overridden_by.entry(config.name().to_owned()).or_default();
                names.extend(last_setters(config, rendered).flatten());
                overridden.insert(config.name());
            }
        }
        let names = configs.iter().map(|config| config.name());
        let others = names.filter(|name| !overridden.contains(name));
        needed.extend(others.map(str::to_owned));
    }

    let mut warnings = Vec::new();
    for config in manifests.configs() {
        if let Some(names) = overridden_by.get(config.name())
            && !needed.contains(config.name())
        {
            let names = Vec::from_iter(names.iter().copied()).join(", ");
            let warning = Diagnostic::warning(
                format!("everything that this config sets is overridden by {names}"),
                "remove it, or have it merge later",
            );
            warnings.push(warning.at(config.origin.location(&FieldPath::new("metadata.name"))));
        }
    }
    warnings
}

/// Returns, for each entry of the config, the last config of the pool that sets it.
fn last_setters<'a>(
    config: &Config,
    rendered: &'a Rendered,
) -> impl Iterator<Item = Option<&'a str>> {
    let entries = config.entries.iter();
    entries.map(|(entry, _)| Some(rendered.provenance(entry)?.config()))
}

/// Returns those of a pool's configs that the pool would be the same without.
fn overridden_configs<'a>(
    configs: &'a [Arc<Config>],
    rendered: &Rendered,
    rules: &DialectRules,
) -> Vec<&'a Config> {
    let configs = configs.iter().map(Arc::as_ref);
    let has_only_shared_entries = |config: &&Config| {
        let is_another = |name: Option<&str>| name.is_some_and(|name| name != config.name());
        !config.entries.is_empty() && last_setters(config, rendered).all(is_another)
    };
    let mut suspects: Vec<&Config> = configs.clone().filter(has_only_shared_entries).collect();
    if suspects.is_empty() {
        return suspects;
    }

    let shared: HashSet<&Entry> = suspects.iter().flat_map(|config| entries(config)).collect();
    let involved: Vec<&Config> = configs
        .filter(|config| entries(config).any(|entry| shared.contains(entry)))
        .collect();
    let result = render::merged(involved.iter().copied(), rules).canonical();

    // A later config has each of a suspect's entries, but the suspect may still supply a field.
    let suppliers = suppliers_of_fields(&involved, &result, rules);
    suspects.retain(|config| !suppliers.contains(config.name()));

    let is_same_without = |left_out: &[&Config]| {
        let names: HashSet<&str> = left_out.iter().map(|config| config.name()).collect();
        let others = involved.iter().copied();
        let others = others.filter(|config| !names.contains(config.name()));
        render::merged(others, rules).canonical() == result
    };
    if !is_same_without(&suspects) {
        suspects.retain(|config| is_same_without(&[config]));
    }
    suspects
}

fn entries(config: &Config) -> impl Iterator<Item = &Entry> {
    config.entries.iter().map(|(entry, _)| entry)
}

/// Returns the names of the configs that are the last to give some field of `result` its value.
fn suppliers_of_fields<'a>(
    configs: &[&'a Config],
    result: &Value,
    rules: &DialectRules,
) -> HashSet<&'a str> {
    let mut unexplained = HashSet::new();
    for_each_field(result, "", &mut |field| _ = unexplained.insert(field));
    let mut suppliers = HashSet::new();
    for &config in configs.iter().rev() {
        let own = render::merged(std::iter::once(config), rules).canonical();
        for_each_field(&own, "", &mut |field| {
            if unexplained.remove(&field) {
                suppliers.insert(config.name());
            }
        });
    }
    suppliers
}

/// Calls `visit` with the path and value of each scalar in a canonical form, as one text. In a
/// path, an entry of a list goes by its name and not by its position.
fn for_each_field(value: &Value, path: &str, visit: &mut impl FnMut(String)) {
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                for_each_field(member, &format!("{path}.{key}"), visit);
            }
        }
        Value::Array(items) => {
            for item in items {
                let name = ["path", "name", "device"]
                    .iter()
                    .find_map(|key| item.get(key));
                match name {
                    Some(name) => for_each_field(item, &format!("{path}[{name}]"), visit),
                    None => visit(format!("{path}[]={item}")),
                }
            }
        }
        scalar => visit(format!("{path}={scalar}")),
    }
}
