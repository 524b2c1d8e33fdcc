//! A pool's configs into one [`Rendered`], with where each entry came from.
//!
//! The result depends on the configs alone: not on the order in which they were read, how their
//! contents are encoded, or whether they came from a directory or a cluster.

mod combine;
mod hash;
pub(crate) mod host;
mod provenance;

use std::sync::Arc;

pub(crate) use self::hash::{canonical_hash, content_hash, files_and_units_hash};
use self::provenance::Setters;
use crate::document::{nearest, quoted};
use crate::ignition::Entry;
use crate::ignition::schema::Unit;
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, DialectRules, Manifests, Pool, Rendered, Source, base,
};

/// Renders the configs that the pool of this name selects. If it selects none, the result is empty.
pub fn pool(manifests: &Manifests, name: &str) -> Result<Rendered, Diagnostics> {
    let unknown = || no_such_pool(name, &Vec::from_iter(manifests.pools().map(Pool::name)));
    let pool = manifests
        .pools()
        .find(|pool| pool.name() == name)
        .ok_or_else(unknown)?;
    configs(name, &manifests.selected_by(pool), &manifests.rules)
}

/// Renders every config, whatever its labels, as a pool named `all`.
pub fn all(manifests: &Manifests) -> Result<Rendered, Diagnostics> {
    configs("all", &manifests.configs, &manifests.rules)
}

/// Renders configs that are in merge order already.
pub(crate) fn configs(
    pool: &str,
    configs: &[Arc<Config>],
    rules: &DialectRules,
) -> Result<Rendered, Diagnostics> {
    let content = combine::contents(configs.iter().map(Arc::as_ref), rules.overlap);
    let setters = Setters::of(configs);
    let diagnostics = setters.check(&content);
    if diagnostics.has_errors() {
        return Err(diagnostics);
    }
    let source = |config: &Arc<Config>| Source {
        name: config.name().to_owned(),
        priority: config.priority,
    };
    Ok(Rendered {
        name: format!(
            "rendered-{pool}-{:.*}",
            rules.name_digits,
            content_hash(&content, rules.hash)
        ),
        pool: pool.to_owned(),
        content,
        sources: configs.iter().map(source).collect(),
        provenance: setters.provenance(),
        warnings: diagnostics,
        stored: None,
    })
}

/// Takes the base of `join` out again, for a machine whose kubelet someone else has set up. The name stays.
pub(crate) fn remove_base(rendered: &mut Rendered) {
    let Content {
        ignition, reboot, ..
    } = &mut rendered.content;
    if ignition
        .files()
        .iter()
        .all(|file| file.path != base::MODULES)
    {
        return;
    }
    ignition
        .files_mut()
        .retain(|file| !base::PATHS.contains(&file.path.as_str()));
    for unit in ignition
        .units_mut()
        .iter_mut()
        .filter(|unit| unit.name == base::KUBELET_UNIT)
    {
        unit.contents = None;
        unit.enabled = None;
        unit.mask.take_if(|is_masked| !*is_masked);
    }
    ignition
        .units_mut()
        .retain(|unit| *unit != Unit::new(base::KUBELET_UNIT.to_owned()));
    reboot.entries.retain(|entry| match entry {
        Entry::Path(path) => !base::PATHS.contains(&path.as_str()),
        entry => *entry != Entry::Unit(base::KUBELET_UNIT.to_owned()),
    });
    reboot.required &= !reboot.entries.is_empty();
}

/// What configs add up to, unchecked.
pub(crate) fn merged<'a>(
    configs: impl Iterator<Item = &'a Config>,
    rules: &DialectRules,
) -> Content {
    combine::contents(configs, rules.overlap)
}

pub(crate) fn no_such_pool(name: &str, names: &[&str]) -> Diagnostics {
    let help = match nearest(name, names.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!(
            "declare it as a MachineConfigPool, or use one of {}",
            names.join(", ")
        ),
    };
    Diagnostic::error(format!("there is no pool {}", quoted(name)), help).into()
}
