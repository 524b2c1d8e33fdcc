//! For tests: checks that the serde struct of a kind's spec reads every field of its schema.
//!
//! The two are written separately. A field that only the struct has is soon noticed, since the
//! reader refuses it as an unknown key. A field that only the schema has would be silently ignored.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Kind;
use crate::document::Schema;

/// Returns the JSON pointers of the fields in the kind's `spec` that `T` does not read.
///
/// A field counts as read if a value of the wrong type there stops `T` from being decoded. Panics
/// if `T` does not accept the types and the choices that the schema allows.
pub(super) fn unread_fields<T: DeserializeOwned>(kind: &Kind) -> Vec<String> {
    let Schema::Object(fields) = kind.schema else {
        panic!("a manifest is an object");
    };
    let spec = fields.iter().find(|field| field.name == "spec").unwrap();
    let sample = sample(&spec.schema);
    let accepts = |pointer: &str, value: Value| {
        let mut changed = sample.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        T::deserialize(changed).is_ok()
    };
    assert!(accepts("", sample.clone()), "{sample}");
    find_unread(&spec.schema, "", &accepts)
}

fn find_unread(
    schema: &Schema,
    pointer: &str,
    accepts: &dyn Fn(&str, Value) -> bool,
) -> Vec<String> {
    // No field takes a fraction.
    if accepts(pointer, json!(0.5)) {
        return match schema {
            Schema::Ignored | Schema::Embedded(_) => Vec::new(),
            _ => vec![pointer.to_owned()],
        };
    }
    match schema {
        Schema::Object(fields) | Schema::TextOrObject(fields) => fields
            .iter()
            .flat_map(|field| {
                find_unread(&field.schema, &format!("{pointer}/{}", field.name), accepts)
            })
            .collect(),
        Schema::List(item) => find_unread(item, &format!("{pointer}/0"), accepts),
        Schema::Choice(choices) | Schema::ChoiceOrOff(choices) => {
            for choice in *choices {
                assert!(accepts(pointer, json!(choice)), "{pointer}: {choice}");
            }
            Vec::new()
        }
        _ => Vec::new(),
    }
}

/// Returns a value that has every field of the schema, as the reader would hand it to serde.
fn sample(schema: &Schema) -> Value {
    match schema {
        Schema::Text => json!("text"),
        Schema::Choice(choices) | Schema::ChoiceOrOff(choices) => json!(choices[0]),
        Schema::Boolean => json!(true),
        Schema::Integer | Schema::Mode | Schema::IntegerOrText => json!(1),
        Schema::Range(_, max) => json!(max),
        Schema::List(item) => json!([sample(item)]),
        Schema::OneOrMore => json!(["text"]),
        Schema::TextMap | Schema::Free | Schema::Embedded(_) | Schema::Ignored => json!({}),
        Schema::Object(fields) | Schema::TextOrObject(fields) => fields
            .iter()
            .map(|field| (field.name, sample(&field.schema)))
            .collect(),
    }
}
