//! Generates the Helm chart's objects from what `install` prints for every combination of its flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use super::settings::{Combination, Setting, all_combinations};
use super::template::{Template, Variants};
use super::{assert_up_to_date, is_updating, path_of, read};
use crate::support::{pilotlight, stdout_of};

const FOLDER: &str = "chart/templates/generated";
const HEADER: &str = "{{- /* deploy/update generates this file from `pilotlight install`. */}}\n";

/// What `install` is given for the values that are text. The templates have the values in their place.
const NAMESPACE: &str = "placeholder-namespace";
const IMAGE: &str = "placeholder-image";
const URL: &str = "https://placeholder-url";

/// The properties of the schema that are no flag of `install`.
const HELM_ONLY: [&str; 2] = ["global", "manageNamespace"];
/// The flags that are no value. `--namespace` is Helm's own.
const FLAGS_ONLY: [&str; 4] = ["clusterctl", "drop-in", "help", "namespace"];

/// Returns a setting for each value that is a flag.
fn settings() -> Vec<Setting> {
    let schema: Value = serde_json::from_str(&read("chart/values.schema.json")).unwrap();
    let properties = schema["properties"].as_object().unwrap();
    properties
        .iter()
        .filter(|(name, _)| !HELM_ONLY.contains(&name.as_str()))
        .map(|(name, property)| Setting::from_schema(name, property))
        .collect()
}

/// Returns what `install` prints, or None for flags that the chart's `checks.yaml` refuses too.
fn install(settings: &[Setting], combination: &Combination) -> Option<String> {
    let mut command = pilotlight();
    command.args(["install", "--namespace", NAMESPACE, "--image", IMAGE]);
    for (setting, index) in settings.iter().zip(combination) {
        let flag = format!("--{}", setting.name);
        if let Some(word) = setting.words.get(*index) {
            command.args([&flag, word]);
        } else if *index == 1 {
            command.arg(flag);
            command.args((setting.name == "url").then_some(URL));
        }
    }
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    if error.contains("--netboot with --expose nodeport needs --url") {
        return None;
    }
    assert!(output.status.success(), "{command:?}: {error}");
    Some(String::from_utf8(output.stdout).unwrap())
}

/// What tells an object from all others. The namespace is empty for an object that has none.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    kind: String,
    name: String,
    namespace: String,
}

impl Identity {
    fn of(object: &str) -> Self {
        let field = |prefix: &str| {
            let value = object.lines().find_map(|line| line.strip_prefix(prefix));
            value.unwrap_or_default().to_owned()
        };
        Self {
            kind: field("kind: "),
            name: field("  name: "),
            namespace: field("  namespace: "),
        }
    }

    fn is_own_namespace(&self) -> bool {
        self.kind == "Namespace" && self.name == NAMESPACE
    }

    /// Whether deleting the object would delete users' manifests or keys.
    fn holds_users_data(&self) -> bool {
        self.kind == "CustomResourceDefinition" || self.is_own_namespace()
    }
}

/// Tells Helm never to delete the object.
fn with_keep_annotation(object: &str) -> String {
    const METADATA: &str = "\nmetadata:\n";
    const ANNOTATIONS: &str = "  annotations:\n";
    let (before, after) = object.split_once(METADATA).unwrap();
    let after = after.strip_prefix(ANNOTATIONS).unwrap_or(after);
    format!("{before}{METADATA}{ANNOTATIONS}    helm.sh/resource-policy: keep\n{after}")
}

