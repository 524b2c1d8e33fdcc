//! Butane's keys are Ignition's in snake case, with some sugar among them.

use std::borrow::Cow;

use super::{LACKING, OPENSHIFT_KEYS, SPECS, Translator};
use crate::api::openshift::CONFIG;
use crate::document::{Data, Field, Node, Refuse, Report, Schema, UnknownKey, snake_case};
use crate::model::SourceFormat;

/// The field by which its object is known, the key, and the level that added it.
const SUGAR: [(&str, &str, usize); 6] = [
    ("source", "inline", 0),
    ("source", "local", 1),
    ("files", "trees", 1),
    ("wipeFilesystem", "with_mount_unit", 1),
    ("name", "contents_local", 5),
    ("sshAuthorizedKeys", "ssh_authorized_keys_local", 5),
];

fn sugar_of(fields: &[Field]) -> impl Iterator<Item = (&'static str, usize)> {
    let has = |name| fields.iter().any(|field| field.name == name);
    let here = SUGAR.into_iter().filter(move |(marker, key, _)| {
        has(*marker) && (*key != "contents_local" || has("contents"))
    });
    here.map(|(_, key, level)| (key, level))
}

impl Translator {
    /// With Ignition's keys. The sugar that needs no other object is resolved. Values are left to Ignition's reader.
    pub(super) fn respell<'a>(
        &mut self,
        node: Node<'a>,
        shape: &Schema,
        report: &mut Report,
    ) -> Node<'a> {
        let data = match (shape, node.data) {
            (Schema::List(shape), Data::List(items)) => {
                let each = |(index, item)| {
                    report.within(index, |report| self.respell(item, shape, report))
                };
                Data::List(items.into_iter().enumerate().map(each).collect())
            }
            (Schema::Object(fields), Data::Map(members)) => {
                let known = members
                    .into_iter()
                    .filter_map(|(key, value)| self.member(key, value, fields, report));
                let mut object = Node {
                    line: node.line,
                    data: Data::Map(known.collect()),
                };
                self.resolve_sugar(&mut object, report);
                object.data
            }
            (_, other) => other,
        };
        Node {
            line: node.line,
            data,
        }
    }

    fn member<'a>(
        &mut self,
        key: Cow<'a, str>,
        value: Node<'a>,
        fields: &[Field],
        report: &mut Report,
    ) -> Option<(Cow<'a, str>, Node<'a>)> {
        let version = self.version;
        let line = value.line;
        let own = || fields.iter().filter(|field| field.name != "version");
        let sugar = sugar_of(fields).find(|(name, _)| *name == key);
        let finding = match (own().find(|field| snake_case(field.name) == key), sugar) {
            (Some(field), _) if field.is_in(version.spec().as_str()) => {
                let value = report.within(field.name, |report| {
                    self.respell(value, &field.shape, report)
                });
                return Some((field.name.into(), value));
            }
            (Some(field), _) => {
                let level = SPECS
                    .iter()
                    .position(|spec| field.is_in(spec.as_str()))
                    .unwrap_or_default();
                report.warn(
                    field.name,
                    format!("`{key}` is ignored in this version"),
                    version.raise_to(level),
                )
            }
            (_, Some((_, level))) if level <= version.level => return Some((key, value)),
            (_, Some((name, level))) => report.error(
                name,
                format!("this version has no `{key}`"),
                version.raise_to(level),
            ),
            _ if let Some(name) = LACKING.into_iter().find(|name| *name == key) => report.error(
                name,
                format!("Butane's `{key}` is not supported"),
                "run Butane, and keep its output beside this file",
            ),
            _ if key == "version" && fields.iter().any(|field| field.name == "version") => report
                .warn(
                    "version",
                    "Butane sets Ignition's version itself",
                    "remove the key",
                ),
            _ => {
                let names = own().map(|field| snake_case(field.name));
                unknown(
                    &key,
                    &value,
                    names
                        .chain(sugar_of(fields).map(|(name, _)| name.to_owned()))
                        .collect(),
                    report,
                );
                return None;
            }
        };
        finding.line = Some(line);
        None
    }
}

/// The section `openshift`, as fields of a MachineConfig's spec.
pub(super) fn of_openshift<'a>(section: Node<'a>, report: &mut Report) -> Node<'a> {
    let Data::Map(members) = section.data else {
        report
            .error(
                "",
                "`openshift` is not a mapping",
                "write `key: value` lines there",
            )
            .line = Some(section.line);
        return Node::map(section.line, []);
    };
    let known = members.into_iter().filter_map(|(key, value)| {
        let name = OPENSHIFT_KEYS
            .iter()
            .find(|(name, _)| *name == key)
            .map(|(_, name)| *name);
        if name.is_none() {
            unknown(
                &key,
                &value,
                OPENSHIFT_KEYS.map(|(name, _)| name.to_owned()).into(),
                report,
            );
        }
        Some((name?, value))
    });
    Node::map(section.line, known)
}

/// As in Butane, a key in camel case is unknown too.
pub(super) fn unknown(key: &str, value: &Node<'_>, known: Vec<String>, report: &mut Report) {
    let known: Vec<&str> = known.iter().map(String::as_str).collect();
    let is_beside_a_text = known.contains(&"inline") || known.contains(&"contents");
    let unknown = UnknownKey {
        key,
        value,
        known: &known,
        root: &CONFIG.shape,
        spell_path: |path| SourceFormat::Butane.of(path),
        may_show_any_word: !is_beside_a_text,
    };
    unknown.report(Refuse::Mistakes, report);
}
