//! A parsed document, before anything is known of what it should hold.

use std::borrow::Cow;

use serde_json::Value;

/// A value and its line. For the value of a key, that is the key's line.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Node<'a> {
    pub line: u32,
    pub data: Data<'a>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Data<'a> {
    Null,
    Boolean(bool),
    Number(serde_json::Number),
    Text(Cow<'a, str>),
    /// An unquoted YAML scalar. The field decides whether `no` or `0644` is text.
    Plain(Cow<'a, str>),
    List(Vec<Node<'a>>),
    /// In the order written, repeated keys included.
    Map(Vec<(Cow<'a, str>, Node<'a>)>),
}

impl<'a> Node<'a> {
    /// The value of a key in any case, unless it is null. Of repeated keys the last counts.
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        let (_, node) = self
            .members()
            .iter()
            .rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(node).filter(|node| node.data != Data::Null)
    }

    pub fn members(&self) -> &[(Cow<'a, str>, Node<'a>)] {
        match &self.data {
            Data::Map(members) => members,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node<'a>] {
        match &self.data {
            Data::List(items) => items,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.data {
            Data::Text(text) | Data::Plain(text) => Some(text),
            _ => None,
        }
    }

    pub fn of_text(line: u32, text: impl Into<String>) -> Self {
        Self {
            line,
            data: Data::Text(text.into().into()),
        }
    }

    pub fn map(line: u32, members: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self {
            line,
            data: Data::Map(
                members
                    .into_iter()
                    .map(|(key, value)| (key.into(), value))
                    .collect(),
            ),
        }
    }

    /// Unlike `get`, this and the other changes mind a key's case. They leave alone what is no mapping, for its reader to refuse.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Data::Map(members) = &mut self.data else {
            return None;
        };
        members
            .iter_mut()
            .rfind(|(name, _)| name == key)
            .map(|(_, node)| node)
            .filter(|node| node.data != Data::Null)
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        let Data::Map(members) = &mut self.data else {
            return None;
        };
        members
            .extract_if(.., |(name, _)| name == key)
            .last()
            .map(|(_, node)| node)
            .filter(|node| node.data != Data::Null)
    }

    pub fn set(&mut self, key: &'static str, value: Self) {
        self.take(key);
        if let Data::Map(members) = &mut self.data {
            members.push((key.into(), value));
        }
    }

    pub fn set_if_absent(&mut self, key: &'static str, value: Self) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    /// The mapping at this key, made if it is missing.
    pub fn member(&mut self, key: &'static str) -> &mut Self {
        self.set_if_absent(key, Self::map(self.line, []));
        let position = self
            .members()
            .iter()
            .rposition(|(name, _)| name.eq_ignore_ascii_case(key));
        match (position, self) {
            (
                Some(position),
                Self {
                    data: Data::Map(members),
                    ..
                },
            ) => &mut members[position].1,
            (_, other) => other,
        }
    }

    /// Adds to the list at this key, made if it is missing.
    pub fn push(&mut self, key: &'static str, item: Self) {
        self.set_if_absent(
            key,
            Self {
                line: item.line,
                data: Data::List(Vec::new()),
            },
        );
        if let Some(Self {
            data: Data::List(items),
            ..
        }) = self.get_mut(key)
        {
            items.push(item);
        }
    }

    /// Booleans are those of YAML 1.1, which kubectl reads.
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

    /// Integers are those of YAML 1.1 too: a leading zero means octal.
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
            Data::Boolean(_) | Data::Number(_) | Data::Plain(_) => false,
        }
    }

    /// The node as kubectl would send it, with no shape to say what its scalars are.
    pub fn to_value(&self) -> Value {
        match &self.data {
            Data::Null => Value::Null,
            Data::Boolean(value) => Value::from(*value),
            Data::Number(number) => Value::Number(number.clone()),
            Data::Text(text) => Value::from(&**text),
            Data::Plain(text) => {
                let fraction = || {
                    text.parse::<f64>()
                        .ok()
                        .filter(|number| number.is_finite())
                        .map(Value::from)
                };
                let typed = self
                    .boolean()
                    .map(Value::from)
                    .or_else(|| self.integer().map(Value::from));
                typed
                    .or_else(fraction)
                    .unwrap_or_else(|| Value::from(&**text))
            }
            Data::List(items) => items.iter().map(Self::to_value).collect(),
            Data::Map(members) => members
                .iter()
                .map(|(key, member)| (key.to_string(), member.to_value()))
                .collect(),
        }
    }

    /// What this is, for an error that must not show the value.
    pub fn kind(&self) -> &'static str {
        match &self.data {
            Data::Null => "nothing",
            Data::List(_) => "a list",
            Data::Map(_) => "a mapping",
            Data::Text(_) => "quoted text",
            _ if self.boolean().is_some() => "true or false",
            _ if self.integer().is_some() => "a whole number",
            Data::Plain(text) if text.parse::<f64>().is_err() => "text",
            _ => "a number that is not a 64-bit integer",
        }
    }
}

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
