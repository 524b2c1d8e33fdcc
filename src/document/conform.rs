//! Holds a node against a shape.
//!
//! The result always fits the shape, so that later checks can run in the same pass: keys are in
//! their proper case, defaults are filled in, a faulty field is left out, and a faulty list item
//! or required field is replaced by a blank so that indexes stay true.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    Data, Field, Level, LineMap, Node, Refuse, Report, Schema, UnknownKey, mode, nearest, quoted,
};

#[derive(Clone, Copy)]
pub(crate) struct Reader {
    /// The shape of the whole document, in which a stray key's place is looked up.
    pub root: &'static Schema,
    /// Fields that came after this version of the format count as unknown keys.
    pub version: &'static str,
    pub refuse: Refuse,
}

pub(crate) struct Conformed {
    pub value: Value,
    pub outline: LineMap,
}

impl Conformed {
    /// The value as the serde type that the shape describes.
    pub fn typed<T: DeserializeOwned>(self, report: &mut Report) -> Option<(T, LineMap)> {
        let typed = serde_json::from_value(self.value).ok();
        if typed.is_none() {
            report.error(
                "",
                "this object cannot be read",
                "correct its other errors first",
            );
        }
        Some((typed?, self.outline))
    }
}

impl Reader {
    pub fn of(root: &'static Schema) -> Self {
        Self {
            root,
            version: "",
            refuse: Refuse::Mistakes,
        }
    }

    pub fn refusing(self, refuse: Refuse) -> Self {
        Self { refuse, ..self }
    }

    pub fn read(&self, node: &Node<'_>, shape: &Schema, report: &mut Report) -> Conformed {
        let mut outline = LineMap::at(node.line);
        let value = self
            .value(node, shape, &mut outline, report)
            .unwrap_or_else(|| blank(shape));
        Conformed { value, outline }
    }

    fn value(
        &self,
        node: &Node<'_>,
        shape: &Schema,
        outline: &mut LineMap,
        report: &mut Report,
    ) -> Option<Value> {
        let first = report.findings.len();
        let value = match (shape, &node.data) {
            (Schema::Ignored | Schema::Embedded(_), _) => None,
            (Schema::Object(fields), Data::Map(_)) => {
                Some(self.object(node, fields, outline, report))
            }
            (Schema::List(item), Data::List(items)) => {
                Some(self.list(items, item, outline, report))
            }
            (Schema::OneOrMore, Data::List(items)) => {
                Some(self.list(items, &Schema::Text, outline, report))
            }
            (Schema::OneOrMore, _) => {
                scalar(node, &Schema::Text, report).map(|one| Value::Array(vec![one]))
            }
            (Schema::TextMap, Data::Map(_)) => Some(text_map(node, report)),
            (Schema::Free, Data::Map(_)) => Some(node.to_value()),
            (Schema::Mode, _) => mode::read(node, report).map(Value::from),
            _ => scalar(node, shape, report),
        };
        for finding in &mut report.findings[first..] {
            finding.line.get_or_insert(node.line);
        }
        value
    }

    fn list(
        &self,
        items: &[Node<'_>],
        shape: &Schema,
        outline: &mut LineMap,
        report: &mut Report,
    ) -> Value {
        let read = items.iter().enumerate().map(|(index, item)| {
            let item = report.within(index, |report| self.read(item, shape, report));
            outline.items.push(item.outline);
            item.value
        });
        Value::Array(read.collect())
    }

    fn object(
        &self,
        node: &Node<'_>,
        fields: &[Field],
        outline: &mut LineMap,
        report: &mut Report,
    ) -> Value {
        let mut object = Map::new();
        let mut written: Vec<(&str, &Node<'_>)> = Vec::with_capacity(fields.len());
        for (key, member) in node.members() {
            let Some(field) = self.field(key, member, fields, report) else {
                continue;
            };
            if let Some(position) = written.iter().position(|(name, _)| *name == field.name) {
                self.repeated(field, written.swap_remove(position).1, member, report);
                object.remove(field.name);
            }
            written.push((field.name, member));
            if member.data == Data::Null {
                // A template that has failed leaves this, and the default is seldom what it was to say.
                if let (Refuse::All, Schema::Choice(words), false) =
                    (self.refuse, field.shape, field.required)
                {
                    let help = format!("write one of {}, or remove the key", words.join(", "));
                    report
                        .error(field.name, format!("`{key}` has no value"), help)
                        .line = Some(member.line);
                }
                continue;
            }
            let inner = self.refusing(field.refuse.unwrap_or(self.refuse));
            let mut child = LineMap::at(member.line);
            if let Some(value) = report.within(field.name, |report| {
                inner.value(member, &field.shape, &mut child, report)
            }) {
                object.insert(field.name.to_owned(), value);
            }
            outline.fields.push((field.name, child));
        }
        for field in fields.iter().filter(|field| field.required) {
            if !written
                .iter()
                .any(|(name, member)| *name == field.name && member.data != Data::Null)
            {
                report.error(
                    field.name,
                    format!("`{}` is missing", field.name),
                    "add it, or check its indentation",
                );
            }
        }
        complete(object, fields)
    }

    /// The field that a key stands for, if it is to be read.
    fn field<'f>(
        &self,
        key: &str,
        member: &Node<'_>,
        fields: &'f [Field],
        report: &mut Report,
    ) -> Option<&'f Field> {
        let field = fields
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(key));
        let finding = match field {
            Some(field) if !field.is_in(self.version) && member.is_blank() => return None,
            Some(field) if !field.is_in(self.version) => {
                let message = format!(
                    "spec {} has no `{key}`, so Ignition ignores it",
                    self.version
                );
                let level = if self.refuse == Refuse::Nothing {
                    Level::Warning
                } else {
                    Level::Strict
                };
                report.add(
                    level,
                    field.name,
                    message,
                    format!("raise the config's version to {}", field.since),
                )
            }
            Some(field) if field.name == key => return Some(field),
            // Go reads keys in any case, and so configs like this are in use.
            Some(Field { name, .. }) => report.warn(
                name,
                format!("`{key}` is read as `{name}`"),
                format!("write `{name}`"),
            ),
            None => {
                self.unknown(key, member, fields, report);
                return None;
            }
        };
        finding.line = Some(member.line);
        field.filter(|field| field.is_in(self.version))
    }

    fn unknown(&self, key: &str, value: &Node<'_>, fields: &[Field], report: &mut Report) {
        let known: Vec<&str> = fields.iter().map(|field| field.name).collect();
        let unknown = UnknownKey {
            key,
            value,
            known: &known,
            root: self.root,
            spell_path: str::to_owned,
            may_show_any_word: true,
        };
        unknown.report(self.refuse, report);
    }

    fn repeated(&self, field: &Field, earlier: &Node<'_>, later: &Node<'_>, report: &mut Report) {
        let is_collection = matches!(earlier.data, Data::List(_) | Data::Map(_));
        let loses_a_value = !earlier.is_blank() && earlier.to_value() != later.to_value();
        // A second name or path means that two entries have run together.
        let matters = is_collection || field.required || self.refuse == Refuse::All;
        let level = if loses_a_value && matters {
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
        report.add(level, field.name, message, help).line = Some(later.line);
    }
}

