//! Reads a single value as the type that its schema asks for, and reports a value of another type.

use serde_json::{Map, Value};

use super::disclose::found;
use super::{Data, DocNode, Report, Schema, nearest, quoted, shown};

/// Returns the node's value. Reports an error and returns `None` if it does not fit the schema,
/// which is always so when the schema asks for a list or a mapping.
pub(super) fn read_scalar(
    node: &DocNode<'_>,
    schema: &Schema,
    report: &mut Report,
) -> Option<Value> {
    let value = match schema {
        Schema::ChoiceOrOff(_) if node.boolean() == Some(false) => Some(Value::from("Off")),
        Schema::Choice(choices) | Schema::ChoiceOrOff(choices) if let Some(word) = node.text() => {
            return read_choice(word, choices, report);
        }
        Schema::Range(min, max) if let Some(number) = node.integer() => {
            if number < *min || number > *max {
                let help = format!("give one from {min} to {max}");
                report.error("", format!("{number} is out of range"), help);
                return None;
            }
            Some(Value::from(number))
        }
        Schema::Text | Schema::TextOrObject(_) => node.text().map(Value::from),
        Schema::Boolean => node.boolean().map(Value::from),
        Schema::Integer => node.integer().map(Value::from),
        Schema::IntegerOrText => match node.integer() {
            Some(number) => Some(Value::from(number)),
            None => node.text().map(Value::from),
        },
        _ => None,
    };
    if value.is_none() {
        let message = format!(
            "expected {}, found {}",
            expected_type(schema),
            found(node, schema, &report.here)
        );
        report.error("", message, wrong_type_help(node, schema));
    }
    value
}

/// Reads labels or annotations. A value that is not text is reported and left out.
pub(super) fn read_text_map(node: &DocNode<'_>, report: &mut Report) -> Value {
    let mut map = Map::new();
    for (key, member) in node.members() {
        // `node-role.kubernetes.io/worker:` with nothing after it means the empty label.
        let value = if member.is_null() {
            Some(Value::from(""))
        } else {
            report.within(key.to_string(), |report| {
                read_scalar(member, &Schema::Text, report)
            })
        };
        let Some(value) = value else {
            continue;
        };
        let earlier = map.insert(key.to_string(), value.clone());
        if earlier.is_some_and(|earlier| earlier != value) {
            let message = format!(
                "{} is given twice, and only the last value is used",
                quoted(key)
            );
            let help = "a key has one value; remove the other";
            report.warn("", message, help).on_line(member.line);
        }
    }
    Value::Object(map)
}

fn read_choice(word: &str, choices: &[&'static str], report: &mut Report) -> Option<Value> {
    if choices.contains(&word) {
        return Some(Value::from(word));
    }
    let suggestions: Vec<&str> = choices
        .iter()
        .copied()
        .filter(|choice| !choice.is_empty())
        .collect();
    let help = match nearest(word, suggestions.iter().copied()) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => format!("use one of {}", suggestions.join(", ")),
    };
    let message = format!("{} is not a value of this field", shown(word));
    report.error("", message, help);
    None
}

fn expected_type(schema: &Schema) -> &'static str {
    match schema {
        Schema::Text | Schema::Choice(_) | Schema::ChoiceOrOff(_) => "text",
        Schema::Boolean => "true or false",
        Schema::Integer | Schema::Range(..) => "a whole number",
        Schema::IntegerOrText => "a number or a percentage",
        Schema::TextOrObject(_) => "text or a mapping",
        Schema::List(_) => "a list",
        _ => "a mapping",
    }
}

fn wrong_type_help(node: &DocNode<'_>, schema: &Schema) -> &'static str {
    match (schema, &node.data) {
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
    }
}
