//! `Config`, a validated Ignition config: how to parse, merge and serialise one, and its lists.
//!
//! Whatever spec a config was written in, it is held in the types of the newest spec.

use std::fmt;

use super::schema::{self, Directory, File, Link, Resource, Unit};
use super::{Invalid, Spec, Stage, TooOld, merge, read, schemas, v2, validate};
use crate::document::{self, Refuse, Report, Validator};

/// A valid Ignition config, whatever spec it was written in.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub(crate) schema: schema::Config,
    /// The spec that the config was written in. Mode bits above 0777 take effect only from 3.6.
    pub(super) source_spec: Spec,
}

impl Config {
    /// Reads and validates a config of spec 2.2 or 3.0 to 3.6.
    ///
    /// Unknown keys are ignored, as Ignition does.
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let text = document::decode(json).map_err(Invalid::from_syntax_error)?;
        let documents = document::parse(&text).map_err(Invalid::from_syntax_error)?;
        let [node] = documents.as_slice() else {
            return Err(Invalid::new(format!(
                "expected one config, found {}",
                documents.len()
            )));
        };
        let mut report = Report::default();
        let (config, _) = read(
            node,
            Validator::new(&schemas::CONFIG).refusing(Refuse::Nothing),
            &mut report,
        );
        Invalid::check_findings(&report.findings)?;
        Ok(config)
    }

    /// Returns this config with `child` merged over it by Ignition's rules, validated again.
    ///
    /// Unlike in Ignition, a new `source` does not inherit the old one's hash and compression.
    pub fn merge(&self, child: &Self) -> Result<Self, Invalid> {
        let mut merged = self.clone();
        merged.merge_unchecked(child);
        let mut report = Report::default();
        merged.validate(Stage::Merged, &mut report);
        Invalid::check_findings(&report.findings)?;
        Ok(merged)
    }

    /// Returns the config as compact JSON in `spec`, unless that would lose a field.
    pub fn to_json(&self, spec: Spec) -> Result<String, TooOld> {
        let value = self.to_value(spec)?;
        Ok(serde_json::to_string(&value).expect("a JSON value can always be serialised"))
    }

    /// Returns the oldest spec that can express the whole config.
    pub fn oldest_spec(&self) -> Spec {
        self.spec_requirements()
            .iter()
            .map(|requirement| requirement.spec)
            .max()
            .unwrap_or(Spec::V2_2)
    }

    /// Returns the spec for a client that asks for none. That is 3.2, which every supported CoreOS
    /// accepts, unless the config needs a newer one.
    pub(crate) fn default_spec(&self) -> Spec {
        self.oldest_spec().max(Spec::V3_2)
    }

    /// Wraps a config that was built in code. The caller has to validate it.
    pub(crate) fn from_schema(schema: schema::Config) -> Self {
        Self {
            schema,
            source_spec: Spec::NEWEST,
        }
    }

    /// Merges `child` over this config without validating, for callers that validate at the end.
    pub(crate) fn merge_unchecked(&mut self, child: &Self) {
        self.merge_all_unchecked(&[child]);
    }

    /// Does what `merge_unchecked` does for each child in turn, in time that is in proportion to
    /// their size.
    pub(crate) fn merge_all_unchecked(&mut self, children: &[&Self]) {
        // A child that has to be adapted waits until all before it have been merged.
        for batch in children.chunk_by(|_, next| !v2::needs_adapting(next)) {
            let mut schemas: Vec<&schema::Config> =
                batch.iter().map(|child| &child.schema).collect();
            let adapted;
            if v2::needs_adapting(batch[0]) {
                adapted = v2::adapt_for_merge(batch[0], self);
                schemas[0] = &adapted;
            }
            merge::merge_configs(&mut self.schema, &schemas);
        }
        for child in children {
            self.source_spec = self.source_spec.max(child.source_spec);
        }
    }

    pub(crate) fn validate(&self, stage: Stage, report: &mut Report) {
        validate::check_config(self, stage, report);
    }

    pub(crate) fn files(&self) -> &[File] {
        self.schema
            .storage
            .as_ref()
            .map_or(&[], |storage| list(&storage.files))
    }

    pub(crate) fn directories(&self) -> &[Directory] {
        self.schema
            .storage
            .as_ref()
            .map_or(&[], |storage| list(&storage.directories))
    }

    pub(crate) fn links(&self) -> &[Link] {
        self.schema
            .storage
            .as_ref()
            .map_or(&[], |storage| list(&storage.links))
    }

    pub(crate) fn units(&self) -> &[Unit] {
        self.schema
            .systemd
            .as_ref()
            .map_or(&[], |systemd| list(&systemd.units))
    }

    /// Returns the kernel arguments that should exist, and those that should not.
    pub(crate) fn kernel_arguments(&self) -> (&[String], &[String]) {
        match &self.schema.kernel_arguments {
            Some(arguments) => (
                list(&arguments.should_exist),
                list(&arguments.should_not_exist),
            ),
            None => (&[], &[]),
        }
    }

    pub(crate) fn set_kernel_arguments(
        &mut self,
        should_exist: Vec<String>,
        should_not_exist: Vec<String>,
    ) {
        let has_any = !should_exist.is_empty() || !should_not_exist.is_empty();
        self.schema.kernel_arguments = has_any.then_some(schema::KernelArguments {
            should_exist: Some(should_exist),
            should_not_exist: Some(should_not_exist),
        });
    }

    pub(crate) fn files_mut(&mut self) -> &mut Vec<File> {
        self.schema
            .storage
            .get_or_insert_default()
            .files
            .get_or_insert_default()
    }

    /// Adds a file, in place of any file, directory or link at its path.
    pub(crate) fn put_file(&mut self, file: File) {
        let storage = self.schema.storage.get_or_insert_default();
        if let Some(directories) = &mut storage.directories {
            directories.retain(|directory| directory.path != file.path);
        }
        if let Some(links) = &mut storage.links {
            links.retain(|link| link.path != file.path);
        }
        self.files_mut().retain(|other| other.path != file.path);
        self.files_mut().push(file);
    }

    pub(crate) fn units_mut(&mut self) -> &mut Vec<Unit> {
        self.schema
            .systemd
            .get_or_insert_default()
            .units
            .get_or_insert_default()
    }

    /// Calls `visit` for everything that has a `source` field, with `report` positioned at it.
    pub(super) fn for_each_resource(
        &self,
        report: &mut Report,
        mut visit: impl FnMut(&mut Report, &Resource, ResourceRole),
    ) {
        let ignition = &self.schema.ignition;
        report.within("ignition", |report| {
            report.field("config", &ignition.config, |report, config| {
                report.each("merge", &config.merge, |report, child| {
                    visit(report, child, ResourceRole::MergedConfig)
                });
                report.field("replace", &config.replace, |report, other| {
                    visit(report, other, ResourceRole::ReplacementConfig)
                });
            });
            report.field("security", &ignition.security, |report, security| {
                report.field("tls", &security.tls, |report, tls| {
                    let authorities = &tls.certificate_authorities;
                    report.each("certificateAuthorities", authorities, |report, ca| {
                        visit(report, ca, ResourceRole::CaCertificate)
                    });
                });
            });
        });
        report.field("storage", &self.schema.storage, |report, storage| {
            report.each("files", &storage.files, |report, file| {
                report.field("contents", &file.contents, |report, contents| {
                    visit(report, contents, ResourceRole::Contents)
                });
                report.each("append", &file.append, |report, part| {
                    visit(report, part, ResourceRole::Append)
                });
            });
            report.each("luks", &storage.luks, |report, luks| {
                report.field("keyFile", &luks.key_file, |report, key| {
                    visit(report, key, ResourceRole::LuksKey)
                });
            });
        });
    }
}

/// What a resource is used for. The validation rules depend on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ResourceRole {
    MergedConfig,
    ReplacementConfig,
    CaCertificate,
    Contents,
    Append,
    LuksKey,
}

impl ResourceRole {
    /// Whether the resource is another Ignition config.
    pub fn is_config(self) -> bool {
        matches!(self, Self::MergedConfig | Self::ReplacementConfig)
    }
}

impl Default for Config {
    /// Returns the empty config.
    fn default() -> Self {
        Self {
            schema: schema::Config::default(),
            source_spec: Spec::V3_0,
        }
    }
}

/// Shows the entries and not their contents, which may be secret.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.entries().into_iter().map(|(entry, _)| entry))
            .finish()
    }
}

/// Returns the items of an optional list. Ignition treats an absent list as an empty one.
pub(crate) fn list<T>(items: &Option<Vec<T>>) -> &[T] {
    items.as_deref().unwrap_or_default()
}

/// Returns a string unless it is absent or empty, which Ignition mostly treats alike.
pub(super) fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Returns a resource's `verification.hash`.
pub(super) fn verification_hash(resource: &Resource) -> Option<&str> {
    resource.verification.as_ref()?.hash.as_deref()
}
