//! Builds a document tree from JSON that is parsed already, such as an object from a cluster.
//!
//! The tree and the limits are the same as if the value had been written on one line and parsed.

use std::borrow::Cow;
use std::io;

use serde_json::Value;

use super::{Data, DocNode, SyntaxError, limits};

/// A value has no lines, so every node is on the first.
const LINE: u32 = 1;

/// Returns the value's tree. Fails if the value is nested too deeply or has too many parts.
pub(crate) fn from_value(value: &Value) -> Result<DocNode<'_>, SyntaxError> {
    TreeBuilder::default().build(value, 0)
}

/// Fails if the value, written as JSON, would be larger than a file may be.
pub(crate) fn check_value_size(value: &Value) -> Result<(), SyntaxError> {
    let mut counter = ByteCounter::default();
    serde_json::to_writer(&mut counter, value).expect("counting bytes cannot fail");
    if counter.bytes > limits::MAX_FILE_BYTES {
        return Err(limits::too_large());
    }
    Ok(())
}

#[derive(Default)]
struct TreeBuilder {
    /// How many keys and values the tree has so far.
    value_count: usize,
}

impl TreeBuilder {
    fn build<'a>(&mut self, value: &'a Value, depth: usize) -> Result<DocNode<'a>, SyntaxError> {
        self.count_value(depth)?;
        let data = match value {
            Value::Null => Data::Null,
            Value::Bool(flag) => Data::Boolean(*flag),
            Value::Number(number) => Data::Number(number.clone()),
            Value::String(text) => Data::Text(Cow::Borrowed(text)),
            Value::Array(values) => {
                let mut items = Vec::with_capacity(values.len());
                for item in values {
                    items.push(self.build(item, depth + 1)?);
                }
                Data::List(items)
            }
            Value::Object(object) => {
                let mut members = Vec::with_capacity(object.len());
                for (key, member) in object {
                    // The parsers count a key as a value too.
                    self.count_value(depth + 1)?;
                    members.push((Cow::Borrowed(key.as_str()), self.build(member, depth + 1)?));
                }
                Data::Map(members)
            }
        };
        Ok(DocNode::new(LINE, data))
    }

    fn count_value(&mut self, depth: usize) -> Result<(), SyntaxError> {
        self.value_count += 1;
        if self.value_count > limits::MAX_VALUES {
            return Err(limits::too_many_values(LINE));
        }
        if depth > limits::MAX_DEPTH {
            return Err(limits::too_deep(LINE));
        }
        Ok(())
    }
}

/// A writer that keeps only the number of bytes written.
#[derive(Default)]
struct ByteCounter {
    bytes: usize,
}

impl io::Write for ByteCounter {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.bytes += buffer.len();
        Ok(buffer.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
