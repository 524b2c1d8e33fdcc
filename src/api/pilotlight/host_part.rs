//! What a Host changes on its machine, and the HostPart in which the controller stores each version of that.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::meta::{self, ObjectParser};
use crate::api::{Kind, POLICY, openshift};
use crate::document::{self, Field as F, FieldPath, Node, Reader, Report, Schema, Step};
use crate::ignition::{self, Entry, Spec, canonical_json, inline, sha256};
use crate::model::{
    Config, Content, Diagnostic, Diagnostics, HOSTNAME_PATH, HostOverlay, Labels, Origin, Os,
    Strictness,
};

const NAME_DIGITS: usize = 16;

pub(crate) const HOST_PART: Kind = Kind {
    group: POLICY.group,
    version: POLICY.version,
    name: "HostPart",
    plural: "hostparts",
    short_names: &[],
    about: "One version of what a Host changes on its machine. The controller makes it.",
    shape: Schema::Object(&[
        F::text("apiVersion"),
        F::text("kind"),
        meta::METADATA,
        F::object(
            "spec",
            &[F::text("host"), F::texts("kernelArguments"), F::text("config").about("Ignition, as JSON.")],
        )
        .keywords(r#"{"x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "it is immutable"}]}"#),
    ]),
    status: &[],
    columns: &[("Host", "string", ".spec.host")],
};

/// Finishes the reading of a Host.
pub(crate) fn read(
    mut reading: ObjectParser,
    config: Option<&Node<'_>>,
    kernel_arguments: Option<Vec<String>>,
) -> (HostOverlay, Vec<Diagnostic>) {
    reading.report.within("spec", |report| {
        openshift::check_kernel_arguments(report, &kernel_arguments)
    });
    let place = FieldPath::of("spec.config");
    let mut own = ignition::Config::default();
    if let Some(config) = config.filter(|config| !config.is_blank()) {
        reading.report.here = place.clone();
        (own, *reading.origin.outline.field_mut("spec.config")) =
            ignition::read(config, crate::api::HOST.reader(), &mut reading.report);
    }
    let entry_at = |field: &[Step]| own.entry_at(field.strip_prefix(place.0.as_slice())?);
    let diagnostics = reading.diagnostics(entry_at, Strictness::Strict);

    let mut entries: Vec<_> = own
        .entries()
        .into_iter()
        .map(|(entry, field)| (entry, place.join(&field.0)))
        .collect();
    entries.push((
        Entry::Path(HOSTNAME_PATH.to_owned()),
        FieldPath::of("metadata.name"),
    ));
    let mut ignition = ignition::Config::default();
    ignition.put_file(inline::text_file(
        HOSTNAME_PATH,
        0o644,
        &format!("{}\n", reading.origin.name),
    ));
    ignition.absorb(&own);
    ignition.files_mut().shrink_to_fit();
    (
        part(
            reading.origin,
            ignition,
            kernel_arguments.unwrap_or_default(),
            entries,
        ),
        diagnostics,
    )
}

fn part(
    origin: Origin,
    ignition: ignition::Config,
    arguments: Vec<String>,
    entries: Vec<(Entry, FieldPath)>,
) -> HostOverlay {
    let content = Content {
        ignition,
        os: Os {
            kernel_arguments: arguments,
            ..Os::default()
        },
        ..Content::default()
    };
    let config = Config {
        origin,
        labels: Labels::new(),
        priority: 0,
        content,
        entries,
    };
    let name = format!(
        "{}-{:.NAME_DIGITS$}",
        config.name(),
        sha256(canonical_json(spec(&config)).as_bytes())
    );
    HostOverlay {
        name,
        config: Arc::new(config),
    }
}

/// A part's name is a hash of this. Unlike the canonical form, it keeps a `false` that overrides the pool's `true`.
fn spec(config: &Config) -> Value {
    let Content { ignition, os, .. } = &config.content;
    let arguments: Vec<&str> = os
        .kernel_arguments
        .iter()
        .flat_map(|text| Os::split_arguments(text))
        .collect();
    let ignition = ignition
        .to_value(Spec::V3_6.max(ignition.oldest_spec()))
        .map(canonical_json)
        .unwrap_or_default();
    json!({"host": config.name(), "kernelArguments": arguments, "config": ignition})
}

pub(crate) fn object(part: &HostOverlay) -> Value {
    json!({"apiVersion": HOST_PART.api_version(), "kind": HOST_PART.name, "metadata": {"name": part.name}, "spec": spec(&part.config)})
}

/// Refuses an object whose contents are not those that its name is a hash of.
pub(crate) fn read_stored(json: &str) -> Result<HostOverlay, String> {
    #[derive(Deserialize)]
    struct Stored {
        metadata: Value,
        spec: StoredSpec,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct StoredSpec {
        host: String,
        kernel_arguments: Vec<String>,
        config: String,
    }
    let damaged = || {
        "the HostPart is not as the controller made it; delete it, and it is made again".to_owned()
    };
    let Stored { metadata, spec } = serde_json::from_str(json).map_err(|_| damaged())?;
    let nodes = document::parse(&spec.config).map_err(|_| damaged())?;
    let mut report = Report::default();
    let (ignition, _) = ignition::read(
        nodes.first().ok_or_else(damaged)?,
        Reader::of(&ignition::SHAPE),
        &mut report,
    );
    let origin = Origin {
        kind: crate::api::HOST.name,
        name: spec.host,
        ..Origin::default()
    };
    let found = Diagnostics::of(
        report
            .findings
            .into_iter()
            .map(|it| origin.diagnose(it, None, Strictness::Strict)),
    );
    if found.has_errors() {
        return Err(found.summary());
    }
    let entries = ignition.entries();
    Some(part(origin, ignition, spec.kernel_arguments, entries))
        .filter(|part| metadata["name"] == part.name)
        .ok_or_else(damaged)
}
