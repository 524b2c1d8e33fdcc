//! Describes the fields and types that a document may have.
//!
//! The same description is used to validate documents and to write the schemas of our CRDs.

use super::Refuse;

/// The type of a value.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Schema {
    Text,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A choice that has the word `Off`. kubectl reads that as `false`, which therefore means the same.
    ChoiceOrOff(&'static [&'static str]),
    Boolean,
    Integer,
    /// An integer from the first number to the second, inclusive.
    Range(i64, i64),
    /// Permission bits, which people write in three ways and often get wrong.
    Mode,
    /// A count or a percentage.
    IntegerOrText,
    List(&'static Schema),
    /// A list of texts. A single text stands for a list of one.
    OneOrMore,
    /// Any keys, each with text: labels and annotations.
    TextMap,
    /// A mapping with these fields.
    Object(&'static [Field]),
    /// A text, or a mapping with these fields, in which a key with no value is an error.
    TextOrObject(&'static [Field]),
    /// A mapping that is kept as it is.
    Free,
    /// A document of another format, which is read separately. Its schema is here only to tell
    /// where a misplaced key belongs.
    Embedded(&'static Schema),
    /// Any value. It is not read.
    Ignored,
}

/// One field of an object.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Field {
    pub name: &'static str,
    pub schema: Schema,
    pub required: bool,
    /// The version of the format that added the field; empty if it was always there.
    pub since: &'static str,
    /// The default value, as JSON.
    pub default: Option<&'static str>,
    /// The field's description in a CRD.
    pub about: &'static str,
    /// Further keywords for a CRD's schema, as JSON. Validation here does not enforce them.
    pub keywords: Option<&'static str>,
    /// Which unknown keys are errors inside this field, if that differs from the object around it.
    pub refuse: Option<Refuse>,
    /// Lists the keys of a free mapping, so that one that is indented too little is recognised.
    pub inner_keys: Option<fn() -> Vec<&'static str>>,
}

impl Field {
    /// Returns an optional field with no default.
    pub const fn new(name: &'static str, shape: Schema) -> Self {
        Self {
            name,
            schema: shape,
            required: false,
            since: "",
            default: None,
            about: "",
            keywords: None,
            refuse: None,
            inner_keys: None,
        }
    }

    /// Whether this version of the format has the field. Versions are compared as text.
    pub fn exists_in(&self, version: &str) -> bool {
        // Most fields have no `since`, and glibc's `memcmp` is very slow on an empty string.
        self.since.is_empty() || self.since <= version
    }

    pub const fn text(name: &'static str) -> Self {
        Self::new(name, Schema::Text)
    }

    /// Returns a field that is a list of texts.
    pub const fn texts(name: &'static str) -> Self {
        Self::new(name, Schema::List(&Schema::Text))
    }

    pub const fn boolean(name: &'static str) -> Self {
        Self::new(name, Schema::Boolean)
    }

    pub const fn integer(name: &'static str) -> Self {
        Self::new(name, Schema::Integer)
    }

    pub const fn list(name: &'static str, item: &'static Schema) -> Self {
        Self::new(name, Schema::List(item))
    }

    pub const fn object(name: &'static str, fields: &'static [Field]) -> Self {
        Self::new(name, Schema::Object(fields))
    }

    pub const fn required(self) -> Self {
        Self {
            required: true,
            ..self
        }
    }

    pub const fn since(self, since: &'static str) -> Self {
        Self { since, ..self }
    }

    pub const fn default(self, json: &'static str) -> Self {
        Self {
            default: Some(json),
            ..self
        }
    }

    pub const fn keywords(self, json: &'static str) -> Self {
        Self {
            keywords: Some(json),
            ..self
        }
    }

    pub const fn refusing(self, refuse: Refuse) -> Self {
        Self {
            refuse: Some(refuse),
            ..self
        }
    }

    pub const fn inner_keys(self, keys: fn() -> Vec<&'static str>) -> Self {
        Self {
            inner_keys: Some(keys),
            ..self
        }
    }

    pub const fn about(self, about: &'static str) -> Self {
        Self { about, ..self }
    }
}