/// Fills in defaults, and blanks for required fields that were missing or faulty.
fn complete(mut object: Map<String, Value>, fields: &[Field]) -> Value {
    for field in fields
        .iter()
        .filter(|field| field.required || field.default.is_some())
    {
        if !object.contains_key(field.name) {
            let default = field
                .default
                .and_then(|json| serde_json::from_str(json).ok());
            let value = match default {
                Some(Value::Object(_)) | None => blank(&field.shape),
                Some(default) => default,
            };
            object.insert(field.name.to_owned(), value);
        }
    }
    Value::Object(object)
}

fn blank(shape: &Schema) -> Value {
    match shape {
        Schema::Object(fields) => complete(Map::new(), fields),
        Schema::TextMap | Schema::Free | Schema::Embedded(_) | Schema::Ignored => {
            Value::Object(Map::new())
        }
        Schema::List(_) | Schema::OneOrMore => Value::Array(Vec::new()),
        Schema::Text => Value::from(""),
        Schema::Choice(words) => Value::from(words.first().copied()),
        Schema::Boolean => Value::from(false),
        Schema::Integer | Schema::Mode | Schema::IntegerOrText => Value::from(0),
        Schema::Range(least, _) => Value::from(*least),
    }
}

fn scalar(node: &Node<'_>, shape: &Schema, report: &mut Report) -> Option<Value> {
    let (value, expected) = match shape {
        Schema::Text => (node.text().map(Value::from), "text"),
        Schema::Choice(words) => match node.text() {
            Some(word) => return choice(word, words, report),
            None => (None, "text"),
        },
        Schema::Boolean => (node.boolean().map(Value::from), "true or false"),
        Schema::Range(least, most)
            if node
                .integer()
                .is_some_and(|number| number < *least || number > *most) =>
        {
            report.error(
                "",
                "the number is out of range",
                format!("give one from {least} to {most}"),
            );
            return None;
        }
        Schema::Integer | Schema::Range(..) => (node.integer().map(Value::from), "a whole number"),
        Schema::IntegerOrText => (
            node.integer()
                .map(Value::from)
                .or_else(|| node.text().map(Value::from)),
            "a number or a percentage",
        ),
        Schema::List(_) => (None, "a list"),
        _ => (None, "a mapping"),
    };
    if value.is_none() {
        let help = match (shape, &node.data) {
            (_, Data::Null) => "fill in this item, or remove it",
            (Schema::List(_), _) => "start each item with `- `, or put the items in [ ]",
            (Schema::Object(_) | Schema::TextMap | Schema::Free, _) => {
                "write `key: value` lines here, with no `- ` before them"
            }
            (Schema::Text | Schema::Choice(_), _) => "put the value in quotes",
            (_, Data::Plain(text) | Data::Text(text)) if text.starts_with('$') => {
                "expand the template first"
            }
            (_, Data::Text(_)) => "write such a value, without quotes",
            _ => "correct the value",
        };
        report.error(
            "",
            format!("expected {expected}, found {}", node.kind()),
            help,
        );
    }
    value
}

fn choice(word: &str, words: &[&'static str], report: &mut Report) -> Option<Value> {
    if words.contains(&word) {
        return Some(Value::from(word));
    }
    let named: Vec<&str> = words
        .iter()
        .copied()
        .filter(|word| !word.is_empty())
        .collect();
    let help = match nearest(word, named.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of {}", named.join(", ")),
    };
    report.error(
        "",
        format!("{} is not a value of this field", quoted(word)),
        help,
    );
    None
}

fn text_map(node: &Node<'_>, report: &mut Report) -> Value {
    let mut map = Map::new();
    for (key, member) in node.members() {
        // `node-role.kubernetes.io/worker:` with nothing after it means the empty label.
        let value = match member.data {
            Data::Null => Some(Value::from("")),
            _ => report.within(key.to_string(), |report| {
                scalar(member, &Schema::Text, report)
            }),
        };
        let Some(value) = value else { continue };
        if map
            .insert(key.to_string(), value.clone())
            .is_some_and(|earlier| earlier != value)
        {
            let message = format!("{} is given twice, and only the last counts", quoted(key));
            report
                .warn("", message, "a key has one value; remove the other")
                .line = Some(member.line);
        }
    }
    Value::Object(map)
}
