//! YAML and JSON as people save them, read into trees that remember their lines.
//!
//! serde stops at the first fault, forgets positions and quotes values in its errors. So a
//! document is first held against a [`Schema`], which reports every fault without showing a
//! value, and only the cleaned result goes to serde.

mod conform;
mod json;
mod limits;
mod line_map;
mod mode;
mod node;
mod path;
mod report;
mod schema;
mod suggest;
#[cfg(test)]
mod tests;
mod text;
mod unknown_key;
mod value;
mod yaml;

pub(crate) use self::conform::{Conformed, Reader};
pub(crate) use self::limits::{MAX_FILE_BYTES, too_large};
pub(crate) use self::line_map::LineMap;
pub(crate) use self::node::{Data, Node};
pub(crate) use self::path::{FieldPath, Step, snake_case};
pub(crate) use self::report::{Finding, Level, Report, quoted};
pub(crate) use self::schema::{Field, Schema};
pub(crate) use self::suggest::{is_word, nearest};
pub(crate) use self::text::decode;
pub(crate) use self::unknown_key::{Refuse, UnknownKey};
pub(crate) use self::value::{check_value_size, from_value};

/// Why a whole file cannot be read. It never quotes the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SyntaxError {
    pub line: Option<u32>,
    pub message: String,
    pub help: &'static str,
}

impl SyntaxError {
    fn at(line: u32, message: impl Into<String>, help: &'static str) -> Self {
        Self {
            line: Some(line),
            message: message.into(),
            help,
        }
    }
}

/// The documents of a file, without the empty ones.
pub(crate) fn parse(text: &str) -> Result<Vec<Node<'_>>, SyntaxError> {
    if !text.trim_start().starts_with('{') {
        return yaml::parse(text);
    }
    // YAML in flow style starts with a brace too, and so does JSON with a trailing comma.
    json::parse(text).or_else(|error| yaml::parse(text).map_err(|_| error))
}

/// The first document of a file, for formats that have no shape here.
pub(crate) fn to_value(bytes: &[u8]) -> Result<serde_json::Value, String> {
    let first = decode(bytes).and_then(|text| Ok(parse(&text)?.first().map(Node::to_value)));
    let line = |error: &SyntaxError| {
        error
            .line
            .map_or(String::new(), |line| format!("line {line}: "))
    };
    first
        .map_err(|error| line(&error) + &error.message)?
        .filter(|value| value.is_object())
        .ok_or_else(|| "it holds no object".to_owned())
}

/// YAML that kubectl reads back as the same value.
pub(crate) fn to_yaml(value: &serde_json::Value) -> String {
    // A block scalar at the very end would lose or gain line ends when the output is trimmed or joined.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options)
        .expect("any JSON value can be written as YAML")
}
