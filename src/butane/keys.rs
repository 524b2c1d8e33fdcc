//! Translates Butane's keys to Ignition's, by walking the document along Ignition's schema.
//!
//! A key is either an Ignition field in snake case, or sugar, or reported. Values are not checked
//! here. Ignition's reader does that afterwards.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::Translator;
use super::version::{SPECS, Variant};
use crate::document::{
    Data, DocNode, Field, Level, LineMap, Refuse, Report, Schema, UnknownKey, Validator, snake_case,
};

/// A key that Butane has and Ignition does not.
struct SugarKey {
    key: &'static str,
    /// The key is allowed in the Ignition objects that have all of these fields.
    beside: &'static [&'static str],
    /// The minor version of `fcos` that added the key.
    since: usize,
}

const SUGAR_KEYS: [SugarKey; 8] = [
    SugarKey {
        key: "boot_device",
        beside: &["storage"],
        since: 3,
    },
    SugarKey {
        key: "grub",
        beside: &["storage"],
        since: 5,
    },
    SugarKey {
        key: "inline",
        beside: &["source"],
        since: 0,
    },
    SugarKey {
        key: "local",
        beside: &["source"],
        since: 1,
    },
    SugarKey {
        key: "trees",
        beside: &["files"],
        since: 1,
    },
    SugarKey {
        key: "with_mount_unit",
        beside: &["wipeFilesystem"],
        since: 1,
    },
    SugarKey {
        key: "contents_local",
        beside: &["name", "contents"],
        since: 5,
    },
    SugarKey {
        key: "ssh_authorized_keys_local",
        beside: &["sshAuthorizedKeys"],
        since: 5,
    },
];

/// The sections that Butane has and Ignition does not, each with the variants that have it.
const SUGAR_SECTIONS: [(&str, &[Variant]); 2] = [
    ("boot_device", &[Variant::Fcos, Variant::OpenShift]),
    ("grub", &[Variant::Fcos]),
];

/// The keys of the `openshift` section, each with its field in a MachineConfig's `spec`.
const OPENSHIFT_KEYS: [(&str, &str); 4] = [
    ("kernel_arguments", "kernelArguments"),
    ("extensions", "extensions"),
    ("fips", "fips"),
    ("kernel_type", "kernelType"),
];

