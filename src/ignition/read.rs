//! A document of any spec into a validated config.

use std::collections::HashSet;

use super::schema::{self, Resource};
use super::{Config, Spec, Stage, data_url, schemas, v2};
use crate::document::{Data, LineMap, Node, Reader, Report, quoted};

/// Reads the config at `node`, which is part of the document that `outer` reads.
///
/// The result is valid only if the report has gained nothing but warnings.
pub(crate) fn read(node: &Node<'_>, outer: Reader, report: &mut Report) -> (Config, LineMap) {
    let unreadable = || (Config::default(), LineMap::at(node.line));
    let Some(spec) = version(node, report) else {
        return unreadable();
    };
    let reader = Reader {
        version: spec.as_str(),
        ..outer
    };
    let conformed = match spec {
        Spec::V2_2 => v2::up(reader.read(node, &v2::SHAPE, report), report),
        _ => reader.read(node, &schemas::CONFIG, report),
    };
    let Some((mut schema, mut outline)) = conformed.typed::<schema::Config>(report) else {
        return unreadable();
    };
    schema.ignition.version = Spec::NEWEST.to_string();
    if spec == Spec::V2_2 {
        v2::fold_repeats(&mut schema, &mut outline, report);
    }
    read_as_meant(&mut schema);
    let config = Config {
        schema,
        written: spec,
    };
    report.past_blanks(|report| {
        config.validate(Stage::Written, report);
        config.refuse_later_values(report);
    });
    (config, outline)
}

fn version(config: &Node<'_>, report: &mut Report) -> Option<Spec> {
    const FIELD: &str = "ignition.version";
    if !matches!(config.data, Data::Map(_)) {
        let help = "write the config as keys and values, not as a list or a quoted text";
        report.error(
            "",
            format!("expected an Ignition config, found {}", config.kind()),
            help,
        );
        return None;
    }
    let Some(node) = config
        .get("ignition")
        .and_then(|ignition| ignition.get("version"))
    else {
        report.error(
            FIELD,
            "the config has no Ignition version",
            "add `ignition: {version: 3.2.0}`",
        );
        return None;
    };
    let text = node.text().unwrap_or_default();
    let help = match text.parse::<Spec>() {
        Ok(spec) if spec.as_str() == text => return Some(spec),
        Ok(spec) => format!("write it in full: {spec}"),
        // Spec 2 only ever gained fields.
        Err(_) if ["2.0.0", "2.1.0"].contains(&text) => return Some(Spec::V2_2),
        Err(unknown) => unknown.to_string(),
    };
    let found = node.text().map_or_else(|| node.kind().to_owned(), quoted);
    report
        .error(
            FIELD,
            format!("{found} is not an Ignition version that can be read"),
            help,
        )
        .line = Some(node.line);
    None
}

/// Repairs what Ignition refuses although there is no doubt of its meaning.
fn read_as_meant(config: &mut schema::Config) {
    for resource in resources_mut(config) {
        if let Some(source) = &mut resource.source {
            data_url::repair_base64(source);
        }
    }
    let users = config
        .passwd
        .iter_mut()
        .flat_map(|passwd| passwd.users.iter_mut().flatten());
    for keys in users.filter_map(|user| user.ssh_authorized_keys.as_mut()) {
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
    }
}

fn resources_mut(config: &mut schema::Config) -> Vec<&mut Resource> {
    let mut all = Vec::new();
    if let Some(references) = &mut config.ignition.config {
        all.extend(
            references
                .merge
                .iter_mut()
                .flatten()
                .chain(&mut references.replace),
        );
    }
    if let Some(tls) = config
        .ignition
        .security
        .as_mut()
        .and_then(|security| security.tls.as_mut())
    {
        all.extend(tls.certificate_authorities.iter_mut().flatten());
    }
    if let Some(storage) = &mut config.storage {
        for file in storage.files.iter_mut().flatten() {
            all.extend(
                file.contents
                    .iter_mut()
                    .chain(file.append.iter_mut().flatten()),
            );
        }
        all.extend(
            storage
                .luks
                .iter_mut()
                .flatten()
                .filter_map(|luks| luks.key_file.as_mut()),
        );
    }
    all
}
