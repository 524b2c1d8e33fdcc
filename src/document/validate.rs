//! Validates a document tree against a [`Schema`], and returns it as JSON that fits that schema.
//!
//! The result fits even if the document has errors, so that later checks can run in the same pass.
//! Keys are in their proper case, defaults are filled in, and an invalid field is left out. An
//! invalid list item or required field is replaced by a placeholder, so that indexes stay correct.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::scalar::{read_scalar, read_text_map};
use super::{Data, DocNode, Field, Level, LineMap, Refuse, Report, Schema, UnknownKey, mode};

/// The settings with which a document is validated.
#[derive(Clone, Copy)]
pub(crate) struct Validator {
    /// The schema of the whole document, in which a misplaced key's proper place is looked up.
    pub root: &'static Schema,
    /// The version of the format. Fields that were added later count as unknown keys.
    pub version: &'static str,
    pub refuse: Refuse,
}

/// A value that fits its schema, and the lines on which its fields were written.
pub(crate) struct Validated {
    pub value: Value,
    pub lines: LineMap,
}

impl Validated {
    /// Deserializes the value as the type that its schema describes. A failure is reported.
    pub fn deserialize<T: DeserializeOwned>(self, report: &mut Report) -> Option<(T, LineMap)> {
        // serde's error is dropped, because it may quote a secret.
        let Ok(typed) = serde_json::from_value(self.value) else {
            report.error(
                "",
                "this object cannot be read",
                "correct its other errors first",
            );
            return None;
        };
        Some((typed, self.lines))
    }
}

impl Validator {
    /// Returns a reader that refuses the unknown keys that look like mistakes.
    pub fn new(root: &'static Schema) -> Self {
        Self {
            root,
            version: "",
            refuse: Refuse::Mistakes,
        }
    }

    /// Returns a reader that refuses another set of unknown keys.
    pub fn refusing(self, refuse: Refuse) -> Self {
        Self { refuse, ..self }
    }

    /// Validates the node against `schema`, and adds every finding to `report`.
    pub fn validate(&self, node: &DocNode<'_>, schema: &Schema, report: &mut Report) -> Validated {
        let mut lines = LineMap::of(node);
        let value = self.read_value(node, schema, &mut lines, report);
        Validated {
            value: value.unwrap_or_else(|| placeholder(schema)),
            lines,
        }
    }

    /// Returns the node's value, or `None` if it is invalid or the schema says not to read it.
    fn read_value(
        &self,
        node: &DocNode<'_>,
        schema: &Schema,
        lines: &mut LineMap,
        report: &mut Report,
    ) -> Option<Value> {
        let first_new_finding = report.findings.len();
        let value = match (schema, &node.data) {
            (Schema::Ignored | Schema::Embedded(_), _) => None,
            (Schema::Object(fields), Data::Map(_)) => {
                Some(self.read_object(node, fields, lines, report))
            }
            (Schema::TextOrObject(fields), Data::Map(_)) => {
                report_keys_without_values(node, fields, report);
                Some(self.read_object(node, fields, lines, report))
            }
            (Schema::List(item_schema), Data::List(items)) => {
                Some(self.read_list(items, item_schema, lines, report))
            }
            (Schema::OneOrMore, Data::List(items)) => {
                Some(self.read_list(items, &Schema::Text, lines, report))
            }
            (Schema::OneOrMore, _) => {
                read_scalar(node, &Schema::Text, report).map(|item| Value::Array(vec![item]))
            }
            (Schema::TextMap, Data::Map(_)) => Some(read_text_map(node, report)),
            (Schema::Free, Data::Map(_)) => Some(node.to_value()),
            (Schema::Mode, _) => mode::read(node, report).map(Value::from),
            _ => read_scalar(node, schema, report),
        };
        for finding in &mut report.findings[first_new_finding..] {
            finding.line.get_or_insert(node.line);
        }
        value
    }

    fn read_list(
        &self,
        items: &[DocNode<'_>],
        item_schema: &Schema,
        lines: &mut LineMap,
        report: &mut Report,
    ) -> Value {
        let mut values = Vec::with_capacity(items.len());
        let mut item_lines = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let item = report.within(index, |report| self.validate(item, item_schema, report));
            item_lines.push(item.lines);
            values.push(item.value);
        }
        lines.set_items(item_lines);
        Value::Array(values)
    }

