//! Every fault of some manifests, and what is valid in them and surely unmeant.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::keys;
use crate::document::FieldPath;
use crate::ignition::{Entry, inline};
use crate::manifests::loaded::LoadedManifests;
use crate::model::base::KUBELET_UNIT;
use crate::model::{Config, Diagnostic, Diagnostics, Manifests, Rendered};
use crate::render;
use crate::render::host::PathIndex;

/// Each pool that has configs and renders, and all that was found on the way.
pub(crate) fn render_all(
    inventory: &LoadedManifests,
) -> (BTreeMap<String, Arc<Rendered>>, Vec<Diagnostic>) {
    let manifests = inventory.valid_only();
    let mut pools = BTreeMap::new();
    let mut found = Vec::from_iter(manifests.diagnostics.iter().cloned());
    for pool in manifests
        .pools()
        .filter(|pool| inventory.manifests.has_configs(pool))
    {
        match render::pool(&manifests, pool.name()) {
            Ok(rendered) => {
                found.extend(rendered.warnings().cloned());
                pools.insert(pool.name().to_owned(), Arc::new(rendered));
            }
            Err(errors) => found.extend(errors.iter().cloned()),
        }
    }
    let mut excerpts = HashMap::new();
    for host in inventory
        .hosts
        .all
        .values()
        .filter(|host| !inventory.hosts.broken.contains_key(host.name()))
    {
        let Some(rendered) = pools.get(&host.pool) else {
            continue;
        };
        let misfit = excerpts
            .entry(&host.pool)
            .or_insert_with(|| PathIndex::of(rendered.clone()))
            .check(&host.part);
        found.extend(misfit.err().iter().flat_map(Diagnostics::iter).cloned());
    }
    (pools, found)
}

/// A warning for each pool that has a policy or a Host and no config. Its machines would wait for ever.
fn pools_in_use_without_configs(inventory: &LoadedManifests) -> Vec<Diagnostic> {
    let mut users = BTreeMap::new();
    for host in inventory.hosts.all.values() {
        users.insert(&host.pool, host.origin().place(&FieldPath::of("spec.pool")));
    }
    for policy in &inventory.manifests.policies {
        users.insert(
            &policy.origin.name,
            policy.origin.place(&FieldPath::of("metadata.name")),
        );
    }
    let warning = |(pool, place): (&String, _)| {
        let error = inventory.manifests.require_configs(pool).err()?;
        Some(Diagnostic::warning(error.message, error.help).at(place))
    };
    users.into_iter().filter_map(warning).collect()
}

pub(crate) fn findings(inventory: &LoadedManifests) -> Diagnostics {
    let (pools, mut found) = render_all(inventory);
    let manifests = inventory.valid_only();
    let of_pools = manifests.configs.iter().chain(manifests.bases.values());
    let by_name: HashMap<&str, &Config> =
        of_pools.map(|config| (config.name(), &**config)).collect();
    for config in manifests.configs() {
        found.extend(
            keys::unreadable(config)
                .chain(merged_at_boot(config))
                .chain(overridden(config, &manifests, &pools, &by_name)),
        );
    }
    // A file by itself says nothing of the configs beside it.
    if !manifests.configs.is_empty() {
        found.extend(pools_in_use_without_configs(inventory));
    }
    // Pools share most of their files.
    let mut seen = BTreeSet::new();
    for rendered in pools.values() {
        found.extend(unread_kubelet_settings(rendered, &by_name));
        for file in rendered.ignition().files() {
            let entry = Entry::Path(file.path.clone());
            let Some(set) = rendered.provenance(&entry) else {
                continue;
            };
            if seen.insert((&file.path, &set.last, &set.earlier)) {
                found.extend(
                    by_name
                        .get(set.config())
                        .and_then(|config| keys::exposed(file, config)),
                );
            }
        }
    }
    for config in inventory.hosts.all.values().map(|host| &host.part.config) {
        let exposed = config
            .content
            .ignition
            .files()
            .iter()
            .filter_map(|file| keys::exposed(file, config));
        found.extend(keys::unreadable(config).chain(exposed));
    }
    let help = "is it the right folder? Rendered objects and other programs' kinds are passed over";
    let is_idle = found.is_empty()
        && manifests.configs.is_empty()
        && manifests.policies.is_empty()
        && inventory.hosts.all.is_empty();
    found
        .extend(is_idle.then(|| Diagnostic::warning("there is no config among these files", help)));
    Diagnostics::of(found)
}

