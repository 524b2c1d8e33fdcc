//! A config in the one internal version.

use std::fmt;

use super::schema::{self, Directory, File, Link, Resource, Unit};
use super::{Invalid, Spec, Stage, TooOld, merge, read, schemas, v2, validate, write};
use crate::document::{self, Reader, Refuse, Report};

/// A valid Ignition config, whatever spec it was written in.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub(crate) schema: schema::Config,
    /// The spec whose rules it was written to: mode bits above 0777 take effect only from 3.6.
    pub(super) written: Spec,
}

impl Config {
    /// Reads and validates a config of spec 2.2 or 3.0 to 3.6. Unknown keys are ignored, as Ignition does.
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let text = document::decode(json).map_err(Invalid::syntax)?;
        let documents = document::parse(&text).map_err(Invalid::syntax)?;
        let [node] = documents.as_slice() else {
            return Err(Invalid::because(format!(
                "expected one config, found {}",
                documents.len()
            )));
        };
        let mut report = Report::default();
        let (config, _) = read(
            node,
            Reader::of(&schemas::CONFIG).refusing(Refuse::Nothing),
            &mut report,
        );
        Invalid::unless_only_warnings(&report.findings).map(|()| config)
    }

    /// This config with `child` merged over it by Ignition's rules, validated again.
    ///
    /// Unlike in Ignition, a new `source` does not inherit the old one's hash and compression.
    pub fn merge(&self, child: &Self) -> Result<Self, Invalid> {
        let mut merged = self.clone();
        merged.absorb(child);
        let mut report = Report::default();
        merged.validate(Stage::Merged, &mut report);
        Invalid::unless_only_warnings(&report.findings).map(|()| merged)
    }

    /// The config as compact JSON in `spec`, unless that would lose a field.
    pub fn to_json(&self, spec: Spec) -> Result<String, TooOld> {
        self.to_value(spec).map(|value| write::compact(&value))
    }

    /// The oldest spec that holds the whole config.
    pub fn oldest_spec(&self) -> Spec {
        self.needs()
            .iter()
            .map(|need| need.spec)
            .max()
            .unwrap_or(Spec::V2_2)
    }

    /// The spec for a reader that names none: 3.2, which every supported CoreOS takes, or newer if need be.
    pub(crate) fn default_spec(&self) -> Spec {
        self.oldest_spec().max(Spec::V3_2)
    }

    /// A config built in code. It is valid only once `validate` says so.
    pub(crate) fn from_schema(schema: schema::Config) -> Self {
        Self {
            schema,
            written: Spec::NEWEST,
        }
    }

    /// The merge alone, for callers that validate once at the end.
    pub(crate) fn absorb(&mut self, child: &Self) {
        match child.written {
            Spec::V2_2 => {
                let child = v2::as_child_of(child, self);
                merge::config(&mut self.schema, &child);
            }
            _ => merge::config(&mut self.schema, &child.schema),
        }
        self.written = self.written.max(child.written);
    }

    pub(crate) fn validate(&self, stage: Stage, report: &mut Report) {
        validate::config(self, stage, report);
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

    /// Those that should exist, and those that should not.
    pub(crate) fn kernel_arguments(&self) -> (&[String], &[String]) {
        self.schema
            .kernel_arguments
            .as_ref()
            .map_or((&[], &[]), |it| {
                (list(&it.should_exist), list(&it.should_not_exist))
            })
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
        storage
            .directories
            .iter_mut()
            .for_each(|all| all.retain(|directory| directory.path != file.path));
        storage
            .links
            .iter_mut()
            .for_each(|all| all.retain(|link| link.path != file.path));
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

    /// Visits everything that has a `source`, with the report at its place.
    pub(super) fn each_resource(
        &self,
        report: &mut Report,
        mut visit: impl FnMut(&mut Report, &Resource, Role),
    ) {
        let ignition = &self.schema.ignition;
        report.within("ignition", |report| {
            report.field("config", &ignition.config, |report, config| {
                report.each("merge", &config.merge, |report, child| {
                    visit(report, child, Role::Merged)
                });
                report.field("replace", &config.replace, |report, other| {
                    visit(report, other, Role::Replacement)
                });
            });
            report.field("security", &ignition.security, |report, security| {
                report.field("tls", &security.tls, |report, tls| {
                    let authorities = &tls.certificate_authorities;
                    report.each("certificateAuthorities", authorities, |report, ca| {
                        visit(report, ca, Role::Authority)
                    });
                });
            });
        });
        report.field("storage", &self.schema.storage, |report, storage| {
            report.each("files", &storage.files, |report, file| {
                report.field("contents", &file.contents, |report, contents| {
                    visit(report, contents, Role::Contents)
                });
                report.each("append", &file.append, |report, part| {
                    visit(report, part, Role::Append)
                });
            });
            report.each("luks", &storage.luks, |report, luks| {
                report.field("keyFile", &luks.key_file, |report, key| {
                    visit(report, key, Role::Key)
                });
            });
        });
    }
}

/// What a resource is for, where the rules differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Merged,
    Authority,
    Replacement,
    Contents,
    Append,
    Key,
}

impl Default for Config {
    /// The config that asks for nothing.
    fn default() -> Self {
        Self {
            schema: schema::Config::default(),
            written: Spec::V3_0,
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

/// Ignition does not tell an absent list from an empty one.
pub(crate) fn list<T>(items: &Option<Vec<T>>) -> &[T] {
    items.as_deref().unwrap_or_default()
}

/// For most text, Ignition does not tell absent from empty either.
pub(super) fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
