//! RenderedMachineConfig, and the hash that names it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::entries::{self, Entries, RebootSpec};
use super::{GROUP, POOL_LABEL, RULES, VERSION, pool};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, Node, Report, Schema};
use crate::ignition::{Entry, list};
use crate::model::{Config, Content, Rendered, Strictness};

pub(crate) const RENDERED: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "RenderedMachineConfig",
    plural: "renderedmachineconfigs",
    short_names: &["rmc"],
    about: "What the configs of a pool add up to. The controller makes it.",
    shape: Schema::Object(&meta::manifest(SPEC)),
    status: &[F::integer("observedGeneration"), meta::CONDITIONS],
    columns: &[
        ("Pool", "string", ".spec.poolName"),
        ("Revision", "string", ".spec.revision"),
        ("Reboot", "boolean", ".spec.config.reboot.required"),
    ],
};

const SPEC: &[F] = &[
    F::text("poolName"),
    F::text("revision").about("The first ten digits of the hash."),
    F::text("configHash"),
    F::list(
        "sources",
        &Schema::Object(&[F::text("name").required(), F::integer("priority")]),
    ),
    F::object(
        "config",
        &[entries::FILES, entries::SYSTEMD, entries::REBOOT],
    ),
    F::object(
        "rebootRequirements",
        &[F::new("files", Schema::Free), F::new("units", Schema::Free)],
    )
    .about("For each path and unit, whether a change to it needs a reboot."),
    F::object(
        "reboot",
        &[
            F::boolean("required"),
            pool::STRATEGY,
            F::new("minIntervalSeconds", pool::COUNT),
        ],
    )
    .about("Where MCO Lite's Go implementation keeps the reboot flag. Only `required` is read."),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RenderedSpec {
    config: Entries,
    reboot: RebootSpec,
    reboot_requirements: Option<Requirements>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    files: BTreeMap<String, Value>,
    units: BTreeMap<String, Value>,
}

/// Lite's own hash, so that a cluster which ran its Go implementation keeps its revisions.
pub(crate) fn hash(content: &Content) -> String {
    let mut entries = Entries::of(content);
    entries.reboot.reason.clear();
    let mut json = serde_json::to_string(&entries).expect("the entries have only text keys");
    // Go's encoder escapes these, and serde_json does not.
    for character in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    hex::encode(Sha256::digest(json))
}

/// Generated content as it comes back from a rendered object. A change to it needs a reboot, for this reason.
pub(crate) fn as_stored(content: &Content, reason: &str) -> Content {
    let mut entries = Entries::of(content);
    entries.reboot = RebootSpec {
        required: true,
        reason: reason.to_owned(),
    };
    entries.to_model(&mut Report::default()).0
}

pub(crate) fn rendered_object(rendered: &Rendered) -> Value {
    let hash = hash(&rendered.content);
    let entries = Entries::of(&rendered.content);
    let flag = |key: &String, entry: fn(String) -> Entry| {
        (
            key.clone(),
            rendered
                .content
                .reboot
                .entries
                .contains(&entry(key.clone())),
        )
    };
    let files: BTreeMap<_, _> = list(&entries.files)
        .iter()
        .map(|file| flag(&file.path, Entry::Path))
        .collect();
    let units: BTreeMap<_, _> = list(&entries.systemd.units)
        .iter()
        .map(|unit| flag(&unit.name, Entry::Unit))
        .collect();
    let sources: Vec<_> = rendered
        .sources
        .iter()
        .map(|source| json!({"name": source.name, "priority": source.priority}))
        .collect();
    json!({
        "apiVersion": RENDERED.api_version(),
        "kind": RENDERED.name,
        "metadata": {"name": rendered.name, "labels": {POOL_LABEL: rendered.pool}},
        "spec": {
            "poolName": rendered.pool,
            "revision": hash[..RULES.name_digits],
            "configHash": hash,
            "sources": sources,
            "config": entries,
            "rebootRequirements": {"files": files, "units": units},
        },
    })
}

pub(crate) fn read_rendered(node: &Node<'_>) -> Parsed<Config> {
    let (mut reading, mut spec) = ObjectParser::start::<RenderedSpec>(&RENDERED, node, None);
    spec.config.reboot.required |= spec.reboot.required;
    let report = &mut reading.report;
    let (mut content, entries) = report.within("spec", |report| {
        report.within("config", |report| spec.config.to_model(report))
    });
    if let Some(Requirements { files, units }) = spec.reboot_requirements {
        let flagged = |all: BTreeMap<String, Value>| {
            all.into_iter()
                .filter(|(_, flag)| *flag == true)
                .map(|(key, _)| key)
        };
        content.reboot.entries = flagged(files)
            .map(Entry::Path)
            .chain(flagged(units).map(Entry::Unit))
            .collect();
    }
    let diagnostics =
        reading.diagnostics(|field| spec.config.entry_at(field), Strictness::Upstream);
    let object = Config {
        origin: reading.origin,
        labels: reading.labels,
        priority: 0,
        content,
        entries,
    };
    Parsed {
        object,
        diagnostics,
        is_identified: true,
    }
}