fn with_values(object: &str) -> String {
    let whole = |placeholder: &str| format!(": {placeholder}\n");
    let text = object
        .replace("{{", r#"{{ "{{" }}"#)
        .replace(
            &whole(IMAGE),
            &whole(r#"{{ include "pilotlight.image" . }}"#),
        )
        .replace(&whole(URL), &whole(r#"{{ include "pilotlight.url" . }}"#))
        .replace(
            &whole(NAMESPACE),
            &whole("{{ .Release.Namespace | quote }}"),
        )
        // This is in the name of a ServiceAccount. `checks.yaml` allows no character that needs quotes.
        .replace(&format!(":{NAMESPACE}:"), ":{{ .Release.Namespace }}:");
    assert!(
        !text.contains("placeholder-"),
        "a value is used in a way that the chart does not know:\n{text}"
    );
    text
}

/// Returns the text of each template, by its file name. There is one for each kind.
fn generate() -> BTreeMap<String, String> {
    let mut settings = settings();
    // The image is always given, and decides nothing else.
    settings.retain(|setting| setting.name != "image");
    let mut valid = BTreeSet::new();
    let mut objects: BTreeMap<Identity, Variants> = BTreeMap::new();
    for combination in all_combinations(&settings) {
        let Some(printed) = install(&settings, &combination) else {
            continue;
        };
        for object in printed.split("\n---\n") {
            let variants = objects.entry(Identity::of(object)).or_default();
            let combinations = variants.entry(object.trim_end().to_owned()).or_default();
            combinations.insert(combination.clone());
        }
        valid.insert(combination);
    }

    let mut files = BTreeMap::new();
    for (identity, printed) in objects {
        let mut variants = Variants::new();
        for (object, combinations) in printed {
            let mut text = format!("---\n{object}\n");
            if identity.holds_users_data() {
                text = with_keep_annotation(&text);
            }
            variants.insert(with_values(&text), combinations);
        }
        let mut text = Template::merge(&variants).write(&settings, &valid);
        if identity.is_own_namespace() {
            text = format!("{{{{- if .Values.manageNamespace }}}}\n{text}{{{{- end }}}}\n");
        }
        let name = format!("{}.yaml", identity.kind.to_lowercase());
        *files.entry(name).or_insert_with(|| HEADER.to_owned()) += &text;
    }
    files
}

#[test]
fn the_charts_objects_are_what_install_prints() {
    let files = generate();
    for (name, text) in &files {
        assert_up_to_date(&format!("{FOLDER}/{name}"), text);
    }
    for entry in fs::read_dir(path_of(FOLDER)).unwrap().map(Result::unwrap) {
        if !files.contains_key(entry.file_name().to_str().unwrap()) {
            assert!(is_updating(), "{entry:?} is left over; run deploy/update");
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

#[test]
fn the_chart_has_the_programs_version() {
    let version = env!("CARGO_PKG_VERSION");
    let description = env!("CARGO_PKG_DESCRIPTION");
    let chart = format!(
        "# deploy/update generates this file from Cargo.toml.\n\
         apiVersion: v2\n\
         name: pilotlight\n\
         description: {description:?}\n\
         version: {version}\n\
         appVersion: {version:?}\n\
         kubeVersion: \">=1.30.0-0\"\n"
    );
    assert_up_to_date("chart/Chart.yaml", &chart);
}

/// Returns the names of the long flags in a command's help.
fn flags_in_help(command: &[&str]) -> BTreeSet<String> {
    let help = stdout_of(pilotlight().args(command).arg("--help"));
    let mut flags = BTreeSet::new();
    for line in help.lines() {
        let is_heading = line.starts_with("  -") || line.starts_with("      --");
        if is_heading && let Some((_, rest)) = line.split_once("--") {
            flags.insert(rest.split([' ', '.']).next().unwrap().to_owned());
        }
    }
    flags
}

#[test]
fn every_flag_of_install_is_a_value_with_the_same_choices() {
    let settings = settings();
    let mut own_flags = &flags_in_help(&["install"]) - &flags_in_help(&[]);
    own_flags.retain(|flag| !FLAGS_ONLY.contains(&flag.as_str()));
    let values = BTreeSet::from_iter(settings.iter().map(|setting| setting.name.clone()));
    assert_eq!(own_flags, values, "see deploy/chart/values.schema.json");

    for setting in settings.iter().filter(|setting| !setting.words.is_empty()) {
        let flag = format!("--{}=unknown", setting.name);
        let output = pilotlight().args(["install", &flag]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        let choices = format!("[possible values: {}]", setting.words.join(", "));
        assert!(error.contains(&choices), "{choices} against {error}");
    }
}
