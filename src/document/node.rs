//! The tree of a parsed YAML or JSON document, before it is validated against a schema.
//!
//! Methods that read a key ignore its case, as Go does. `get_mut`, `take` and `set` match the exact
//! key. A change to a node that is not a mapping does nothing, and validation reports that node.

use std::borrow::Cow;

use serde_json::Value;

/// A value and its line. For the value of a key, that is the key's line.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DocNode<'a> {
    pub line: u32,
    pub data: Data<'a>,
    /// The value is a `|` block, so the lines of its text are the lines of the file that follow.
    pub is_block: bool,
}

/// The value of a node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Data<'a> {
    Null,
    Boolean(bool),
    Number(serde_json::Number),
    /// A JSON string, or a YAML scalar that can only be text because it is quoted or a block.
    Text(Cow<'a, str>),
    /// An unquoted YAML scalar. The schema decides whether `no` or `0644` is text.
    Plain(Cow<'a, str>),
    /// A YAML scalar with the tag `!!binary`, whose bytes are not UTF-8.
    Binary(Vec<u8>),
    List(Vec<DocNode<'a>>),
    /// The members in the order written, including repeated keys.
    Map(Vec<(Cow<'a, str>, DocNode<'a>)>),
}

impl<'a> DocNode<'a> {
    pub fn new(line: u32, data: Data<'a>) -> Self {
        Self {
            line,
            data,
            is_block: false,
        }
    }

    /// Returns a node of text, as if it had been written in quotes.
    pub fn from_text(line: u32, text: impl Into<String>) -> Self {
        Self::new(line, Data::Text(Cow::Owned(text.into())))
    }

    /// Returns a mapping with these members.
    pub fn map(line: u32, members: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        let members = members.into_iter().map(|(key, value)| (key.into(), value));
        Self::new(line, Data::Map(members.collect()))
    }

    /// Returns the value of a key, unless it is null. If the key is repeated, the last one counts.
    pub fn get(&self, key: &str) -> Option<&DocNode<'a>> {
        let (_, node) = &self.members()[self.position_of(key)?];
        (!node.is_null()).then_some(node)
    }

    /// Whether the key has a value other than null.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Returns the value of a key, if it is text.
    pub fn text_at(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// Returns the items of the list at a key, or none if there is no such list.
    pub fn items_at(&self, key: &str) -> &[DocNode<'a>] {
        self.get(key).map(Self::items).unwrap_or_default()
    }

    /// Returns the line of a key, or this node's line if the key has no value.
    pub fn line_of(&self, key: &str) -> u32 {
        self.get(key).unwrap_or(self).line
    }

    /// Returns a mapping's keys and values, or none if this is not a mapping.
    pub fn members(&self) -> &[(Cow<'a, str>, DocNode<'a>)] {
        match &self.data {
            Data::Map(members) => members,
            _ => &[],
        }
    }

    /// Returns a list's items, or none if this is not a list.
    pub fn items(&self) -> &[DocNode<'a>] {
        match &self.data {
            Data::List(items) => items,
            _ => &[],
        }
    }

    /// Returns the text of a string, or of any unquoted YAML scalar.
    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) | Data::Plain(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.data, Data::List(_))
    }

    /// Returns the value of exactly this key, unless it is null.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Data::Map(members) = &mut self.data else {
            return None;
        };
        let (_, node) = members.iter_mut().rfind(|(name, _)| name == key)?;
        (!node.is_null()).then_some(node)
    }

    /// Removes every member with exactly this key. Returns the last one's value, unless it is null.
    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Data::Map(members) = &mut self.data else {
            return None;
        };
        let (_, node) = members.extract_if(.., |(name, _)| name == key).last()?;
        (!node.is_null()).then_some(node)
    }

    /// Sets a key, in place of any value that it had.
    pub fn set(&mut self, key: &'static str, value: Self) {
        self.take(key);
        if let Data::Map(members) = &mut self.data {
            members.push((key.into(), value));
        }
    }

    /// Sets a key that is missing or null.
    pub fn set_if_absent(&mut self, key: &'static str, value: Self) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    /// Returns the value of a key, after adding an empty mapping if the key is missing.
    /// If this node is not a mapping, returns the node itself.
    pub fn get_or_insert_map(&mut self, key: &'static str) -> &mut Self {
        self.set_if_absent(key, Self::map(self.line, []));
        let Some(position) = self.position_of(key) else {
            return self;
        };
        match self {
            Self {
                data: Data::Map(members),
                ..
            } => &mut members[position].1,
            not_a_mapping => not_a_mapping,
        }
    }

    /// Appends to the list at a key, after adding an empty list if the key is missing.
    pub fn push(&mut self, key: &'static str, item: Self) {
        self.set_if_absent(key, Self::new(item.line, Data::List(Vec::new())));
        if let Some(list) = self.get_mut(key)
            && let Data::List(items) = &mut list.data
        {
            items.push(item);
        }
    }

    /// Returns the value as a boolean. The words are those of YAML 1.1, which kubectl reads.
    pub fn boolean(&self) -> Option<bool> {
        match &self.data {
            Data::Boolean(value) => Some(*value),
            Data::Plain(text) => match &**text {
                "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On"
                | "ON" => Some(true),
                "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off"
                | "OFF" => Some(false),
                _ => None,
            },
            _ => None,
        }
    }

    /// Returns the value as an integer. As in YAML 1.1, a leading zero means octal.
    pub fn integer(&self) -> Option<i64> {
        match &self.data {
            Data::Number(number) => number.as_i64(),
            Data::Plain(text) => yaml_integer(text),
            _ => None,
        }
    }

    /// Whether leaving this value out would lose nothing.
    pub fn is_blank(&self) -> bool {
        match &self.data {
            Data::Null => true,
            Data::Text(text) => text.is_empty(),
            Data::List(items) => items.is_empty(),
            Data::Map(members) => members.iter().all(|(_, node)| node.is_blank()),
            Data::Boolean(_) | Data::Number(_) | Data::Plain(_) | Data::Binary(_) => false,
        }
    }

    /// Returns the JSON that kubectl would send for this node, with no schema to give it types.
    pub fn to_value(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Boolean(value) => Value::from(*value),
            Data::Number(number) => Value::Number(number.clone()),
            Data::Text(text) => Value::from(&**text),
            Data::Binary(bytes) => Value::from(String::from_utf8_lossy(bytes)),
            Data::Plain(_) if let Some(flag) = self.boolean() => Value::from(flag),
            Data::Plain(_) if let Some(number) = self.integer() => Value::from(number),
            Data::Plain(text) => match text.parse::<f64>() {
                Ok(number) if number.is_finite() => Value::from(number),
                _ => Value::from(&**text),
            },
            Data::List(items) => items.iter().map(Self::to_value).collect(),
            Data::Map(members) => members
                .iter()
                .map(|(key, member)| (key.to_string(), member.to_value()))
                .collect(),
        }
    }

    /// Describes the type of the value, for an error that must not show the value itself.
    pub fn type_name(&self) -> &'static str {
        match &self.data {
            Data::Null => "nothing",
            Data::List(_) => "a list",
            Data::Map(_) => "a mapping",
            Data::Text(_) => "quoted text",
            Data::Binary(_) => "binary data",
            _ if self.boolean().is_some() => "true or false",
            _ if self.integer().is_some() => "a whole number",
            Data::Plain(text) if text.parse::<f64>().is_err() => "text",
            _ => "a number that is not a 64-bit integer",
        }
    }

    /// Returns the index of the last member that has this key in any case.
    fn position_of(&self, key: &str) -> Option<usize> {
        self.members()
            .iter()
            .rposition(|(name, _)| name.eq_ignore_ascii_case(key))
    }
}

/// Parses an integer of YAML 1.1, in base 2, 8, 10 or 16, with optional underscores.
fn yaml_integer(text: &str) -> Option<i64> {
    let (sign, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        [b'1'..=b'9', ..] => (10, unsigned),
        _ => return None,
    };
    let magnitude = u64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    i64::try_from(i128::from(magnitude) * sign).ok()
}
