//! The fields that every manifest has, and `ObjectParser`, which starts and ends the reading of
//! one.
//!
//! Each kind's `read_*` function calls `ObjectParser::start`, checks its spec into the parser's
//! report, and then turns the findings into diagnostics.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Kind;
use crate::document::{
    DocNode, Field, FieldPath, Finding, Level, Refuse, Report, Schema, Step, quoted, shown,
};
use crate::ignition::{self, Entry};
use crate::model::{Config, Diagnostic, Labels, Origin, Strictness, is_object_name};

pub(crate) const METADATA: Field = Field::object("metadata", METADATA_FIELDS)
    .required()
    .refusing(Refuse::Misindented);

const METADATA_FIELDS: &[Field] = &[
    Field::text("name").required(),
    Field::new("labels", Schema::TextMap),
    Field::new("annotations", Schema::Ignored),
    Field::new("namespace", Schema::Ignored),
    Field::new("generateName", Schema::Ignored),
    Field::new("uid", Schema::Ignored),
    Field::new("resourceVersion", Schema::Ignored),
    Field::new("generation", Schema::Ignored),
    Field::new("selfLink", Schema::Ignored),
    Field::new("creationTimestamp", Schema::Ignored),
    Field::new("deletionTimestamp", Schema::Ignored),
    Field::new("deletionGracePeriodSeconds", Schema::Ignored),
    Field::new("ownerReferences", Schema::Ignored),
    Field::new("finalizers", Schema::Ignored),
    Field::new("managedFields", Schema::Ignored),
];

/// With the value `true`, this annotation makes a config or a Host a template.
pub(crate) const TEMPLATE_ANNOTATION: &str = "pilotlight.dev/template";
/// With the value `flatcar`, this annotation says that a config was written for Flatcar.
pub(crate) const OS_ANNOTATION: &str = "pilotlight.dev/os";

/// Returns the value of one of a manifest's annotations.
pub(crate) fn annotation<'a>(manifest: &'a DocNode<'a>, key: &str) -> Option<&'a DocNode<'a>> {
    manifest.get("metadata")?.get("annotations")?.get(key)
}

/// Adds to a manifest the annotations that say whether `config` is a template, and for Flatcar.
pub(crate) fn annotate_config(manifest: &mut Value, config: &Config) {
    for (applies, key, value) in [
        (config.is_template, TEMPLATE_ANNOTATION, "true"),
        (config.is_for_flatcar, OS_ANNOTATION, "flatcar"),
    ] {
        if !applies {
            continue;
        }
        let annotations = &mut manifest["metadata"]["annotations"];
        if !annotations.is_object() {
            *annotations = json!({});
        }
        annotations[key] = value.into();
    }
}

/// Returns the top-level fields of a manifest with this `spec`.
pub(crate) const fn manifest(spec: &'static [Field]) -> [Field; 5] {
    [
        Field::text("apiVersion"),
        Field::text("kind"),
        METADATA,
        Field::object("spec", spec).default("{}"),
        Field::new("status", Schema::Ignored),
    ]
}

