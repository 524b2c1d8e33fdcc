//! Chooses what a machine gets from a set of manifests, and refuses a set that has lost something.
//!
//! Whatever is missing from the result is removed from the machine. So an empty pool, an empty directory and a
//! config that no pool selects are all errors.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::Asking;
use crate::api::HOST;
use crate::manifests::files::first_empty_directory;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics, Manifests, Pool, Rendered};
use crate::render;

/// Renders the machine's config from the manifests that were read from `paths`.
pub(super) fn render(
    inventory: LoadedManifests,
    paths: &[PathBuf],
    asking: Asking<'_>,
) -> Result<(Rendered, Manifests)> {
    refuse_errors(&inventory.manifests)?;
    let has_directory = paths.iter().any(|path| path.is_dir());
    let pool = match (asking.host, asking.pool, asking.own_pool) {
        (Some(host), ..) => inventory.hosts.all.get(host).map(|host| host.pool.clone()),
        (None, Some(pool), _) => Some(pool.to_owned()),
        // Even if that pool has lost its configs, which must not move the machine to another.
        (None, None, Some(own)) if has_directory => Some(own.to_owned()),
        (None, None, own) => likely_pool(&inventory.manifests, own)?.map(str::to_owned),
    };

    // With no pool, the machine gets every config. That loses nothing if the user has named each file,
    // or if the directory does not use pools at all.
    let needs_pools = pool.is_some() || has_directory && uses_pools(&inventory);
    let inventory = if needs_pools {
        inventory.refuse_unattached()
    } else {
        inventory
    };
    let manifests = &inventory.manifests;
    refuse_errors(manifests)?;

    let rendered = match (asking.host, &pool) {
        (Some(host), _) => inventory.render_host(manifests, host)?,
        (None, Some(pool)) => render::pool(manifests, pool)?,
        (None, None) => render::all(manifests)?,
    };
    ensure!(
        asking.pool.is_none_or(|pool| pool == rendered.pool),
        "the Host is in the pool {}",
        rendered.pool
    );
    manifests
        .require_configs(&rendered.pool)
        .map_err(Diagnostics::from)?;
    if manifests.configs().next().is_none() {
        let help = "restore the configs, or add one with `spec: {}` to undo everything on purpose";
        bail!(Diagnostics::from(Diagnostic::error(
            "the manifests hold no MachineConfig",
            help
        )));
    }
    if let Some(directory) = first_empty_directory(paths) {
        bail!(
            "{} holds no manifest; fill it, mount it, or leave it out",
            directory.display()
        );
    }
    Ok((rendered, inventory.manifests))
}

/// A Host's errors concern its own machine alone, and are found when that Host is rendered.
fn refuse_errors(manifests: &Manifests) -> Result<()> {
    let is_a_hosts =
        |error: &Diagnostic| error.object().is_some() && error.places[0].kind == HOST.name;
    if !manifests.diagnostics.errors().all(is_a_hosts) {
        bail!(manifests.diagnostics.clone());
    }
    Ok(())
}

fn uses_pools(inventory: &LoadedManifests) -> bool {
    let manifests = &inventory.manifests;
    let has_a_role = manifests
        .configs()
        .any(|config| config.label(inventory.dialect.pool_label()).is_some());
    has_a_role || manifests.pools().any(|pool| manifests.has_configs(pool))
}

/// With no `--pool`: the machine's own, else the only one that selects every config, else none, which means all configs.
fn likely_pool<'a>(manifests: &'a Manifests, own: Option<&str>) -> Result<Option<&'a str>> {
    let selected = |pool: &Pool| {
        manifests
            .configs()
            .filter(|config| pool.selects(config))
            .count()
    };
    let all = manifests.configs().count();
    let own = manifests.pools().find(|pool| Some(pool.name()) == own);
    if let Some(own) = own.filter(|own| selected(own) > 0 || all == 0) {
        return Ok(Some(own.name()));
    }
    let (mut whole, partial): (Vec<&Pool>, Vec<&Pool>) = manifests
        .pools()
        .filter(|pool| selected(pool) > 0)
        .partition(|pool| selected(pool) == all);
    // A pool that the manifests declare is meant more than one that is built in.
    if whole.iter().any(|pool| pool.origin.file.is_some()) {
        whole.retain(|pool| pool.origin.file.is_some());
    }
    match (&whole[..], &partial[..]) {
        ([only], []) => Ok(Some(only.name())),
        ([], [] | [_]) => Ok(None),
        _ => {
            let names: Vec<&str> = whole
                .iter()
                .chain(&partial)
                .map(|pool| pool.name())
                .collect();
            bail!(
                "the manifests are for several pools ({}); say which with --pool",
                names.join(", ")
            )
        }
    }
}
