//! A Butane or Ignition file as a config. It is named for its file, and its folder names its pool.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::api::meta::Parsed;
use crate::api::openshift::{self, ROLE};
use crate::api::{Dialect, lite};
use crate::butane;
use crate::document::{FieldPath, Node, Report};
use crate::ignition::Entry;
use crate::model::{Config, Diagnostic, Pool, SourceFormat, Strictness};
use crate::plan::fields;

#[derive(Debug)]
pub(crate) struct RawConfigFile {
    /// As a MachineConfig of OpenShift's dialect.
    pub config: Arc<Config>,
    /// Set if its role is only that of its folder.
    folder: Option<String>,
}

/// None for a document that is neither.
pub(crate) fn spelling_of(node: &Node<'_>, file: &Path) -> Option<SourceFormat> {
    let has_suffix = |suffix| {
        file.extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(suffix))
    };
    match () {
        () if butane::is_one(node) || has_suffix("bu") => Some(SourceFormat::Butane),
        () if node
            .get("ignition")
            .is_some_and(|it| it.get("version").is_some())
            || has_suffix("ign") =>
        {
            Some(SourceFormat::Ignition)
        }
        () => None,
    }
}

/// With the files that it embeds.
pub(crate) fn read(
    node: &Node<'_>,
    file: &Arc<Path>,
    spelling: SourceFormat,
) -> (Parsed<RawConfigFile>, Vec<PathBuf>) {
    let mut report = Report::default();
    let line = node.line;
    let (spec, embedded) = match spelling {
        SourceFormat::Butane => {
            let translation = butane::translate(node, file.parent().unwrap_or(file), &mut report);
            (translation.spec, translation.embedded)
        }
        _ => {
            if node.is_blank() {
                report.error("", "the config is empty", "finish it, or delete it");
            }
            (Node::map(line, [("config", node.clone())]), Vec::new())
        }
    };
    let written = node
        .get("metadata")
        .filter(|_| butane::is_for_openshift(node));
    let mut metadata = written.cloned().unwrap_or(Node::map(line, []));
    let (folder, name) = names(file);
    metadata.set_if_absent("name", Node::of_text(line, name));
    let folder = metadata
        .member("labels")
        .get(ROLE)
        .is_none()
        .then_some(folder);
    folder.iter().for_each(|role| {
        metadata
            .member("labels")
            .set(ROLE, Node::of_text(line, role.clone()))
    });

    let manifest = Node::map(line, [("metadata", metadata), ("spec", spec)]);
    let Parsed {
        mut object,
        mut diagnostics,
        is_identified,
    } = openshift::read_config(&manifest, Some(file), Strictness::Strict);
    for place in diagnostics
        .iter_mut()
        .flat_map(|diagnostic| &mut diagnostic.places)
    {
        place.field = spelling.of(&place.field);
    }
    // The file has no `spec.config` around its sections.
    for diagnostic in &mut diagnostics {
        diagnostic.help = diagnostic
            .help
            .replace("under `spec.config`", "at the top level")
            .replace("`spec.config.", "`");
    }
    object.origin.spelling = spelling;
    diagnostics.extend(
        report
            .findings
            .into_iter()
            .map(|it| object.origin.diagnose(it, None, Strictness::Strict)),
    );
    (
        Parsed {
            object: RawConfigFile {
                config: Arc::new(object),
                folder,
            },
            diagnostics,
            is_identified,
        },
        embedded,
    )
}

/// The folder's name and the config's. The dot between them keeps the order that the files' names have.
fn names(file: &Path) -> (String, String) {
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    // A link keeps its own name, and `..` has none.
    let folder = std::path::absolute(&folder)
        .ok()
        .filter(|it| it.file_name().is_some())
        .or(folder.canonicalize().ok());
    let fit = |name: Option<&std::ffi::OsStr>| {
        let name = name
            .unwrap_or_default()
            .to_string_lossy()
            .to_ascii_lowercase();
        let label = |label: &str| {
            label
                .replace(|c: char| !c.is_ascii_alphanumeric(), "-")
                .trim_matches('-')
                .to_owned()
        };
        name.split('.')
            .map(label)
            .filter(|label| !label.is_empty())
            .collect::<Vec<_>>()
            .join(".")
    };
    let folder = fit(folder.as_deref().and_then(Path::file_name));
    let name = format!("{}.{folder}", fit(file.file_stem()));
    (folder, name.trim_matches('.').to_owned())
}

impl RawConfigFile {
    /// As a config of the installation, with what its dialect cannot hold.
    pub fn among(&self, pools: &[Arc<Pool>], dialect: Dialect) -> (Arc<Config>, Vec<Diagnostic>) {
        let (mut config, faults) = match dialect {
            Dialect::OpenShift => (self.config.clone(), Vec::new()),
            Dialect::Lite => lite::from_ignition(&self.config),
        };
        let Some(folder) = &self.folder else {
            return (config, faults);
        };
        match pools.iter().find(|pool| pool.name() == folder) {
            Some(pool) if pool.selects(&config) => {}
            Some(pool) => {
                let lacking = pool.configs.lacking(&config.labels).unwrap_or_default();
                let labels = lacking.iter().filter_map(|label| label.split_once('='));
                Arc::make_mut(&mut config)
                    .labels
                    .extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
            }
            None => {
                _ = Arc::make_mut(&mut config)
                    .labels
                    .remove(dialect.pool_label())
            }
        }
        (config, faults)
    }

    pub fn is_the_same_as(&self, other: &Config) -> bool {
        other.origin.spelling != SourceFormat::Manifest
            && (&other.labels, &other.content) == (&self.config.labels, &self.config.content)
    }

    /// For a Butane file whose output is there too, and is read in its place. Sugar that is lacking only adds entries.
    pub fn staleness(&self, output: &Config, is_whole: bool) -> Option<Diagnostic> {
        let top = FieldPath::default();
        let [own, others] = [&*self.config, output].map(|it| it.content.canonical());
        let [own_fields, others_fields] = [&own, &others]
            .map(|it| fields::by_entry(it, |entry| !matches!(entry, Entry::Disk(_))));
        let differs_in_part = own_fields
            .iter()
            .any(|(entry, fields)| others_fields.get(entry) != Some(fields));
        (if is_whole {
            own != others
        } else {
            differs_in_part
        })
        .then(|| {
            let help = "run Butane again, or delete its output";
            Diagnostic::warning(
                "this file gives way to the config of the same name, which differs from it",
                help,
            )
            .at(self.config.origin.place(&top))
            .at(output.origin.place(&top))
        })
    }
}
