//! What every manifest has: its type, its metadata, and the steps of reading one.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Kind;
use crate::document::{Field as F, Level, Node, Refuse, Report, Schema, Step, quoted};
use crate::ignition::Entry;
use crate::model::{Diagnostic, Labels, Origin, Strictness, is_object_name};

pub(crate) const METADATA: F = F::object("metadata", METADATA_FIELDS)
    .required()
    .refusing(Refuse::Misindented);

const METADATA_FIELDS: &[F] = &[
    F::text("name").required(),
    F::new("labels", Schema::TextMap),
    F::new("annotations", Schema::Ignored),
    F::new("namespace", Schema::Ignored),
    F::new("generateName", Schema::Ignored),
    F::new("uid", Schema::Ignored),
    F::new("resourceVersion", Schema::Ignored),
    F::new("generation", Schema::Ignored),
    F::new("selfLink", Schema::Ignored),
    F::new("creationTimestamp", Schema::Ignored),
    F::new("deletionTimestamp", Schema::Ignored),
    F::new("deletionGracePeriodSeconds", Schema::Ignored),
    F::new("ownerReferences", Schema::Ignored),
    F::new("finalizers", Schema::Ignored),
    F::new("managedFields", Schema::Ignored),
];

/// The fields of a manifest with this `spec`.
pub(crate) const fn manifest(spec: &'static [F]) -> [F; 5] {
    [
        F::text("apiVersion"),
        F::text("kind"),
        METADATA,
        F::object("spec", spec).default("{}"),
        F::new("status", Schema::Ignored),
    ]
}

pub(crate) const CONDITIONS: F = F::list(
    "conditions",
    &Schema::Object(&[
        F::text("type"),
        F::text("status"),
        F::text("lastTransitionTime").keywords(r#"{"format": "date-time"}"#),
        F::text("reason"),
        F::text("message"),
        F::integer("observedGeneration"),
    ]),
);

#[derive(Deserialize)]
struct Manifest<S> {
    metadata: Metadata,
    spec: S,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    labels: Labels,
}

/// An object on its way into the model.
pub(crate) struct ObjectParser {
    pub origin: Origin,
    pub labels: Labels,
    pub report: Report,
    /// The name alone says which pool or machine the object concerns.
    is_known_by_name: bool,
}

impl ObjectParser {
    /// Holds the node against its kind. The spec is whole even if the report has errors.
    pub fn start<S>(kind: &'static Kind, node: &Node<'_>, file: Option<&Arc<Path>>) -> (Self, S)
    where
        S: DeserializeOwned + Default,
    {
        let mut report = Report::default();
        let conformed = kind.reader().read(node, &kind.shape, &mut report);
        let is_known_by_name = kind.refuses_every_unknown_key();
        let origin = Origin {
            file: file.cloned(),
            kind: kind.name,
            ..Origin::default()
        };
        let Some((Manifest { metadata, spec }, outline)) = conformed.typed(&mut report) else {
            return (
                Self {
                    origin,
                    labels: Labels::new(),
                    report,
                    is_known_by_name,
                },
                S::default(),
            );
        };
        let origin = Origin {
            name: metadata.name,
            outline,
            ..origin
        };
        (
            Self {
                origin,
                labels: metadata.labels,
                report,
                is_known_by_name,
            },
            spec,
        )
    }

    /// Reports a name that Kubernetes would not take.
    pub fn check_name(&mut self, level: Level) {
        let name = &self.origin.name;
        if self.is_identified() && !is_object_name(name) {
            let level = if name.is_empty() { Level::Error } else { level };
            let message = format!("Kubernetes does not take {} as a name", quoted(name));
            self.report.add(
                level,
                "metadata.name",
                message,
                "use lower-case letters, digits, `-` and `.`",
            );
        }
    }

    /// Whether name and labels were read, so that it is known which pools a fault concerns.
    pub fn is_identified(&self) -> bool {
        let mut errors = self
            .report
            .findings
            .iter()
            .filter(|finding| finding.level != Level::Warning);
        errors.all(|error| match error.path.0.first() {
            Some(step) if *step != Step::from("metadata") => true,
            // An unknown key at the top may be the labels, by which a config is known.
            _ => error.is_unknown_key && (self.is_known_by_name || !self.labels.is_empty()),
        })
    }

    pub fn diagnostics(
        &mut self,
        entry_at: impl Fn(&[Step]) -> Option<Entry>,
        strictness: Strictness,
    ) -> Vec<Diagnostic> {
        let findings = self.report.findings.drain(..);
        findings
            .map(|finding| (entry_at(&finding.path.0), finding))
            .map(|(entry, finding)| self.origin.diagnose(finding, entry, strictness))
            .collect()
    }
}

/// An object of the model, usable only if no diagnostic is an error.
pub(crate) struct Parsed<T> {
    pub object: T,
    pub diagnostics: Vec<Diagnostic>,
    pub is_identified: bool,
}
