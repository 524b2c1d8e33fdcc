//! Records which configs set each entry of a merged result, and checks that result.
//!
//! Valid configs can add up to an invalid one. An error in the result is traced back to the
//! configs that set the entry, so that it names their files and lines.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use crate::document::{FieldPath, Finding, Level, Report, Step};
use crate::ignition::{self, Entry, Stage};
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, HOST_RECORD_PATH, KernelType, Location, Provenance,
    RECORD_PATH,
};

/// How many of the configs that set one entry a diagnostic names.
const MAX_LOCATIONS: usize = 5;

/// For each entry, the configs that set it, in merge order.
pub(super) struct FieldOwners<'a> {
    by_entry: BTreeMap<&'a Entry, Vec<Owner<'a>>>,
}

/// A config that sets an entry, and the field of its manifest that does so.
struct Owner<'a> {
    config: &'a Config,
    field: &'a FieldPath,
}

impl<'a> FieldOwners<'a> {
    /// Indexes the entries of configs that are in merge order.
    pub fn new(configs: &'a [Arc<Config>]) -> Self {
        let mut by_entry: BTreeMap<_, Vec<Owner<'_>>> = BTreeMap::new();
        for config in configs {
            for (entry, field) in &config.entries {
                let owners = by_entry.entry(entry).or_default();
                let is_listed = owners
                    .last()
                    .is_some_and(|last| last.config.name() == config.name());
                if !is_listed {
                    owners.push(Owner { config, field });
                }
            }
        }
        Self { by_entry }
    }

    /// Returns the names of the configs that set each entry.
    pub fn provenance(&self) -> BTreeMap<Entry, Provenance> {
        let mut names: HashMap<&str, Arc<str>> = HashMap::new();
        let mut shared_name = |name| names.entry(name).or_insert_with(|| name.into()).clone();
        let mut provenance = Vec::new();
        for (&entry, owners) in &self.by_entry {
            if let Some((last, earlier)) = owners.split_last() {
                let last = shared_name(last.config.name());
                let earlier = earlier.iter().map(|owner| shared_name(owner.config.name()));
                let earlier = earlier.collect();
                provenance.push((entry.clone(), Provenance { last, earlier }));
            }
        }
        // A map that is built from a sorted list has no gaps.
        provenance.into_iter().collect()
    }

    /// Validates the merged content. The diagnostics point to the configs that are responsible.
    pub fn check(&self, content: &Content) -> Diagnostics {
        let mut report = Report::default();
        content.ignition.validate(Stage::Merged, &mut report);
        let mut diagnostics = Vec::new();
        for finding in report.findings {
            diagnostics.extend(self.to_diagnostic(finding, &content.ignition));
        }
        diagnostics.extend(self.check_kernel(content));
        let reserved_path_error = [RECORD_PATH, HOST_RECORD_PATH]
            .into_iter()
            .find_map(|path| self.check_reserved_path(&content.ignition, path));
        diagnostics.extend(reserved_path_error);
        Diagnostics::new(diagnostics)
    }

    /// Locates a finding about the merged config. Returns `None` for a warning that concerns only
    /// one config, since that was given when the config was read.
    fn to_diagnostic(&self, finding: Finding, merged: &ignition::Config) -> Option<Diagnostic> {
        let mut locations = Vec::new();
        for field in std::iter::once(&finding.path).chain(&finding.other) {
            if let Some((entry, path_in_entry)) = merged.split_at_entry(&field.0) {
                locations.extend(self.locations(&entry, path_in_entry));
            }
        }
        let is_error = finding.level != Level::Warning;
        let spans_configs = locations
            .iter()
            .any(|location| location.name != locations[0].name);
        if !is_error && !spans_configs {
            return None;
        }
        Some(Diagnostic {
            is_error,
            message: finding.message,
            help: finding.help,
            locations,
        })
    }

    fn check_kernel(&self, content: &Content) -> Option<Diagnostic> {
        let headers = Entry::Extension("kernel-devel".to_owned());
        if content.os.kernel_type == KernelType::Default || !self.by_entry.contains_key(&headers) {
            return None;
        }
        let kernel_type = Entry::Setting("kernelType".to_owned());
        let mut error = Diagnostic::error(
            "the extension kernel-devel fits the default kernel only",
            "remove one of the two",
        );
        error.locations.extend(self.locations(&headers, &[]));
        error.locations.extend(self.locations(&kernel_type, &[]));
        Some(error)
    }

    /// The server adds a file at `reserved` after all checks, so no entry may be in its way.
    fn check_reserved_path(&self, config: &ignition::Config, reserved: &str) -> Option<Diagnostic> {
        let path = obstructing_path(config, reserved)?;
        let message = format!("this conflicts with pilotlight's own {reserved}");
        let mut error = Diagnostic::error(message, "use another path");
        error.locations = self.locations(&Entry::Path(path.clone()), &[]);
        Some(error)
    }

    /// Returns where each config sets this part of the entry, with the last config first.
    ///
    /// A config's positions in an inner list may differ from the merged result's, so the field path
    /// stops before its first index.
    fn locations(&self, entry: &Entry, path_in_entry: &[Step]) -> Vec<Location> {
        let Some(owners) = self.by_entry.get(entry) else {
            return Vec::new();
        };
        let key_count = path_in_entry
            .iter()
            .take_while(|step| matches!(step, Step::Key(_)))
            .count();
        let mut locations = Vec::new();
        for owner in owners.iter().rev().take(MAX_LOCATIONS) {
            let field = owner.field.join(&path_in_entry[..key_count]);
            locations.push(Location {
                entry: Some(entry.to_string()),
                ..owner.config.origin.location(&field)
            });
        }
        locations
    }
}

/// Returns a path in the config that keeps a file from being written at `reserved`: a file or link
/// at or above that path, or any entry at or below it.
fn obstructing_path<'c>(config: &'c ignition::Config, reserved: &str) -> Option<&'c String> {
    let files = config.files().iter().map(|file| &file.path);
    let links = config.links().iter().map(|link| &link.path);
    let directories = config.directories().iter().map(|directory| &directory.path);
    let files_and_links = files.chain(links);

    let is_at_or_above = |path: &&String| Path::new(reserved).starts_with(path);
    let is_at_or_below =
        |path: &&String| path.starts_with(reserved) && Path::new(path).starts_with(reserved);
    let above = files_and_links.clone().find(is_at_or_above);
    above.or_else(|| files_and_links.chain(directories).find(is_at_or_below))
}
