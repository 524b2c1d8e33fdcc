//! Builds and names a Host's overlay: all that its machine has besides the pool's rendered config.
//!
//! That is the expansion of the pool's templates, the network's files, and over those the Host's own hostname, kernel
//! arguments and config. The server, the controller and the commands all build it here, so they
//! agree on its name. An agent gets it ready-made, and expands nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::template::{Context, Expander, Expansion, take_templates};
use super::{combine, network, secrets};
use crate::document::FieldPath;
use crate::ignition::{Spec, canonical_json, sha256};
use crate::model::network::HostNetwork;
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, Family, Host, HostOverlay, Os, PerHost, PoolInputs,
    PoolSecrets, Rendered, Replaced, SecretUses,
};

/// How many digits of the hash go into an overlay's name.
const NAME_DIGITS: usize = 16;

/// Builds the overlays of one pool's Hosts, for one version of its rendered config.
#[derive(Default)]
pub(crate) struct OverlayBuilder {
    inputs: PoolInputs,
    secrets: PoolSecrets,
    /// None if the pool has no templates.
    expander: Option<Result<Expander, Diagnostics>>,
}

impl OverlayBuilder {
    pub fn new(per_host: Option<&PerHost>) -> Self {
        let Some(per_host) = per_host else {
            return Self::default();
        };
        let has_templates = !per_host.templates.texts.is_empty();
        Self {
            inputs: per_host.inputs.clone(),
            secrets: per_host.secrets.clone(),
            expander: has_templates.then(|| Expander::new(per_host.templates.clone())),
        }
    }

    pub fn for_rendered(rendered: &Rendered) -> Self {
        Self::new(rendered.per_host.as_deref())
    }

    /// Returns the Host's network, if it or its pool describes one. Fails if that cannot work.
    pub fn network_of(&self, host: &Host) -> Result<Option<HostNetwork>, Diagnostic> {
        network::of_host(host, &self.inputs)
    }

    /// Fails if the Host's network cannot work, or a template cannot be expanded for it. The result
    /// is not validated, and its secrets have no marks yet.
    pub fn build(&self, host: &Host) -> Result<HostOverlay, Diagnostics> {
        let mut overlay = self.build_content(host)?;
        secrets::add_to_overlay(&mut overlay, &self.secrets);
        Ok(overlay)
    }

    fn build_content(&self, host: &Host) -> Result<HostOverlay, Diagnostics> {
        let own = &host.own_overlay.config;
        let network = self.network_of(host)?;
        if self.expander.is_none() && !own.is_template && network.is_none() {
            return Ok(host.own_overlay.clone());
        }
        let context = Context::of_host(host, network.as_ref(), &self.inputs.vars);
        let mut expansion = Expansion::default();
        if let Some(expander) = &self.expander {
            let expander = expander.as_ref().map_err(Clone::clone)?;
            expansion = expand_for(host, expander, &context)?;
        }
        if let Some(network) = &network {
            let files = network::files(network);
            expansion.content.ignition.merge_unchecked(&files);
        }
        let own_content = expand_own_config(host, &context)?;
        let content = combine::merge_content(expansion.content, &own_content);
        Ok(new_overlay(with_content(own, content), expansion.replaced))
    }

    /// The secrets that the whole pool shares, which no overlay lists.
    pub fn shared_secrets(&self) -> &SecretUses {
        &self.secrets.shared
    }

    /// Returns why a machine that has no Host cannot get the pool's config.
    pub fn errors_without_host(&self, pool: &str) -> Vec<Diagnostic> {
        let Some(Ok(expander)) = &self.expander else {
            return Vec::new();
        };
        let context = Context::without_host(pool, &self.inputs.vars);
        expander.expand(&context).err().unwrap_or_default()
    }

    /// Whether any of the pool's templates reads `host`.
    pub fn reads_host(&self) -> bool {
        matches!(&self.expander, Some(Ok(expander)) if expander.reads_host())
    }
}

/// A builder for each of several pools.
pub(crate) struct OverlayBuilders(HashMap<String, OverlayBuilder>);

impl OverlayBuilders {
    pub fn new(pools: &BTreeMap<String, Arc<Rendered>>) -> Self {
        let builders = pools
            .iter()
            .map(|(pool, rendered)| (pool.clone(), OverlayBuilder::for_rendered(rendered)));
        Self(builders.collect())
    }