impl Translator<'_> {
    /// Returns the node with Ignition's keys. Sugar that concerns a single object is resolved, while
    /// `trees`, `with_mount_unit`, `boot_device` and `grub` stay for later steps.
    pub(super) fn translate_node<'a>(
        &mut self,
        node: DocNode<'a>,
        schema: &Schema,
        report: &mut Report,
    ) -> DocNode<'a> {
        let line = node.line;
        match (schema, node.data) {
            (Schema::List(item_schema), Data::List(items)) => {
                let mut translated = Vec::new();
                for (index, item) in items.into_iter().enumerate() {
                    let item = report.within(index, |report| {
                        self.translate_node(item, item_schema, report)
                    });
                    translated.push(item);
                }
                DocNode::new(line, Data::List(translated))
            }
            (Schema::Object(fields), Data::Map(members)) => {
                let mut translated = Vec::new();
                for (key, value) in members {
                    if let Some(member) = self.translate_member(key, value, fields, report) {
                        translated.push(member);
                    }
                }
                let mut object = DocNode::new(line, Data::Map(translated));
                self.resolve_sugar(&mut object, report);
                object
            }
            (_, data) => DocNode { data, ..node },
        }
    }

    /// Translates one key and its value. Reports the key and returns `None` if it cannot be used.
    fn translate_member<'a>(
        &mut self,
        key: Cow<'a, str>,
        value: DocNode<'a>,
        fields: &[Field],
        report: &mut Report,
    ) -> Option<(Cow<'a, str>, DocNode<'a>)> {
        if let Some(field) = settable_fields(fields).find(|field| snake_case(field.name) == key) {
            if field.exists_in(self.version.spec().as_str()) {
                let value = report.within(field.name, |report| {
                    self.translate_node(value, &field.schema, report)
                });
                return Some((field.name.into(), value));
            }
            let since = SPECS.iter().position(|spec| field.exists_in(spec.as_str()));
            let message = format!("`{key}` is ignored in this version");
            let help = self.version.upgrade_help(since.unwrap_or_default());
            report.warn(field.name, message, help).on_line(value.line);
        } else if let Some((name, variants)) =
            SUGAR_SECTIONS.into_iter().find(|(name, _)| *name == key)
            && !(variants.contains(&self.version.variant) && has_field(fields, "storage"))
        {
            // Butane only warns, and the disk or the menu is then left unprotected.
            let finding = if variants.contains(&self.version.variant) {
                report.error(
                    name,
                    format!("`{key}` does not belong here"),
                    "move it to the top level",
                )
            } else {
                let variant = self.version.variant.name();
                report.error(
                    name,
                    format!("the variant {variant} has no `{key}`"),
                    "remove it",
                )
            };
            finding.on_line(value.line);
        } else if let Some(sugar) = sugar_keys(fields).find(|sugar| sugar.key == key) {
            if sugar.since <= self.version.fcos_minor {
                return Some((key, value));
            }
            let message = format!("this version has no `{key}`");
            let help = self.version.upgrade_help(sugar.since);
            report.error(sugar.key, message, help).on_line(value.line);
        } else if key == "quadlets" {
            let message = "no stable version of Butane has `quadlets`";
            let help = "write them as files in /etc/containers/systemd";
            report.error("quadlets", message, help).on_line(value.line);
        } else if key == "version" && has_field(fields, "version") {
            let message = "Butane sets Ignition's version itself";
            report
                .warn("version", message, "remove the key")
                .on_line(value.line);
        } else {
            let field_keys: Vec<String> = settable_fields(fields)
                .map(|field| snake_case(field.name))
                .collect();
            let mut known: Vec<&str> = field_keys.iter().map(String::as_str).collect();
            for sugar in sugar_keys(fields) {
                known.push(sugar.key);
            }
            self.report_unknown_key(&key, &value, &known, report);
        }
        None
    }

    /// Reads a section that only Butane has. Returns `None` if a value in it has the wrong type.
    pub(super) fn read_section<T: DeserializeOwned>(
        &mut self,
        section: DocNode<'_>,
        schema: &'static Schema,
        report: &mut Report,
    ) -> Option<(T, LineMap)> {
        let section = self.translate_node(section, schema, report);
        let validator = Validator {
            version: self.version.spec().as_str(),
            ..Validator::new(schema)
        };
        let first_new_finding = report.findings.len();
        let validated = validator.validate(&section, schema, report);
        let new_findings = &report.findings[first_new_finding..];
        if new_findings
            .iter()
            .any(|finding| finding.level != Level::Warning)
        {
            return None;
        }
        validated.deserialize(report)
    }

    /// Returns the `openshift` section as the fields of a MachineConfig's `spec`.
    pub(super) fn translate_openshift_section<'a>(
        &self,
        section: DocNode<'a>,
        report: &mut Report,
    ) -> DocNode<'a> {
        let Data::Map(members) = section.data else {
            let help = "write `key: value` lines there";
            report
                .error("", "`openshift` is not a mapping", help)
                .on_line(section.line);
            return DocNode::map(section.line, []);
        };
        let known = OPENSHIFT_KEYS.map(|(butane_key, _)| butane_key);
        let mut fields = Vec::new();
        for (key, value) in members {
            match OPENSHIFT_KEYS
                .iter()
                .find(|(butane_key, _)| *butane_key == key)
            {
                Some((_, field)) => fields.push((*field, value)),
                None => self.report_unknown_key(&key, &value, &known, report),
            }
        }
        DocNode::map(section.line, fields)
    }

    /// Reports a key that is not among `known`. As in Butane, a key in camel case is unknown too.
    pub(super) fn report_unknown_key(
        &self,
        key: &str,
        value: &DocNode<'_>,
        known: &[&str],
        report: &mut Report,
    ) {
        // Beside a file's text, the key may be a badly indented line of that text, and so a secret.
        let is_beside_text = known.contains(&"inline") || known.contains(&"contents");
        let unknown = UnknownKey {
            key,
            value,
            known,
            root: self.target.schema,
            path_as_written: self.target.butane_path,
            may_show_any_word: !is_beside_text,
        };
        unknown.report(Refuse::Mistakes, report);
    }
}

/// Returns the fields that a Butane file may set, which are all but Ignition's `version`.
fn settable_fields(fields: &[Field]) -> impl Iterator<Item = &Field> {
    fields.iter().filter(|field| field.name != "version")
}

/// Returns the sugar that is allowed in an object with these fields.
fn sugar_keys(fields: &[Field]) -> impl Iterator<Item = &'static SugarKey> {
    SUGAR_KEYS
        .iter()
        .filter(|sugar| sugar.beside.iter().all(|name| has_field(fields, name)))
}

fn has_field(fields: &[Field], name: &str) -> bool {
    fields.iter().any(|field| field.name == name)
}
