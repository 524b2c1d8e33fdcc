//! MachineConfig, which is both what people write and what a controller renders.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, ROLE, VERSION};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, FieldPath, Level, Node, Report, Schema, Step, nearest, quoted};
use crate::ignition::{self, Entry, Spec, list};
use crate::model::{Config, Content, KernelType, Os, Rendered, Strictness};

pub(crate) const GENERATED_BY: &str =
    "machineconfiguration.openshift.io/generated-by-controller-version";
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
    about: "Part of the configuration of the machines in the pools that select it.",
    shape: Schema::Object(&meta::manifest(SPEC)),
    status: &[],
    columns: &[
        (
            "GeneratedByController",
            "string",
            r".metadata.annotations.machineconfiguration\.openshift\.io/generated-by-controller-version",
        ),
        ("IgnitionVersion", "string", ".spec.config.ignition.version"),
    ],
};

const SPEC: &[F] = &[
    F::new("config", Schema::Embedded(&ignition::SHAPE))
        .about("An Ignition config of spec 2.2, or 3.0 to 3.6."),
    F::texts("kernelArguments")
        .keywords(r#"{"nullable": true}"#)
        .about("Added to the kernel's command line."),
    F::texts("extensions").about("Optional parts of the operating system to install."),
    F::boolean("fips").about("FIPS mode, which is on if any config of the pool asks for it."),
    F::new(
        "kernelType",
        Schema::Choice(&["", "default", "realtime", "64k-pages"]),
    )
    .about("The kernel to run."),
    F::text("osImageURL").about("The operating system's container image."),
    F::text("baseOSExtensionsContainerImage")
        .about("The container image that holds the extensions."),
];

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

pub(crate) fn is_rendered(node: &Node<'_>) -> bool {
    let metadata = |key| node.get("metadata")?.get(key);
    let Some(name) = metadata("name")
        .and_then(Node::text)
        .and_then(|name| name.strip_prefix("rendered-"))
    else {
        return false;
    };
    let is_pool =
        |owner: &Node<'_>| owner.get("kind").and_then(Node::text) == Some(super::POOL.name);
    let ends_in_hash = name
        .rsplit_once('-')
        .is_some_and(|(_, hash)| hash.len() == 32 && hex::decode(hash).is_ok());
    ends_in_hash
        || metadata("ownerReferences").is_some_and(|owners| owners.items().iter().any(is_pool))
}

pub(crate) fn read_config(
    node: &Node<'_>,
    file: Option<&Arc<Path>>,
    strictness: Strictness,
) -> Parsed<Config> {
    let (mut reading, mut spec) = ObjectParser::start::<ConfigSpec>(&CONFIG, node, file);
    reading.check_name(Level::Warning);
    let is_identified = reading.is_identified();
    reading.report.within("spec", |report| spec.check(report));

    if strictness == Strictness::Upstream {
        // All that was found so far is outside the part that Ignition reads.
        reading
            .report
            .findings
            .iter_mut()
            .for_each(|finding| finding.level = Level::Warning);
    }

    let place = FieldPath::of("spec.config");
    let mut ignition = ignition::Config::default();
    if let Some(config) = node
        .get("spec")
        .and_then(|spec| spec.get("config"))
        .filter(|config| !config.is_blank())
    {
        reading.report.here = place.clone();
        (ignition, *reading.origin.outline.field_mut("spec.config")) =
            ignition::read(config, CONFIG.reader(), &mut reading.report);
    }
    // What OpenShift's templates generate names the release's image, which is not a user's choice.
    let annotations = node
        .get("metadata")
        .and_then(|metadata| metadata.get("annotations"));
    if annotations.is_some_and(|annotations| annotations.get(GENERATED_BY).is_some())
        && !is_rendered(node)
    {
        (spec.image, spec.extensions_image) = Default::default();
    }

    let entry_at = |field: &[Step]| ignition.entry_at(field.strip_prefix(place.0.as_slice())?);
    let diagnostics = reading.diagnostics(entry_at, strictness);
    let mut entries: Vec<_> = ignition
        .entries()
        .into_iter()
        .map(|(entry, field)| (entry, place.join(&field.0)))
        .collect();
    entries.extend(spec.entries());
    // A custom pool builds on the configs of `worker`, so those come first.
    let priority = i64::from(reading.labels.get(ROLE).is_none_or(|role| role != "worker"));
    let content = Content {
        ignition,
        os: spec.into_os(),
        ..Content::default()
    };
    let object = Config {
        origin: reading.origin,
        labels: reading.labels,
        priority,
        content,
        entries,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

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

impl ConfigSpec {
    /// These values end up on command lines, where a leading `-` or a stray quote would change the command.
    fn check(&self, report: &mut Report) {
        check_kernel_arguments(report, &self.kernel_arguments);
        report.each("extensions", &self.extensions, |report, name| {
            if !is_word(name) {
                report.strict(
                    "",
                    format!("{} is not an extension's name", quoted(name)),
                    "give one name an item",
                );
            } else if !EXTENSIONS.contains(&name.as_str()) {
                let help = match nearest(name, EXTENSIONS) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("those of RHCOS are {}", EXTENSIONS.join(", ")),
                };
                report.warn(
                    "",
                    format!("{} is not a known extension", quoted(name)),
                    help,
                );
            }
        });
        for (key, image) in [
            ("osImageURL", &self.image),
            ("baseOSExtensionsContainerImage", &self.extensions_image),
        ] {
            if !image.is_empty() && !is_word(image) {
                report.strict(
                    key,
                    "this is not an image reference",
                    "write REGISTRY/NAME@sha256:DIGEST, with no spaces",
                );
            }
        }
    }

    fn entries(&self) -> Vec<(Entry, FieldPath)> {
        let spec = |key| FieldPath::of("spec").key(key);
        let arguments =
            list(&self.kernel_arguments)
                .iter()
                .enumerate()
                .flat_map(|(index, text)| {
                    Os::split_arguments(text).map(move |one| {
                        (
                            Entry::KernelArgument(one.to_owned()),
                            spec("kernelArguments").index(index),
                        )
                    })
                });
        let extensions = list(&self.extensions).iter().enumerate();
        let extensions = extensions.map(|(index, name)| {
            (
                Entry::Extension(name.clone()),
                spec("extensions").index(index),
            )
        });
        let settings = [
            ("fips", self.fips),
            ("kernelType", self.kernel_type != KernelType::Default),
            ("osImageURL", !self.image.is_empty()),
            (
                "baseOSExtensionsContainerImage",
                !self.extensions_image.is_empty(),
            ),
        ];
        let settings = settings
            .into_iter()
            .filter(|(_, is_set)| *is_set)
            .map(|(key, _)| (Entry::Setting(key.to_owned()), spec(key)));
        arguments.chain(extensions).chain(settings).collect()
    }

    fn into_os(self) -> Os {
        Os {
            kernel_arguments: self.kernel_arguments.unwrap_or_default(),
            extensions: self.extensions.unwrap_or_default(),
            fips: self.fips,
            kernel_type: self.kernel_type,
            image: Some(self.image).filter(|image| !image.is_empty()),
            extensions_image: Some(self.extensions_image).filter(|image| !image.is_empty()),
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(crate) fn rendered_object(rendered: &Rendered) -> Value {
    let mut object = json!({"apiVersion": CONFIG.api_version(), "kind": CONFIG.name, "metadata": {"name": rendered.name}});
    // OpenShift's tools read up to 3.5.
    object["spec"] = spec_of(&rendered.content, Spec::V3_5);
    object
}

pub(crate) fn spec_of(Content { ignition, os, .. }: &Content, at_least: Spec) -> Value {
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
