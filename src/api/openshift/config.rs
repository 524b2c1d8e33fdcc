//! OpenShift's MachineConfig: its schema, and its translation to and from the model.
//!
//! The one kind holds both the configs that people write and those that a controller renders.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, POOL, ROLE, VERSION};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::api::patch::set_annotation;
use crate::api::pilotlight::per_host;
use crate::document::{DocNode, Field, FieldPath, Level, Report, Schema, nearest, quoted, shown};
use crate::ignition::{self, Entry, Spec, list};
use crate::model::{Config, Content, KernelType, Os, Rendered, Strictness};

/// The annotation on every MachineConfig that a controller has made.
pub(crate) const GENERATED_BY: &str =
    "machineconfiguration.openshift.io/generated-by-controller-version";
const IMAGE_OVERRIDDEN: &str = "machineconfiguration.openshift.io/os-image-url-overridden";
/// The extensions that RHCOS has.
const EXTENSIONS: [&str; 7] = [
    "usbguard",
    "sysstat",
    "kerberos",
    "kernel-devel",
    "sandboxed-containers",
    "ipsec",
    "two-node-ha",
];

pub(crate) const CONFIG: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "MachineConfig",
    plural: "machineconfigs",
    short_names: &["mc"],
    description: "Part of the configuration of the machines in the pools that select it.",
    schema: Schema::Object(&meta::manifest(SPEC)),
    status: &[],
    columns: &[
        (
            "GeneratedByController",
            "string",
            concat!(
                r".metadata.annotations.machineconfiguration\.openshift\.io/",
                "generated-by-controller-version"
            ),
        ),
        ("IgnitionVersion", "string", ".spec.config.ignition.version"),
    ],
};

const SPEC: &[Field] = &[
    Field::new("config", Schema::Embedded(&ignition::SHAPE))
        .about("An Ignition config of spec 2.2, or 3.0 to 3.6."),
    Field::texts("kernelArguments")
        .keywords(r#"{"nullable": true}"#)
        .about("Arguments to add to the kernel command line."),
    Field::texts("extensions").about("Optional parts of the operating system to install."),
    Field::boolean("fips").about("FIPS mode, which is on if any config of the pool asks for it."),
    Field::new(
        "kernelType",
        Schema::Choice(&["", "default", "realtime", "64k-pages"]),
    )
    .about("The kernel to run."),
    Field::text("osImageURL").about("The operating system's container image."),
    Field::text("baseOSExtensionsContainerImage")
        .about("The container image that holds the extensions."),
];

/// The spec without `config`, which the Ignition reader takes from the manifest itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigSpec {
    kernel_arguments: Option<Vec<String>>,
    extensions: Option<Vec<String>>,
    fips: bool,
    kernel_type: KernelType,
    #[serde(rename = "osImageURL")]
    image: String,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    extensions_image: String,
}

/// Returns true if the manifest is a rendered config.
pub(crate) fn is_rendered(node: &DocNode<'_>) -> bool {
    let metadata = |key| node.get("metadata")?.get(key);
    let name = metadata("name").and_then(DocNode::text).unwrap_or_default();
    let is_pool =
        |owner: &DocNode<'_>| owner.get("kind").and_then(DocNode::text) == Some(POOL.name);
    let is_owned_by_pool =
        metadata("ownerReferences").is_some_and(|owners| owners.items().iter().any(is_pool));
    is_rendered_name(name, is_owned_by_pool)
}

/// Returns true if the name starts with `rendered-`, and either ends in a hash or belongs to an
/// object that a pool owns.
pub(crate) fn is_rendered_name(name: &str, is_owned_by_pool: bool) -> bool {
    let Some(pool_and_hash) = name.strip_prefix("rendered-") else {
        return false;
    };
    let ends_in_hash = pool_and_hash
        .rsplit_once('-')
        .is_some_and(|(_, hash)| hash.len() == 32 && hex::decode(hash).is_ok());
    ends_in_hash || is_owned_by_pool
}

/// Returns true if a controller has generated the manifest, and it is not a rendered config.
fn is_generated(node: &DocNode<'_>) -> bool {
    let annotations = node
        .get("metadata")
        .and_then(|metadata| metadata.get("annotations"));
    annotations.is_some_and(|annotations| annotations.get(GENERATED_BY).is_some())
        && !is_rendered(node)
}

/// Reads a MachineConfig. With `Strictness::Upstream`, only what Ignition rejects is an error.
pub(crate) fn read_config(
    node: &DocNode<'_>,
    file: Option<&Arc<Path>>,
    strictness: Strictness,
) -> Parsed<Config> {
    let (mut parser, mut spec) = ObjectParser::start::<ConfigSpec>(&CONFIG, node, file);
    parser.check_name(Level::Warning);
    let is_identified = parser.is_identified();
    parser.report.within("spec", |report| spec.check(report));
    if strictness == Strictness::Upstream {
        // Everything found so far is outside the part that Ignition reads.
        for finding in &mut parser.report.findings {
            finding.level = Level::Warning;
        }
    }

    let embedded = parser.finish_with_ignition(&CONFIG, node, strictness);
    // The configs from OpenShift's templates name the release's image, which no user has chosen.
    if is_generated(node) {
        spec.image.clear();
        spec.extensions_image.clear();
    }
    let mut entries = embedded.entries;
    entries.extend(spec.entries());
    // A custom pool builds on the configs of `worker`, so those come first.
    let is_for_workers = parser.labels.get(ROLE).is_some_and(|role| role == "worker");
    let object = Config {
        origin: parser.origin,
        labels: parser.labels,
        priority: if is_for_workers { 0 } else { 1 },
        content: Content {
            ignition: embedded.config,
            os: spec.into_os(),
            ..Content::default()
        },
        entries,
        is_template: parser.is_template,
        is_for_flatcar: parser.is_for_flatcar,
    };
    Parsed {
        object,
        diagnostics: embedded.diagnostics,
        is_identified,
    }
}

