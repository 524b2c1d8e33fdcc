//! Warns of boot files that the manifests name, and that the server's `--assets` lacks.

use std::collections::BTreeSet;

use crate::boot::files::{describe_missing_assets, missing_assets};
use crate::document::FieldPath;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Boot, Diagnostic, Origin};

const REMEDY: &str =
    "`pilotlight assets download` fetches a release, and prints the `boot` that names its files";

/// Returns a warning for each policy or Host that is the first to name a missing file.
pub(crate) fn warnings(
    loaded: &LoadedManifests,
    has_asset: impl Fn(&str) -> bool,
) -> Vec<Diagnostic> {
    let mut reported = BTreeSet::new();
    let mut warnings = Vec::new();
    for (origin, boot) in boot_settings(loaded) {
        let mut missing = missing_assets([boot], &has_asset);
        missing.retain(|name| reported.insert(name.clone()));
        if missing.is_empty() {
            continue;
        }
        let message = describe_missing_assets(&missing);
        let location = origin.location(&FieldPath::new("spec.boot"));
        warnings.push(Diagnostic::warning(message, REMEDY).at(location));
    }
    warnings
}

/// Returns the `boot` of each policy, and of each Host that has one of its own.
fn boot_settings(loaded: &LoadedManifests) -> Vec<(&Origin, Boot)> {
    let mut settings = Vec::new();
    for policy in &loaded.manifests.policies {
        if let Some(boot) = &policy.provisioning.boot {
            settings.push((&policy.origin, boot.clone()));
        }
    }
    for host in loaded.hosts.all.values() {
        let policy = loaded.manifests.policy(&host.pool);
        let pool_boot = policy.and_then(|policy| policy.provisioning.boot.as_ref());
        if host.boot.is_some()
            && let Some(boot) = host.merged_boot(pool_boot)
        {
            settings.push((host.origin(), boot));
        }
    }
    settings
}
