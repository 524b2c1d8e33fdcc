//! The findings of `pilotlight check`: every error in some manifests, and warnings for what is valid
//! but probably a mistake. The rules for what will not work on a machine are in `lints`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::lints::{self, keys};
use super::{field_of, overridden, secrets};
use crate::document::FieldPath;
use crate::ignition::{Entry, inline};
use crate::manifests::loaded::LoadedManifests;
use crate::model::base::KUBELET_UNIT;
use crate::model::{Config, Diagnostic, Diagnostics, Rendered};
use crate::render;
use crate::render::host::HostRenderer;
use crate::render::overlay::OverlayBuilder;

type RenderedPools = BTreeMap<String, Arc<Rendered>>;
type ConfigsByName<'a> = HashMap<&'a str, &'a Config>;

/// Renders each pool that has configs, and checks each Host against its pool. Returns the pools that
/// render, and all errors and warnings.
pub(crate) fn render_all(loaded: &LoadedManifests) -> (RenderedPools, Vec<Diagnostic>) {
    let manifests = loaded.valid_only();
    let mut pools = BTreeMap::new();
    let mut diagnostics: Vec<Diagnostic> = manifests.diagnostics.iter().cloned().collect();
    for pool in manifests.pools() {
        if !loaded.manifests.has_configs(pool) {
            continue;
        }
        match render::pool(&manifests, pool.name()) {
            Ok(rendered) => {
                diagnostics.extend(rendered.warnings().cloned());
                pools.insert(pool.name().to_owned(), Arc::new(rendered));
            }
            Err(errors) => diagnostics.extend(errors.iter().cloned()),
        }
    }
    let bmc_credentials = loaded.hosts.bmc_credentials();
    for config in manifests.configs() {
        let shared = render::secrets::of_pool(&config.content.ignition).shared;
        diagnostics.extend(secrets::forbidden(
            &shared,
            &bmc_credentials,
            &config.origin,
        ));
    }
    let mut renderers = HashMap::new();
    for host in loaded.hosts.all.values() {
        if loaded.hosts.broken.contains_key(host.name()) {
            continue;
        }
        let Some(rendered) = pools.get(&host.pool) else {
            continue;
        };
        let renderer = renderers
            .entry(&host.pool)
            .or_insert_with(|| HostRenderer::new(rendered.clone()));
        match renderer.checked_overlay(host) {
            Ok(overlay) => {
                let uses = &overlay.secrets;
                diagnostics.extend(secrets::forbidden(uses, &bmc_credentials, host.origin()));
            }
            Err(errors) => diagnostics.extend(errors.iter().cloned()),
        }
    }
    for (pool, rendered) in &pools {
        if rendered.needs_host() && !renderers.contains_key(pool) {
            diagnostics.extend(templates_without_hosts(rendered));
        }
    }
    (pools, diagnostics)
}

/// Reports why the templates of a pool that has no Host cannot be expanded. Templates that read
/// `host` get only warnings, since the Hosts may be kept elsewhere.
fn templates_without_hosts(rendered: &Rendered) -> Vec<Diagnostic> {
    let builder = OverlayBuilder::for_rendered(rendered);
    let mut errors = builder.errors_without_host(rendered.pool());
    if builder.reads_host() {
        for error in &mut errors {
            error.is_error = false;
            error.help = format!(
                "add a Host to pool {}; a machine that has none gets no config",
                rendered.pool()
            );
        }
    }
    errors
}

