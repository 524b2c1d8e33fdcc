//! Builds the Ignition config of one machine: its pool's config, its Host's overlay, and what the
//! server adds for a first boot.
//!
//! Merging the whole config would cost each connection a copy of it. So only the pool's entries
//! that the overlay or the additions touch are merged and serialised again. The other entries are
//! sent from the bytes that the pool has ready.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;

use super::body::Payload;
use super::pool_responses::SpecConfig;
use crate::boot::provisioned::{self, ProvisionedRecord};
use crate::document::{Level, LineMap, Report};
use crate::ignition::secret::{self, SecretError, SecretValues};
use crate::ignition::{Config, EntryIndex, Spec, Stage, TooOld};
use crate::model::network::HostNetwork;
use crate::model::{Content, Diagnostics, Host, HostOverlay, Rendered};
use crate::render::host::{HostRenderer, merge_overlay};

/// Builds configs for the machines of one pool.
pub(super) struct HostConfigBuilder {
    rendered: Arc<Rendered>,
    hosts: HostRenderer,
    /// The pool's files that are made from a secret. They are serialised for each request.
    secret_files: BTreeSet<EntryIndex>,
}

pub(super) enum BuildError {
    /// The requested spec cannot express the machine's config.
    SpecTooOld(TooOld),
    /// An entry of the pool's config conflicts with one that the server adds.
    Conflict(String),
    Secret(SecretError),
}

impl HostConfigBuilder {
    pub fn new(rendered: Arc<Rendered>) -> Self {
        let hosts = HostRenderer::new(rendered.clone());
        let mut secret_files = Config::default();
        let files = rendered.ignition().files().iter();
        *secret_files.files_mut() = files
            .filter(|file| secret::is_in_file(file))
            .cloned()
            .collect();
        Self {
            secret_files: hosts.index.overlapping(&secret_files),
            hosts,
            rendered,
        }
    }

    /// Builds a Host's overlay, and checks that the pool's config is still valid with it.
    pub fn overlay_of(&self, host: &Host) -> Result<HostOverlay, Diagnostics> {
        let mut overlay = self.hosts.checked_overlay(host)?;
        // Only the check needed to know where each entry was written, and that takes 2 KB a Host.
        if let Some(config) = Arc::get_mut(&mut overlay.config) {
            config.origin.lines = LineMap::default();
            config.origin.own_file = None;
            config.entries = Vec::new();
        }
        Ok(overlay)
    }

    /// Returns None if the Host has no network, or one that has kept its overlay from being built.
    pub fn network_of(&self, host: &Host) -> Option<HostNetwork> {
        self.hosts.builder.network_of(host).ok()?
    }

    /// A Host's content without the pool's files and units. It has the kernel arguments, say.
    pub fn without_pool_entries(&self, overlay: &HostOverlay) -> Content {
        merge_overlay(self.hosts.index.excerpt(&BTreeSet::new()), overlay)
    }

    /// A machine's content, with only those of the pool's files and units that are made from a secret.
    pub fn with_secret_entries(&self, overlay: Option<&HostOverlay>) -> Content {
        let excerpt = self.hosts.index.excerpt(&self.secret_files);
        match overlay {
            Some(overlay) => merge_overlay(excerpt, overlay),
            None => excerpt,
        }
    }

    /// Builds one machine's config. Entries of the pool and the overlay win over the `additions`,
    /// and those of a Machine's `bootstrap` data over all others.
    ///
    /// `is_live` says that the machine runs in memory.
    pub fn build(
        &self,
        pool_config: &SpecConfig,
        overlay: Option<&HostOverlay>,
        additions: Config,
        bootstrap: Option<&Config>,
        secrets: &SecretValues<'_>,
        is_live: bool,
    ) -> Result<Payload, BuildError> {
        let spec = pool_config.spec;
        let for_machine = |mut content| {
            if let Some(overlay) = overlay {
                content = merge_overlay(content, overlay);
            }
            let resolved = content.ignition.put_in_secrets(secrets);
            resolved.map(|()| content).map_err(BuildError::Secret)
        };

        let mut touched = self.hosts.index.overlapping(&additions);
        let additions_may_conflict = !touched.is_empty() || bootstrap.is_some();
        if let Some(bootstrap) = bootstrap {
            touched.extend(self.hosts.index.overlapping(bootstrap));
        }
        if let Some(overlay) = overlay {
            touched.extend(
                self.hosts
                    .index
                    .overlapping(&overlay.config.content.ignition),
            );
        }
        touched.extend(&self.secret_files);
        let excerpt = for_machine(self.hosts.index.excerpt(&touched))?;

        let reuses_entries = self.can_reuse_entries(pool_config);
        let mut config = additions;
        if reuses_entries {
            config.merge_unchecked(&excerpt.ignition);
        } else {
            let whole = for_machine(self.rendered.content.clone())?;
            let pool_record = ProvisionedRecord::new(&self.rendered);
            config.merge_unchecked(&pool_record.added_to(&whole.ignition, spec));
        }
        if overlay.is_some() || !secrets.by_reference.is_empty() {
            let host_record = provisioned::host_record(&self.rendered, overlay, &excerpt);
            config.files_mut().push(host_record);
        }
        // The record keeps the reference to a disk's key, as the agent's config does.
        config
            .put_in_disk_keys(secrets)
            .map_err(BuildError::Secret)?;
        if let Some(bootstrap) = bootstrap {
            config.merge_unchecked(bootstrap);
        }
        if is_live {
            // The boot script has passed these. Flatcar's Ignition would look for a disk to write
            // them to, and stop the boot or edit the system that is installed there.
            config.schema.kernel_arguments = None;
        }
        if additions_may_conflict {
            check_for_conflicts(&config)?;
        }

        let json = config.to_value(spec).map_err(BuildError::SpecTooOld)?;
        let text = Bytes::from(json.to_string());
        let pieces = if reuses_entries {
            pool_config.entries.write_config(json, &touched)
        } else {
            vec![text.clone()]
        };
        Ok(pool_config.body.plain.derive(pieces, &text))
    }

    /// Whether the serialised entries are those of the rendered config, one for one.
    fn can_reuse_entries(&self, pool_config: &SpecConfig) -> bool {
        let config = self.rendered.ignition();
        let expected_counts = [
            // The pool's `provisioned.json` follows its files.
            config.files().len() + 1,
            config.directories().len(),
            config.links().len(),
            config.units().len(),
        ];
        // Spec 2.2 spreads one entry over several, by the filesystems that the whole config has.
        pool_config.spec != Spec::V2_2 && pool_config.entries.counts() == expected_counts
    }
}

fn check_for_conflicts(config: &Config) -> Result<(), BuildError> {
    let mut report = Report::default();
    config.validate(Stage::Merged, &mut report);
    let mut findings = report.findings.into_iter();
    match findings.find(|finding| finding.level != Level::Warning) {
        Some(error) => Err(BuildError::Conflict(error.message)),
        None => Ok(()),
    }
}