/// Reports kernel arguments that would corrupt the kernel's command line.
pub(crate) fn check_kernel_arguments(report: &mut Report, arguments: &Option<Vec<String>>) {
    report.each("kernelArguments", arguments, |report, text| {
        let has_control =
            Os::split_arguments(text).any(|argument| argument.contains(char::is_control));
        if has_control || text.matches('"').count() % 2 == 1 {
            report.strict(
                "",
                "the argument has an unclosed quote or a control character",
                "close the quote on the same line",
            );
        }
    });
}

fn check_extension(report: &mut Report, name: &str) {
    if !is_word(name) {
        report.strict(
            "",
            format!("{} is not an extension's name", quoted(name)),
            "give one name in each list item",
        );
    } else if !EXTENSIONS.contains(&name) {
        let help = match nearest(name, EXTENSIONS) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the extensions of RHCOS are {}", EXTENSIONS.join(", ")),
        };
        report.warn(
            "",
            format!("{} is not a known extension", quoted(name)),
            help,
        );
    }
}

impl ConfigSpec {
    /// Checks the values that end up on command lines, where a leading `-` or a stray quote would
    /// change the command.
    fn check(&self, report: &mut Report) {
        check_kernel_arguments(report, &self.kernel_arguments);
        report.each("extensions", &self.extensions, |report, name| {
            check_extension(report, name)
        });
        for (key, image) in [
            ("osImageURL", &self.image),
            ("baseOSExtensionsContainerImage", &self.extensions_image),
        ] {
            if !image.is_empty() && !is_word(image) {
                report.strict(
                    key,
                    format!("{} is not an image reference", shown(image)),
                    "write REGISTRY/NAME@sha256:DIGEST, with no spaces",
                );
            }
        }
    }

    /// Returns each entry that the spec sets outside its Ignition config, with its field.
    fn entries(&self) -> Vec<(Entry, FieldPath)> {
        let field = |key| FieldPath::new("spec").key(key);
        let mut entries = Vec::new();
        for (index, text) in list(&self.kernel_arguments).iter().enumerate() {
            for argument in Os::split_arguments(text) {
                let entry = Entry::KernelArgument(argument.to_owned());
                entries.push((entry, field("kernelArguments").index(index)));
            }
        }
        for (index, name) in list(&self.extensions).iter().enumerate() {
            let entry = Entry::Extension(name.clone());
            entries.push((entry, field("extensions").index(index)));
        }
        let settings = [
            ("fips", self.fips),
            ("kernelType", self.kernel_type != KernelType::Default),
            ("osImageURL", !self.image.is_empty()),
            (
                "baseOSExtensionsContainerImage",
                !self.extensions_image.is_empty(),
            ),
        ];
        for (key, is_set) in settings {
            if is_set {
                entries.push((Entry::Setting(key.to_owned()), field(key)));
            }
        }
        entries
    }

    fn into_os(self) -> Os {
        Os {
            kernel_arguments: self.kernel_arguments.unwrap_or_default(),
            extensions: self.extensions.unwrap_or_default(),
            fips: self.fips,
            kernel_type: self.kernel_type,
            image: non_empty(self.image),
            extensions_image: non_empty(self.extensions_image),
        }
    }
}

fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}

/// Returns true if the text is safe as one argument of a command.
fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(crate) fn rendered_object(rendered: &Rendered) -> Value {
    let mut object = json!({
        "apiVersion": CONFIG.api_version(),
        "kind": CONFIG.name,
        "metadata": {"name": rendered.name},
    });
    // OpenShift's tools read Ignition specs up to 3.5.
    object["spec"] = config_spec(&rendered.content, Spec::V3_5);
    per_host::annotate(&mut object, rendered);
    object
}

/// Adds the annotations that OpenShift's controller puts on a rendered object.
pub(super) fn annotate_rendered(object: &mut Value, rendered: &Rendered) {
    let version = concat!("pilotlight-", env!("CARGO_PKG_VERSION"));
    set_annotation(object, GENERATED_BY, version);
    if rendered.content.os.image.is_some() {
        set_annotation(object, IMAGE_OVERRIDDEN, "true");
    }
}

/// Returns a MachineConfig's `spec`. Its Ignition config has the spec version `at_least`, or a
/// newer one if the content needs that.
pub(crate) fn config_spec(content: &Content, at_least: Spec) -> Value {
    let Content { ignition, os, .. } = content;
    let mut spec = json!({
        "kernelArguments": os.kernel_arguments,
        "extensions": os.extensions,
        "fips": os.fips,
        "kernelType": os.kernel_type,
        "osImageURL": os.image.as_deref().unwrap_or_default(),
        "baseOSExtensionsContainerImage": os.extensions_image.as_deref().unwrap_or_default(),
    });
    spec["config"] = ignition
        .to_value(ignition.oldest_spec().max(at_least))
        .expect("a config fits its oldest spec");
    spec
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schema_check::unread_fields;

    #[test]
    fn the_spec_struct_reads_every_field_of_the_schema() {
        let unread = unread_fields::<ConfigSpec>(&CONFIG);
        assert!(unread.is_empty(), "{unread:?}");
    }
}
