//! Butane, in its variants `fcos` and `openshift`, translated to Ignition. Each value keeps its line.
//!
//! The result means what Butane's own does, so that going over from its output is no change.

mod keys;
mod mounts;
mod sugar;
mod trees;

use std::path::{Path, PathBuf};

use crate::document::{Data, FieldPath, Node, Report, nearest, quoted};
use crate::ignition::{self, Spec};
use crate::manifests::embedded::Local;

/// Those of Butane. Only the first two are read.
const VARIANTS: [&str; 6] = ["fcos", "openshift", "flatcar", "r4e", "fiot", "rhcos"];
/// By the minor version of `fcos`.
const SPECS: [Spec; 8] = [
    Spec::V3_0,
    Spec::V3_1,
    Spec::V3_2,
    Spec::V3_2,
    Spec::V3_3,
    Spec::V3_4,
    Spec::V3_5,
    Spec::V3_6,
];
const OPENSHIFT_KEYS: [(&str, &str); 4] = [
    ("kernel_arguments", "kernelArguments"),
    ("extensions", "extensions"),
    ("fips", "fips"),
    ("kernel_type", "kernelType"),
];
const LACKING: [&str; 3] = ["boot_device", "grub", "quadlets"];

#[derive(Clone, Copy)]
struct Version {
    /// The minor version of the `fcos` that has the same sugar.
    level: usize,
    /// For that variant, its own.
    openshift: Option<usize>,
}

pub(crate) struct Translation<'a> {
    /// That of a MachineConfig.
    pub spec: Node<'a>,
    /// Every file and folder that the result depends on, whether it exists or not.
    pub embedded: Vec<PathBuf>,
}

struct Translator {
    version: Version,
    local: Local,
}

/// Other programs' files have a `variant` too.
pub(crate) fn is_one(node: &Node<'_>) -> bool {
    node.get("variant")
        .and_then(Node::text)
        .is_some_and(|variant| nearest(variant, VARIANTS).is_some())
}

pub(crate) fn is_for_openshift(node: &Node<'_>) -> bool {
    node.get("variant").and_then(Node::text) == Some("openshift")
}

/// Local files are looked for in `folder`. Findings have the fields of the MachineConfig.
pub(crate) fn translate<'a>(
    node: &Node<'a>,
    folder: &Path,
    report: &mut Report,
) -> Translation<'a> {
    let mut spec = Node::map(node.line, []);
    let Some(version) = Version::of(node, report) else {
        return Translation {
            spec,
            embedded: Vec::new(),
        };
    };
    let mut translator = Translator {
        version,
        local: Local::within(folder),
    };
    let mut written = node.clone();
    let own = if version.openshift.is_some() {
        &["variant", "version", "metadata"][..]
    } else {
        &["variant", "version"]
    };
    own.iter().for_each(|key| _ = written.take(key));
    if let Some(section) = version.openshift.and_then(|_| written.take("openshift")) {
        spec = report.within("spec", |report| keys::of_openshift(section, report));
    }

    report.here = FieldPath::of("spec.config");
    let mut config = translator.respell(written, &ignition::SHAPE, report);
    config
        .member("ignition")
        .set("version", Node::of_text(node.line, version.spec().as_str()));
    translator.plant_trees(&mut config, report);
    mounts::add_units(&mut config, version, report);
    if spec.get("fips").and_then(Node::boolean) == Some(true) && version.openshift <= Some(19) {
        sugar::choose_fips_ciphers(&mut config);
    }
    spec.set("config", config);
    Translation {
        spec,
        embedded: translator.local.touched,
    }
}

impl Version {
    fn of(node: &Node<'_>, report: &mut Report) -> Option<Self> {
        let text = |key| node.get(key).and_then(Node::text).unwrap_or_default();
        let mut refuse = |key, message: String, help: &str| {
            report.error(key, message, help).line = Some(node.get(key).unwrap_or(node).line);
            None
        };
        let (major, known) = match text("variant") {
            "fcos" => ("1.", "use one from 1.0.0 to 1.7.0"),
            "openshift" => ("4.", "use one from 4.8.0 to 4.22.0"),
            "" => {
                return refuse(
                    "variant",
                    "`variant` is missing".to_owned(),
                    "start with `variant: fcos`",
                );
            }
            other => {
                let help =
                    "write fcos or openshift; or run Butane, and keep its output beside this file";
                return refuse(
                    "variant",
                    format!("the Butane variant {} is not read", quoted(other)),
                    help,
                );
            }
        };
        let minor = text("version")
            .strip_prefix(major)
            .and_then(|rest| rest.strip_suffix(".0")?.parse().ok());
        let level = match (major, minor) {
            ("1.", Some(level @ 0..=7)) => {
                return Some(Self {
                    level,
                    openshift: None,
                });
            }
            ("4.", Some(8..=13)) => 3,
            ("4.", Some(14..=18)) => 5,
            ("4.", Some(19..=22)) => 6,
            _ if node.get("version").is_none() => {
                return refuse("version", "`version` is missing".to_owned(), known);
            }
            _ => {
                return refuse(
                    "version",
                    format!("{} is not a version that is read", quoted(text("version"))),
                    known,
                );
            }
        };
        Some(Self {
            level,
            openshift: minor,
        })
    }

    fn spec(self) -> Spec {
        SPECS[self.level]
    }

    /// What to do about a key that came at this level.
    fn raise_to(self, level: usize) -> String {
        match (self.openshift, level) {
            (None, _) => format!("raise `version` to 1.{level}.0"),
            (Some(_), ..=5) => "raise `version` to 4.14.0".to_owned(),
            (Some(_), 6) => "raise `version` to 4.19.0".to_owned(),
            (Some(_), _) => format!("only the variant fcos has it, from 1.{level}.0"),
        }
    }
}

/// The items of the list `section.key`, if there is one.
fn items<'n, 'a>(config: &'n mut Node<'a>, section: &str, key: &str) -> &'n mut [Node<'a>] {
    match config
        .get_mut(section)
        .and_then(|section| section.get_mut(key))
        .map(|list| &mut list.data)
    {
        Some(Data::List(items)) => items,
        _ => &mut [],
    }
}