    /// A Host whose pool is not among them gets an overlay for a pool with no templates.
    pub fn build(&self, host: &Host) -> Result<HostOverlay, Diagnostics> {
        match self.0.get(&host.pool) {
            Some(builder) => builder.build(host),
            None => OverlayBuilder::default().build(host),
        }
    }
}

/// Expands templates. Each error names the Host.
fn expand_for(
    host: &Host,
    expander: &Expander,
    context: &Context<'_>,
) -> Result<Expansion, Diagnostics> {
    expander.expand(context).map_err(|errors| {
        Diagnostics::new(errors.into_iter().map(|mut error| {
            error.message = format!("for the Host {}, {}", host.name(), error.message);
            error.at(host.origin().location(&FieldPath::new("metadata.name")))
        }))
    })
}

/// Returns the content of the Host's own config, with its templates expanded.
fn expand_own_config(host: &Host, context: &Context<'_>) -> Result<Content, Diagnostics> {
    let own = &host.own_overlay.config;
    let mut content = own.content.clone();
    if !own.is_template {
        return Ok(content);
    }
    let templates = take_templates(&mut content, std::slice::from_ref(own));
    let expansion = expand_for(host, &Expander::new(templates)?, context)?;
    expansion.replaced.remove_from(&mut content);
    Ok(combine::merge_content(content, &expansion.content))
}

/// Returns the Host's own config with other content. An entry that the Host does not set itself is
/// put down to its `spec`.
fn with_content(own: &Config, mut content: Content) -> Config {
    content.ignition.files_mut().shrink_to_fit();
    content.ignition.units_mut().shrink_to_fit();
    let mut entries = own.entries.clone();
    for (entry, _) in content.ignition.entries() {
        if !own.entries.iter().any(|(known, _)| *known == entry) {
            entries.push((entry, FieldPath::new("spec")));
        }
    }
    Config {
        origin: own.origin.clone(),
        content,
        entries,
        ..Config::default()
    }
}

/// Makes an overlay of a config, and names it after its Host and its hash.
pub(crate) fn new_overlay(config: Config, replaced: Replaced) -> HostOverlay {
    name_overlay(HostOverlay {
        name: String::new(),
        config: Arc::new(config),
        replaced,
        secrets: SecretUses::default(),
    })
}

pub(crate) fn name_overlay(mut overlay: HostOverlay) -> HostOverlay {
    let hash = sha256(canonical_json(stored_form(&overlay)).as_bytes());
    overlay.name = format!("{}-{hash:.NAME_DIGITS$}", overlay.config.name());
    overlay
}

/// Returns the `spec` of a HostPart, which is also what its name's hash covers. Unlike the
/// canonical form of a config, this keeps a `false` that overrides the pool's `true`.
pub(crate) fn stored_form(overlay: &HostOverlay) -> Value {
    let HostOverlay {
        config, replaced, ..
    } = overlay;
    let Content { ignition, os, .. } = &config.content;
    let arguments: Vec<&str> = os
        .kernel_arguments
        .iter()
        .flat_map(|text| Os::split_arguments(text))
        .collect();
    let ignition = ignition
        .to_value(Spec::V3_6.max(ignition.oldest_spec()))
        .map(canonical_json)
        .unwrap_or_default();
    let mut spec = json!({"host": config.name(), "kernelArguments": arguments, "config": ignition});
    if *replaced != Replaced::default() {
        spec["replaces"] = json!(replaced);
    }
    let marks = overlay.secrets.known_marks();
    let marks: Vec<Value> = marks
        .map(|(reference, mark)| json!({"name": reference, "mark": mark}))
        .collect();
    if !marks.is_empty() {
        spec["secrets"] = marks.into();
    }
    spec
}

/// Returns a short hash of all that a Host's overlay takes from the Host itself.
pub(crate) fn hash_of_inputs(host: &Host) -> String {
    let own = &host.own_overlay;
    let boot_family = network::family_of_own_boot(host).map(|family| family == Family::Flatcar);
    let inputs = json!([
        own.name,
        own.config.is_template,
        host.labels,
        host.vars,
        host.network,
        host.macs,
        boot_family,
        own.config.is_for_flatcar
    ]);
    format!(
        "{:.NAME_DIGITS$}",
        sha256(canonical_json(inputs).as_bytes())
    )
}
