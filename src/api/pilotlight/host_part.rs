//! A Host's overlay, and the kind HostPart, in which the controller stores each version of one.
//!
//! The overlay is what a Host adds to its pool's config: its hostname, its kernel arguments, its
//! own Ignition config, and what the pool's templates give for it.
//!
//! A HostPart is immutable, and its name ends in a hash of its spec.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::meta::{self, ObjectParser};
use crate::api::{HOST, Kind, POLICY, lenient, openshift};
use crate::document::{self, DocNode, Field, FieldPath, Report, Schema, Validator};
use crate::ignition::{self, Entry, inline};
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, HOSTNAME_PATH, HostOverlay, Origin, Os, Replaced,
    Strictness,
};
use crate::render::overlay::{name_overlay, new_overlay, stored_form};

const DAMAGED: &str =
    "the HostPart was changed after the controller created it; delete it, and it is recreated";
const IMMUTABLE: &str = r#"{
    "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "it is immutable"}]
}"#;

pub(crate) const HOST_PART: Kind = Kind {
    group: POLICY.group,
    version: POLICY.version,
    name: "HostPart",
    plural: "hostparts",
    short_names: &[],
    description: "One version of a Host's overlay on its pool's config. The controller creates it.",
    schema: Schema::Object(&[
        Field::text("apiVersion"),
        Field::text("kind"),
        meta::METADATA,
        Field::object(
            "spec",
            &[
                Field::text("host"),
                Field::texts("kernelArguments"),
                Field::text("config").about("The overlay's Ignition config, as JSON."),
                Field::object(
                    "replaces",
                    &[Field::texts("files"), Field::boolean("kernelArguments")],
                )
                .about("The parts of the pool's config that the overlay has in full."),
                Field::list(
                    "secrets",
                    &Schema::Object(&[Field::text("name"), Field::text("mark")]),
                )
                .about(
                    "The version of each secret that is the Host's own. A mark reveals nothing.",
                ),
            ],
        )
        .keywords(IMMUTABLE),
    ]),
    status: &[],
    columns: &[("Host", "string", ".spec.host")],
};

#[derive(Deserialize)]
struct HostPartObject {
    metadata: Value,
    spec: HostPartSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HostPartSpec {
    host: String,
    kernel_arguments: Vec<String>,
    /// An Ignition config, as JSON.
    config: String,
    replaces: Replaced,
    secrets: Vec<MarkedSecret>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MarkedSecret {
    /// Its NAME/KEY.
    name: String,
    pub mark: String,
}

/// Finishes reading a Host's manifest. Returns its overlay, and all of the Host's diagnostics.
pub(super) fn from_host(
    mut parser: ObjectParser,
    manifest: &DocNode<'_>,
    kernel_arguments: Option<Vec<String>>,
) -> (HostOverlay, Vec<Diagnostic>) {
    parser.report.within("spec", |report| {
        openshift::check_kernel_arguments(report, &kernel_arguments)
    });
    let embedded = parser.finish_with_ignition(&HOST, manifest, Strictness::Strict);

    let mut entries = embedded.entries;
    let hostname_entry = Entry::Path(HOSTNAME_PATH.to_owned());
    entries.push((hostname_entry, FieldPath::new("metadata.name")));
    entries.shrink_to_fit();
    let mut ignition = ignition::Config::default();
    ignition.put_file(hostname_file(&parser.origin.name));
    ignition.merge_unchecked(&embedded.config);
    ignition.files_mut().shrink_to_fit();

    let kernel_arguments = kernel_arguments.unwrap_or_default();
    let mut config = new_config(parser.origin, ignition, kernel_arguments, entries);
    config.is_template = parser.is_template;
    config.is_for_flatcar = parser.is_for_flatcar;
    (
        new_overlay(config, Replaced::default()),
        embedded.diagnostics,
    )
}

pub(super) fn hostname_file(host: &str) -> ignition::schema::File {
    inline::text_file(HOSTNAME_PATH, 0o644, &format!("{host}\n"))
}

/// Returns the config of an overlay.
fn new_config(
    origin: Origin,
    ignition: ignition::Config,
    kernel_arguments: Vec<String>,
    entries: Vec<(Entry, FieldPath)>,
) -> Config {
    let content = Content {
        ignition,
        os: Os {
            kernel_arguments,
            ..Os::default()
        },
        ..Content::default()
    };
    Config {
        origin,
        content,
        entries,
        ..Config::default()
    }
}

/// Returns the HostPart that stores the overlay.
pub(crate) fn object(overlay: &HostOverlay) -> Value {
    json!({
        "apiVersion": HOST_PART.api_version(),
        "kind": HOST_PART.name,
        "metadata": {"name": overlay.name},
        "spec": stored_form(overlay),
    })
}

/// Reads a HostPart. Fails if its spec does not match the hash in its name.
pub(crate) fn from_object(object: &Value) -> Result<HostOverlay, String> {
    HostPartObject::deserialize(object)
        .map_err(|_| DAMAGED)?
        .into_overlay()
}

/// Like `from_object`, for a HostPart that is JSON text.
pub(crate) fn read_stored(json: &str) -> Result<HostOverlay, String> {
    let object: HostPartObject = serde_json::from_str(json).map_err(|_| DAMAGED)?;
    object.into_overlay()
}

impl HostPartObject {
    fn into_overlay(self) -> Result<HostOverlay, String> {
        let Self { metadata, spec } = self;
        let nodes = document::parse(&spec.config).map_err(|_| DAMAGED)?;
        let node = nodes.first().ok_or(DAMAGED)?;
        let mut report = Report::default();
        let (ignition, _) = ignition::read(node, Validator::new(&ignition::SHAPE), &mut report);
        let origin = Origin {
            kind: HOST.name,
            name: spec.host,
            ..Origin::default()
        };
        let diagnose = |finding| origin.diagnose(finding, None, Strictness::Strict);
        let diagnostics = Diagnostics::new(report.findings.into_iter().map(diagnose));
        if diagnostics.has_errors() {
            return Err(diagnostics.summary());
        }

        let entries = ignition.entries();
        let config = new_config(origin, ignition, spec.kernel_arguments, entries);
        let mut overlay = new_overlay(config, spec.replaces);
        if !spec.secrets.is_empty() {
            for MarkedSecret { name, mark } in spec.secrets {
                overlay.secrets.marks.insert(name, Some(mark));
            }
            overlay = name_overlay(overlay);
        }
        let metadata: lenient::Metadata<'_> = lenient::decode(&metadata);
        if metadata.name != Some(overlay.name.as_str()) {
            return Err(DAMAGED.to_owned());
        }
        Ok(overlay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;

    #[test]
    fn the_spec_struct_reads_every_field_of_the_schema() {
        let unread = unread_fields::<HostPartSpec>(&HOST_PART);
        assert!(unread.is_empty(), "{unread:?}");
    }
}
