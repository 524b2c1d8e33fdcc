//! Gives each Host its own Butane or Ignition file, `hosts/NAME.bu`.
//!
//! Such a file is part of that Host's overlay, and no pool selects it. Whatever is wrong with it
//! breaks that Host alone. If a pool is named `hosts`, the folder is that pool's instead.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::file::{Body, Object, ParsedFile, first_error};
use super::hosts::Hosts;
use super::raw_config::{self, RawConfigFile};
use crate::api::HOST;
use crate::api::pilotlight::host_file;
use crate::document::{FieldPath, nearest, quoted};
use crate::model::{Diagnostic, Host, Location};

pub(super) const FOLDER: &str = "hosts";

/// Whether the path is that of a Host's own file, whatever the file contains.
pub(super) fn is_host_file(path: &Path) -> bool {
    raw_config::has_raw_config_suffix(path) && raw_config::folder_name(path) == FOLDER
}

impl ParsedFile {
    /// Turns the errors of a Host's own file into those of an empty config. The file's name says
    /// whom they concern, so they need not hold any pool.
    pub(super) fn confine_errors_to_host(mut self) -> Self {
        if !is_host_file(&self.path) {
            return self;
        }
        if self.objects.is_empty() && self.error().is_none() {
            let help = "start with `variant:`, or check whether the file is truncated";
            self.add_error(None, "the file contains no config", help);
        }
        if self.error().is_some() {
            self.has_manifests = true;
            self.objects = vec![Object {
                dialect: None,
                body: Body::RawConfig(Arc::new(RawConfigFile::unreadable(&self.path))),
                diagnostics: std::mem::take(&mut self.diagnostics),
            }];
        }
        self
    }
}

/// The files in `hosts` folders that are yet to be given to their Hosts.
#[derive(Default)]
pub(super) struct HostFiles<'a> {
    by_host: BTreeMap<String, Vec<(&'a RawConfigFile, &'a Object)>>,
    has_pool_of_folder: bool,
    /// The error of a `hosts` folder that cannot be listed. It may have a file for any Host.
    folder_error: Option<&'a Diagnostic>,
}

impl<'a> HostFiles<'a> {
    pub fn new(files: &[&'a ParsedFile]) -> Self {
        let mut host_files = Self::default();
        for file in files {
            if file.error().is_some() && file.path.ends_with(FOLDER) {
                host_files.folder_error = file.error();
            }
            for object in &file.objects {
                match &object.body {
                    Body::Pool(pool) if pool.name() == FOLDER => {
                        host_files.has_pool_of_folder = true
                    }
                    Body::RawConfig(raw) if let Some(host) = &raw.host => {
                        host_files
                            .by_host
                            .entry(host.clone())
                            .or_default()
                            .push((raw, object));
                    }
                    _ => {}
                }
            }
        }
        host_files
    }

    /// Whether the file is a Host's, and so must not be given to a pool.
    pub fn owns(&self, raw: &RawConfigFile) -> bool {
        raw.host.is_some() && !raw.names_its_pool() && !self.has_pool_of_folder
    }

    /// Returns the Host with its file merged in, and the diagnostics about that file.
    pub fn give_to(&mut self, host: &Arc<Host>) -> (Arc<Host>, Vec<Diagnostic>) {
        // A Host from a cluster has the contents of its file already.
        if host.origin().file.is_none() {
            return (host.clone(), Vec::new());
        }
        let Some(mut files) = self.by_host.remove(host.name()) else {
            return (host.clone(), Vec::from_iter(self.folder_error.cloned()));
        };
        // Butane's output is often kept beside its source. The output is then the one that counts.
        files.sort_by_key(|(raw, _)| raw.is_butane());
        let (raw, object) = files[0];
        let mut diagnostics = object.diagnostics.clone();
        for (other, other_object) in &files[1..] {
            if !raw.is_butane() && other.may_have_output() {
                diagnostics.extend(other.check_output(other_object, &raw.config));
            } else {
                let error = Diagnostic::error("this Host has more than one file", "join them");
                diagnostics.push(error.at(whole_file(other)).at(whole_file(raw)));
            }
        }
        diagnostics.extend(self.check_placement(raw));

        let mut host = host.clone();
        if first_error(&diagnostics).is_none() {
            match host_file::merge_into(&host, &raw.config) {
                Ok(merged) => host = Arc::new(merged),
                Err(error) => diagnostics.push(error),
            }
        }
        attribute_to_host(&mut diagnostics, host.name());
        (host, diagnostics)
    }

    /// Returns the files that no Host has taken: their own diagnostics, and for each a warning that
    /// it has no Host.
    pub fn leftovers(&self, hosts: &Hosts) -> (Vec<Diagnostic>, Vec<Diagnostic>) {
        let mut own_diagnostics = Vec::new();
        let mut warnings = Vec::new();
        for (name, files) in &self.by_host {
            for (raw, object) in files.iter().filter(|(raw, _)| self.owns(raw)) {
                let help = match nearest(name, hosts.all.keys().map(String::as_str)) {
                    Some(similar) if similar != name => format!("did you mean `{similar}`?"),
                    _ => "declare the Host beside it, or remove the file".to_owned(),
                };
                let message = format!("there is no Host {} for this file", quoted(name));
                let mut warning = [Diagnostic::warning(message, help).at(whole_file(raw))];
                attribute_to_host(&mut warning, name);
                warnings.extend(warning);
                let mut diagnostics = object.diagnostics.clone();
                attribute_to_host(&mut diagnostics, name);
                own_diagnostics.extend(diagnostics);
            }
        }
        (own_diagnostics, warnings)
    }

    /// Returns an error if a file that has a Host's name cannot be that Host's alone.
    pub fn check_placement(&self, raw: &RawConfigFile) -> Option<Diagnostic> {
        let location = whole_file(raw);
        let (message, help) = if raw.names_its_pool() {
            (
                "a file in `hosts` is for one Host, but this one has a pool's label",
                "remove the label, or move the file to another folder",
            )
        } else if self.has_pool_of_folder {
            (
                "this file has a Host's name, but its folder is that of the pool `hosts`",
                "rename the file or the pool",
            )
        } else if !location.file.as_deref().is_some_and(is_host_file) {
            ("a Host's own file must end in .bu or .ign", "rename it")
        } else {
            return None;
        };
        Some(Diagnostic::error(message, help).at(location))
    }
}

fn whole_file(raw: &RawConfigFile) -> Location {
    raw.config.origin.location(&FieldPath::default())
}

/// Makes the diagnostics name the Host as their object.
fn attribute_to_host(diagnostics: &mut [Diagnostic], host: &str) {
    for location in diagnostics
        .iter_mut()
        .flat_map(|diagnostic| &mut diagnostic.locations)
    {
        location.kind = HOST.name;
        host.clone_into(&mut location.name);
    }
}