/// The schema of `status.conditions`.
pub(crate) const CONDITIONS: Field = Field::list(
    "conditions",
    &Schema::Object(&[
        Field::text("type"),
        Field::text("status"),
        Field::text("lastTransitionTime").keywords(r#"{"format": "date-time"}"#),
        Field::text("reason"),
        Field::text("message"),
        Field::integer("observedGeneration"),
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

/// Holds what is known of one manifest while it is being read.
pub(crate) struct ObjectParser {
    pub origin: Origin,
    pub labels: Labels,
    pub report: Report,
    pub is_template: bool,
    pub is_for_flatcar: bool,
    /// The name alone says which pool or machine the object concerns.
    is_known_by_name: bool,
}

impl ObjectParser {
    /// Checks the manifest against its kind's schema, and decodes its spec. A spec is returned even
    /// if the report has errors; what could not be read is blank in it.
    pub fn start<S>(kind: &'static Kind, node: &DocNode<'_>, file: Option<&Arc<Path>>) -> (Self, S)
    where
        S: DeserializeOwned + Default,
    {
        let mut parser = Self {
            origin: Origin {
                file: file.cloned(),
                kind: kind.name,
                ..Origin::default()
            },
            labels: Labels::new(),
            report: Report::default(),
            is_template: false,
            is_for_flatcar: annotation(node, OS_ANNOTATION).and_then(DocNode::text)
                == Some("flatcar"),
            is_known_by_name: kind.refuses_every_unknown_key(),
        };
        let checked = kind
            .reader()
            .validate(node, &kind.schema, &mut parser.report);
        let Some((Manifest { metadata, spec }, line_map)) = checked.deserialize(&mut parser.report)
        else {
            return (parser, S::default());
        };
        parser.origin.name = metadata.name;
        parser.origin.lines = line_map;
        parser.labels = metadata.labels;
        parser.read_template_annotation(node);
        (parser, spec)
    }

    /// A misspelt value is an error, since the config's templates would be served as they are.
    fn read_template_annotation(&mut self, manifest: &DocNode<'_>) {
        let Some(node) = annotation(manifest, TEMPLATE_ANNOTATION) else {
            return;
        };
        match node
            .boolean()
            .or(node.text().and_then(|text| text.parse().ok()))
        {
            Some(is_template) => self.is_template = is_template,
            None => {
                let value = node.text().map_or(node.type_name().to_owned(), shown);
                let message = format!(
                    "the annotation {TEMPLATE_ANNOTATION} is neither true nor false, but {value}"
                );
                let finding = self.report.error("spec", message, r#"write "true""#);
                finding.on_line(node.line);
            }
        }
    }

    /// Reports a name that Kubernetes would not accept. An empty name is always an error.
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

    /// Returns true if the name and the labels were read, so that it is known which pools an error
    /// in this object affects.
    pub fn is_identified(&self) -> bool {
        let findings = self.report.findings.iter();
        let mut errors = findings.filter(|finding| finding.level != Level::Warning);
        errors.all(|error| self.is_identified_despite(error))
    }

    fn is_identified_despite(&self, error: &Finding) -> bool {
        match error.path.0.first() {
            Some(step) if *step != Step::from("metadata") => true,
            // An unknown key at the top or in the metadata may be a misspelt `labels`, and labels
            // decide which pools a config is in.
            _ => error.is_unknown_key && (self.is_known_by_name || !self.labels.is_empty()),
        }
    }

    /// Empties the report into diagnostics. `entry_at` gives the file or unit that a field is in.
    pub fn diagnostics(
        &mut self,
        entry_at: impl Fn(&[Step]) -> Option<Entry>,
        strictness: Strictness,
    ) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for finding in self.report.findings.drain(..) {
            let entry = entry_at(&finding.path.0);
            diagnostics.push(self.origin.diagnose(finding, entry, strictness));
        }
        diagnostics
    }

    /// Reads the Ignition config in the manifest's `spec.config`, and then empties the report into
    /// diagnostics.
    pub(super) fn finish_with_ignition(
        &mut self,
        kind: &'static Kind,
        manifest: &DocNode<'_>,
        strictness: Strictness,
    ) -> EmbeddedIgnition {
        const FIELD: &str = "spec.config";
        let prefix = FieldPath::new(FIELD);
        let mut config = ignition::Config::default();
        if let Some(node) = manifest.get("spec").and_then(|spec| spec.get("config"))
            && !node.is_blank()
        {
            self.report.here = prefix.clone();
            let (parsed, line_map) = ignition::read(node, kind.reader(), &mut self.report);
            config = parsed;
            if self.is_template {
                config.drop_findings_about_templates(&mut self.report.findings, &prefix.0);
            }
            *self.origin.lines.field_mut(FIELD) = line_map;
        }
        let entry_at = |field: &[Step]| config.entry_at(field.strip_prefix(prefix.0.as_slice())?);
        let diagnostics = self.diagnostics(entry_at, strictness);
        let entries = config
            .entries()
            .into_iter()
            .map(|(entry, field)| (entry, prefix.join(&field.0)))
            .collect();
        EmbeddedIgnition {
            config,
            entries,
            diagnostics,
        }
    }
}

/// The Ignition config in a manifest. It is empty if the manifest has none.
pub(super) struct EmbeddedIgnition {
    pub config: ignition::Config,
    /// Each entry of the config, with its field in the manifest.
    pub entries: Vec<(Entry, FieldPath)>,
    /// The diagnostics of the whole manifest.
    pub diagnostics: Vec<Diagnostic>,
}

/// The result of reading a manifest.
pub(crate) struct Parsed<T> {
    /// Usable only if no diagnostic is an error.
    pub object: T,
    pub diagnostics: Vec<Diagnostic>,
    /// The object's name and labels were read, so it is known which pools its errors affect.
    pub is_identified: bool,
}