/// Where the image has the kubelet's unit, its flags cannot be known.
fn unread_kubelet_settings(
    rendered: &Rendered,
    by_name: &HashMap<&str, &Config>,
) -> Option<Diagnostic> {
    let config = rendered.ignition();
    let entry = Entry::Unit(KUBELET_UNIT.to_owned());
    config
        .files()
        .iter()
        .find(|file| file.path.starts_with("/etc/kubernetes/kubelet.conf.d/"))?;
    let unit = config
        .units()
        .iter()
        .find(|unit| unit.name == KUBELET_UNIT && unit.contents.is_some())?;
    let dropins = unit.dropins.iter().flatten().map(|dropin| &dropin.contents);
    let texts = dropins
        .chain([&unit.contents])
        .flatten()
        .map(|text| text.clone().into_bytes());
    let mut texts = texts.chain(
        config
            .files()
            .iter()
            .filter_map(|file| inline::contents(file.contents.as_ref()?)),
    );
    let set = rendered
        .provenance(&entry)
        .filter(|_| !texts.any(|it| String::from_utf8_lossy(&it).contains("--config-dir")))?;
    let owner = by_name.get(set.overrode().next().unwrap_or(set.config()))?;
    let (_, field) = owner.entries.iter().find(|(its, _)| *its == entry)?;
    let message = "this kubelet does not read the settings of a KubeletConfig";
    Some(
        Diagnostic::warning(
            message,
            "start it with --config-dir=/etc/kubernetes/kubelet.conf.d",
        )
        .at(owner.origin.place(field)),
    )
}

fn merged_at_boot(config: &Config) -> Option<Diagnostic> {
    let (_, field) = config
        .entries
        .iter()
        .find(|(entry, _)| *entry == Entry::Setting("ignition.config".to_owned()))?;
    let message = "only a first boot reads the configs that this names, so no plan shows them and no running machine takes them";
    Some(
        Diagnostic::warning(message, "make each a config of its own")
            .at(config.origin.place(field)),
    )
}

/// A config without which each of its pools would be the same.
fn overridden(
    config: &Config,
    manifests: &Manifests,
    pools: &BTreeMap<String, Arc<Rendered>>,
    by_name: &HashMap<&str, &Config>,
) -> Option<Diagnostic> {
    let mut winners = BTreeSet::new();
    for pool in manifests.pools().filter(|pool| pool.selects(config)) {
        let rendered = pools.get(pool.name())?;
        let mut setters = BTreeSet::new();
        for (entry, _) in &config.entries {
            let set = rendered
                .provenance(entry)
                .filter(|set| set.config() != config.name())?;
            winners.insert(set.config());
            setters.extend(set.overrode().chain([set.config()]));
        }
        let sharing = || {
            rendered
                .sources()
                .filter(|name| setters.contains(name))
                .filter_map(|name| by_name.get(name).copied())
        };
        let with = render::merged(sharing(), &manifests.rules);
        let without = render::merged(
            sharing().filter(|other| other.name() != config.name()),
            &manifests.rules,
        );
        if with.canonical() != without.canonical() {
            return None;
        }
    }
    let message = format!(
        "all that this config sets is overridden by {}",
        Vec::from_iter(winners.iter().copied()).join(", ")
    );
    let warning = Diagnostic::warning(message, "remove it, or have it merge later");
    (!winners.is_empty()).then(|| {
        warning.at(config
            .origin
            .place(&crate::document::FieldPath::of("metadata.name")))
    })
}