    fn read_object(
        &self,
        node: &DocNode<'_>,
        fields: &[Field],
        lines: &mut LineMap,
        report: &mut Report,
    ) -> Value {
        let mut object = Map::new();
        // The last node that was written for each field.
        let mut written: Vec<(&str, &DocNode<'_>)> = Vec::with_capacity(fields.len());
        let mut lines_by_field = Vec::with_capacity(node.members().len());
        for (key, member) in node.members() {
            let Some(field) = self.find_field(key, member, fields, report) else {
                continue;
            };
            if let Some(position) = written.iter().position(|(name, _)| *name == field.name) {
                let (_, earlier) = written.swap_remove(position);
                self.report_repeated_key(field, earlier, member, report);
                object.remove(field.name);
            }
            written.push((field.name, member));
            if member.is_null() {
                self.check_null_value(key, field, member.line, report);
                continue;
            }
            let field_reader = self.refusing(field.refuse.unwrap_or(self.refuse));
            let mut field_lines = LineMap::of(member);
            let value = report.within(field.name, |report| {
                field_reader.read_value(member, &field.schema, &mut field_lines, report)
            });
            if let Some(value) = value {
                object.insert(field.name.to_owned(), value);
            }
            lines_by_field.push((field.name, field_lines));
        }
        lines.set_fields(lines_by_field);
        for field in fields.iter().filter(|field| field.required) {
            let is_set = written
                .iter()
                .any(|(name, member)| *name == field.name && !member.is_null());
            if !is_set {
                let message = format!("`{}` is missing", field.name);
                report.error(field.name, message, "add it, or check its indentation");
            }
        }
        with_defaults(object, fields)
    }

    /// Returns the field that a key stands for, or `None` if the key's value is not to be read.
    fn find_field<'f>(
        &self,
        key: &str,
        value: &DocNode<'_>,
        fields: &'f [Field],
        report: &mut Report,
    ) -> Option<&'f Field> {
        let Some(field) = fields
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(key))
        else {
            self.report_unknown_key(key, value, fields, report);
            return None;
        };
        if !field.exists_in(self.version) {
            if !value.is_blank() {
                self.report_newer_field(key, field, value.line, report);
            }
            return None;
        }
        // Go reads keys in any case, so configs with another case are in use.
        if field.name != key {
            let message = format!("`{key}` is read as `{}`", field.name);
            let help = format!("write `{}`", field.name);
            report.warn(field.name, message, help).on_line(value.line);
        }
        Some(field)
    }

    /// Where every unknown key is refused, so is an optional choice with no value. A failed template
    /// leaves that behind, and the default is seldom what it was meant to say.
    fn check_null_value(&self, key: &str, field: &Field, line: u32, report: &mut Report) {
        if self.refuse == Refuse::All
            && !field.required
            && let Schema::Choice(choices) | Schema::ChoiceOrOff(choices) = field.schema
        {
            let help = format!("write one of {}, or remove the key", choices.join(", "));
            report
                .error(field.name, format!("`{key}` has no value"), help)
                .on_line(line);
        }
    }

    fn report_newer_field(&self, key: &str, field: &Field, line: u32, report: &mut Report) {
        let mut level = Level::Strict;
        let mut message = format!("spec {} has no `{key}`", self.version);
        if self.refuse == Refuse::Nothing {
            level = Level::Warning;
            message += ", so Ignition ignores it";
        }
        let help = format!("raise the config's version to {}", field.since);
        report.add(level, field.name, message, help).on_line(line);
    }

    fn report_unknown_key(
        &self,
        key: &str,
        value: &DocNode<'_>,
        fields: &[Field],
        report: &mut Report,
    ) {
        let known: Vec<&str> = fields.iter().map(|field| field.name).collect();
        let unknown = UnknownKey {
            key,
            value,
            known: &known,
            root: self.root,
            path_as_written: str::to_owned,
            may_show_any_word: true,
        };
        unknown.report(self.refuse, report);
    }

    fn report_repeated_key(
        &self,
        field: &Field,
        earlier: &DocNode<'_>,
        later: &DocNode<'_>,
        report: &mut Report,
    ) {
        let is_collection = matches!(earlier.data, Data::List(_) | Data::Map(_));
        let loses_a_value = !earlier.is_blank() && earlier.to_value() != later.to_value();
        // A required field such as a name or a path is repeated when two list items run together.
        let loss_matters = is_collection || field.required || self.refuse == Refuse::All;
        let level = if loses_a_value && loss_matters {
            Level::Error
        } else {
            Level::Warning
        };
        let message = format!(
            "`{}` is given twice, and replaces the one on line {}",
            field.name, earlier.line
        );
        let help = if field.required && !is_collection {
            "start each item of a list with `- `"
        } else {
            "join the two"
        };
        report
            .add(level, field.name, message, help)
            .on_line(later.line);
    }
}

/// Reports each of these fields whose key is there with no value, as a failed template leaves it.
fn report_keys_without_values(node: &DocNode<'_>, fields: &[Field], report: &mut Report) {
    for (key, member) in node.members() {
        let is_named = |field: &&Field| field.name.eq_ignore_ascii_case(key);
        if member.is_null()
            && let Some(field) = fields.iter().find(is_named)
        {
            let message = format!("`{key}` has no value");
            report
                .error(field.name, message, "give one, or remove the key")
                .on_line(member.line);
        }
    }
}

/// Fills in defaults, and placeholders for the required fields that were missing or invalid.
fn with_defaults(mut object: Map<String, Value>, fields: &[Field]) -> Value {
    for field in fields {
        let needs_value = field.required || field.default.is_some();
        if !needs_value || object.contains_key(field.name) {
            continue;
        }
        let default = field
            .default
            .and_then(|json| serde_json::from_str(json).ok());
        let value = match default {
            // An object's default is made of the defaults of its fields.
            Some(Value::Object(_)) | None => placeholder(&field.schema),
            Some(default) => default,
        };
        object.insert(field.name.to_owned(), value);
    }
    Value::Object(object)
}

/// Returns the emptiest value that fits the schema.
fn placeholder(schema: &Schema) -> Value {
    match schema {
        Schema::Object(fields) => with_defaults(Map::new(), fields),
        Schema::TextMap | Schema::Free | Schema::Embedded(_) | Schema::Ignored => {
            Value::Object(Map::new())
        }
        Schema::List(_) | Schema::OneOrMore => Value::Array(Vec::new()),
        Schema::Text | Schema::TextOrObject(_) => Value::from(""),
        Schema::Choice(choices) | Schema::ChoiceOrOff(choices) => {
            Value::from(choices.first().copied())
        }
        Schema::Boolean => Value::from(false),
        Schema::Integer | Schema::Mode | Schema::IntegerOrText => Value::from(0),
        Schema::Range(min, _) => Value::from(*min),
    }
}
