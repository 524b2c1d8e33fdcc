//! Works out what the manifests ask of the demo's machine.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::qemu::MAC;
use crate::inspect::check;
use crate::manifests::files::load_paths;
use crate::manifests::hosts::Hosts;
use crate::model::{Boot, Diagnostics, Host, Identifier, Rendered, revision_name};
use crate::render::host::{HostRenderer, apply_overlay};
use crate::source::Snapshot;
use crate::sys::disk::require_readable_directory;

const NO_SECRETS: &str = "the machine's config refers to a secret, and the demo has none";

/// The machine's pool, and the `boot` of that pool's policy.
pub(super) struct PoolSettings {
    pub pool: String,
    pub boot: Option<Boot>,
}

/// The config that the machine should have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Target {
    pub revision: String,
    /// The machine gets these only when it boots.
    pub kernel_arguments: Vec<String>,
}

/// Fails unless the machine can boot from these manifests.
pub(super) fn check(
    directory: &Path,
    files_dir: Option<&Path>,
    default_pool: &str,
) -> Result<PoolSettings> {
    require_readable_directory(directory)?;
    let loaded = load_paths([directory], files_dir, None).with_reference_errors();
    let (pools, diagnostics) = check::render_all(&loaded);
    let diagnostics = Diagnostics::new(diagnostics);
    if diagnostics.has_errors() {
        return Err(diagnostics.into());
    }
    let pool = match host_of_machine(&loaded.hosts) {
        Some(host) => host.pool.as_str(),
        None => default_pool,
    };
    let Some(rendered) = pools.get(pool) else {
        let remedy = match pools.keys().next() {
            Some(other) => format!("try --pool {other}"),
            None => "`pilotlight init DIR` writes some".to_owned(),
        };
        bail!(
            "{} has no config for the pool {pool}; {remedy}",
            directory.display()
        );
    };
    Target::new(rendered, &loaded.hosts)?;
    let provisioning = loaded.manifests.provisioning(pool);
    Ok(PoolSettings {
        pool: pool.to_owned(),
        boot: provisioning.and_then(|settings| settings.boot.clone()),
    })
}

fn host_of_machine(hosts: &Hosts) -> Option<&Arc<Host>> {
    let matching = hosts.matching(&[Identifier::Mac(MAC.to_owned())]);
    matching.into_iter().next()
}

impl Target {
    /// Fails if an error keeps the latest edit from the machine.
    pub fn in_snapshot(snapshot: &Snapshot, pool: &str) -> Result<Self> {
        let no_config = || format!("the pool {pool} has no config");
        let state = snapshot.pools.get(pool).with_context(no_config)?;
        let hosts = &snapshot.hosts.hosts;
        let host = host_of_machine(hosts);
        let is_host_broken = host.is_some_and(|host| hosts.broken.contains_key(host.name()));
        // The server has logged these errors, with their files and lines.
        ensure!(
            state.error.is_none() && !is_host_broken,
            "the manifests have the error above"
        );
        let rendered = state.rendered.as_ref().with_context(no_config)?;
        Self::new(rendered, hosts)
    }

    fn new(rendered: &Arc<Rendered>, hosts: &Hosts) -> Result<Self> {
        ensure!(rendered.shared_secrets().is_empty(), NO_SECRETS);
        let Some(host) = host_of_machine(hosts) else {
            ensure!(
                !rendered.needs_host(),
                "the config of the pool {} differs for each Host; add a Host with \
                 `match: {{mac: [\"{MAC}\"]}}` for the demo's machine",
                rendered.pool()
            );
            return Ok(Self {
                revision: rendered.name().to_owned(),
                kernel_arguments: kernel_arguments(rendered),
            });
        };
        ensure!(
            host.pool == rendered.pool(),
            "the Host {} is now in the pool {}; start the demo again",
            host.name(),
            host.pool
        );
        let in_one_line = |errors: Diagnostics| anyhow!(errors.summary());
        let renderer = HostRenderer::new(rendered.clone());
        let overlay = renderer.checked_overlay(host).map_err(in_one_line)?;
        ensure!(overlay.secrets.is_empty(), NO_SECRETS);
        let whole = apply_overlay(rendered, &overlay).map_err(in_one_line)?;
        Ok(Self {
            revision: revision_name(rendered.name(), Some(&overlay.name)),
            kernel_arguments: kernel_arguments(&whole),
        })
    }
}

fn kernel_arguments(rendered: &Rendered) -> Vec<String> {
    let (should_exist, _) = rendered.ignition().kernel_arguments();
    [should_exist, &rendered.content.os.kernel_arguments].concat()
}
