//! Builds document trees from JSON text.
//!
//! JSON is valid YAML too, but serde_json is several times faster than a YAML parser on it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{Data, DocNode, SyntaxError, limits};

/// Returns every top-level value in the text. `jq` writes several, one after another.
pub(super) fn parse(text: &str) -> Result<Vec<DocNode<'_>>, SyntaxError> {
    let mut builder = TreeBuilder {
        text,
        offset: 0,
        line: 1,
        depth: 0,
        value_count: 0,
        limit_error: None,
    };
    let mut parser = serde_json::Deserializer::from_str(text);
    let mut documents = Vec::new();
    // `end` fails as long as anything but white space is left.
    while parser.end().is_err() {
        match (&mut builder).deserialize(&mut parser) {
            Ok(node) => documents.push(node),
            Err(error) => return Err(builder.limit_error.unwrap_or_else(|| syntax_error(&error))),
        }
    }
    Ok(documents)
}

fn syntax_error(error: &serde_json::Error) -> SyntaxError {
    let help = if error.is_eof() {
        "the file is truncated"
    } else {
        "correct the JSON at this line"
    };
    SyntaxError::at(
        error.line() as u32,
        format!("not valid JSON: {error}"),
        help,
    )
}

/// A serde visitor that builds nodes, counts lines, and enforces the limits.
struct TreeBuilder<'a> {
    text: &'a str,
    /// The byte offset up to which lines have been counted.
    offset: usize,
    /// The line at `offset`.
    line: u32,
    depth: usize,
    value_count: usize,
    /// The limit that stopped the parser. serde's error type cannot carry it.
    limit_error: Option<SyntaxError>,
}

impl TreeBuilder<'_> {
    /// Counts the lines up to a string that serde_json has borrowed from the text. serde_json
    /// reports no positions, but the address of such a string shows where it is.
    fn advance_to(&mut self, borrowed: &str) {
        let text_start = self.text.as_ptr().addr();
        let offset = borrowed.as_ptr().addr().wrapping_sub(text_start);
        if let Some(skipped) = self.text.get(self.offset..offset) {
            self.line += skipped.bytes().filter(|byte| *byte == b'\n').count() as u32;
            self.offset = offset;
        }
    }

    /// Keeps the error about a limit, and returns a serde error that stops the parser.
    fn stop_at_limit<E: de::Error>(&mut self, error: SyntaxError) -> E {
        self.limit_error = Some(error);
        E::custom("a limit is exceeded")
    }
}

impl<'a> DeserializeSeed<'a> for &mut TreeBuilder<'a> {
    type Value = DocNode<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<DocNode<'a>, D::Error> {
        self.value_count += 1;
        if self.value_count > limits::MAX_VALUES {
            return Err(self.stop_at_limit(limits::too_many_values(self.line)));
        }
        if self.depth > limits::MAX_DEPTH {
            return Err(self.stop_at_limit(limits::too_deep(self.line)));
        }
        self.depth += 1;
        let data = parser.deserialize_any(&mut *self)?;
        self.depth -= 1;
        let first_child = match &data {
            Data::Map(members) => members.first().map(|(_, node)| node),
            Data::List(items) => items.first(),
            _ => None,
        };
        // A collection is on the line of its first child. `self.line` is at its end by now.
        let line = first_child.map_or(self.line, |child| child.line);
        Ok(DocNode::new(line, data))
    }
}

impl<'a> Visitor<'a> for &mut TreeBuilder<'a> {
    type Value = Data<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Data<'a>, E> {
        Ok(Data::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Data<'a>, E> {
        Ok(Data::Boolean(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Data<'a>, E> {
        Ok(Data::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Data<'a>, E> {
        Ok(Data::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Data<'a>, E> {
        Ok(serde_json::Number::from_f64(value).map_or(Data::Null, Data::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Data<'a>, E> {
        self.advance_to(text);
        // JSON has no raw line end inside a string, so there is nothing to count in it.
        self.offset += text.len();
        Ok(Data::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Data<'a>, E> {
        Ok(Data::Text(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Data<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Data::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Data<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some(DocNode {
            line,
            data: Data::Text(key),
            ..
        }) = map.next_key_seed(&mut *self)?
        {
            let value = map.next_value_seed(&mut *self)?;
            members.push((key, DocNode::new(line, value.data)));
        }
        Ok(Data::Map(members))
    }
}