/// Returns everything that `check` reports.
pub(crate) fn findings(loaded: &LoadedManifests) -> Diagnostics {
    let (pools, mut diagnostics) = render_all(loaded);
    let manifests = loaded.valid_only();
    let all_configs = manifests
        .configs
        .iter()
        .chain(manifests.join_configs.values());
    let by_name: ConfigsByName = all_configs
        .map(|config| (config.name(), &**config))
        .collect();

    for config in manifests.configs() {
        diagnostics.extend(keys::invalid_ssh_keys(config));
        diagnostics.extend(merges_remote_configs(config));
    }
    diagnostics.extend(overridden::warnings(&manifests, &pools));
    // With no config at all, the user is checking one file, whose pool's configs are elsewhere.
    if !manifests.configs.is_empty() {
        diagnostics.extend(pools_in_use_without_configs(loaded));
    }
    // Pools share most of their files, so each combination of a path and its configs is checked once.
    let mut checked_files = BTreeSet::new();
    for rendered in pools.values() {
        diagnostics.extend(unread_kubelet_settings(rendered, &by_name));
        for file in rendered.ignition().files() {
            if let Some(provenance) = rendered.provenance(&Entry::Path(file.path.clone()))
                && checked_files.insert((&file.path, &provenance.last, &provenance.earlier))
                && let Some(config) = by_name.get(provenance.config())
            {
                diagnostics.extend(keys::exposed_private_key(file, config));
            }
        }
    }
    for host in loaded.hosts.all.values() {
        let config = &host.own_overlay.config;
        diagnostics.extend(keys::invalid_ssh_keys(config));
        for file in config.content.ignition.files() {
            diagnostics.extend(keys::exposed_private_key(file, config));
        }
    }
    diagnostics.extend(lints::check(loaded, &manifests, &pools));
    let has_no_objects = manifests.configs.is_empty()
        && manifests.policies.is_empty()
        && loaded.hosts.all.is_empty();
    if has_no_objects && diagnostics.is_empty() {
        diagnostics.push(Diagnostic::warning(
            "there is no config among these files",
            "is it the right directory? Rendered objects and other programs' kinds are ignored",
        ));
    }
    Diagnostics::new(diagnostics)
}

/// Warns of each pool that has a policy or a Host but no config. Its machines would wait for ever.
fn pools_in_use_without_configs(loaded: &LoadedManifests) -> Vec<Diagnostic> {
    let mut references = BTreeMap::new();
    for host in loaded.hosts.all.values() {
        references.insert(
            &host.pool,
            host.origin().location(&FieldPath::new("spec.pool")),
        );
    }
    for policy in &loaded.manifests.policies {
        references.insert(
            &policy.origin.name,
            policy.origin.location(&FieldPath::new("metadata.name")),
        );
    }
    let mut warnings = Vec::new();
    for (pool, location) in references {
        if let Err(error) = loaded.manifests.require_configs(pool) {
            warnings.push(Diagnostic::warning(error.message, error.help).at(location));
        }
    }
    warnings
}

/// Warns if a pool has kubelet settings, and a kubelet unit that lacks the flag to read them.
///
/// If the unit comes with the image and not from a config, its flags cannot be known.
fn unread_kubelet_settings(rendered: &Rendered, by_name: &ConfigsByName) -> Option<Diagnostic> {
    let config = rendered.ignition();
    let has_settings = config
        .files()
        .iter()
        .any(|file| file.path.starts_with("/etc/kubernetes/kubelet.conf.d/"));
    if !has_settings {
        return None;
    }
    let unit = config
        .units()
        .iter()
        .find(|unit| unit.name == KUBELET_UNIT && unit.contents.is_some())?;

    // The flag may be in the unit, in a drop-in, or in any file, such as one with environment variables.
    const FLAG: &str = "--config-dir";
    let dropin_texts = unit
        .dropins
        .iter()
        .flatten()
        .flat_map(|dropin| &dropin.contents);
    let mut unit_texts = dropin_texts.chain(&unit.contents);
    let mut file_contents = config
        .files()
        .iter()
        .filter_map(|file| inline::contents(file.contents.as_ref()?));
    if unit_texts.any(|text| text.contains(FLAG))
        || file_contents.any(|bytes| String::from_utf8_lossy(&bytes).contains(FLAG))
    {
        return None;
    }

    let entry = Entry::Unit(KUBELET_UNIT.to_owned());
    let provenance = rendered.provenance(&entry)?;
    let first_config = by_name.get(provenance.overrode().next().unwrap_or(provenance.config()))?;
    let warning = Diagnostic::warning(
        "this kubelet does not read the settings of a KubeletConfig",
        "start it with --config-dir=/etc/kubernetes/kubelet.conf.d",
    );
    Some(
        warning.at(first_config
            .origin
            .location(field_of(first_config, &entry)?)),
    )
}

/// Warns of a config that has Ignition merge in other configs, which pilotlight never sees.
fn merges_remote_configs(config: &Config) -> Option<Diagnostic> {
    let field = field_of(config, &Entry::Setting("ignition.config".to_owned()))?;
    let warning = Diagnostic::warning(
        "only a first boot reads the configs that this names, so no plan shows them and no running \
         machine applies them",
        "make each a config of its own",
    );
    Some(warning.at(config.origin.location(field)))
}
