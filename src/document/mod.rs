//! Parses YAML and JSON into trees that remember their lines, and validates those trees.
//!
//! serde stops at the first error, forgets positions, and quotes values in its messages. So a
//! document is first validated against a [`Schema`], which reports every error without showing a
//! secret. Only the cleaned result goes to serde.
//!
//! The steps are [`decode`] (bytes to text), [`parse`] (text to trees) and [`Validator::read`].

mod disclose;
pub(crate) mod edit;
mod json;
mod layout;
mod limits;
mod line_map;
mod mode;
mod node;
mod path;
mod report;
mod scalar;
mod schema;
mod suggest;
#[cfg(test)]
mod tests;
mod text;
mod unknown_key;
mod validate;
mod value;
mod yaml;

pub(crate) use self::disclose::{is_harmless_key, looks_secret, shown};
pub(crate) use self::limits::{MAX_FILE_BYTES, too_large};
pub(crate) use self::line_map::LineMap;
pub(crate) use self::node::{Data, DocNode};
pub(crate) use self::path::{FieldPath, Step, snake_case};
pub(crate) use self::report::{Finding, Level, Report, quoted};
pub(crate) use self::schema::{Field, Schema};
pub(crate) use self::suggest::{is_word, nearest};
pub(crate) use self::text::decode;
pub(crate) use self::unknown_key::{Refuse, UnknownKey};
pub(crate) use self::validate::{Validated, Validator};
pub(crate) use self::value::{check_value_size, from_value};
use self::yaml::FinalBlock;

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

/// Parses YAML or JSON, and returns its documents without the empty ones.
pub(crate) fn parse(text: &str) -> Result<Vec<DocNode<'_>>, SyntaxError> {
    if !text.trim_start().starts_with('{') {
        return yaml::parse(text, FinalBlock::GainsNewline);
    }
    match json::parse(text) {
        Ok(documents) => Ok(documents),
        // YAML in flow style starts with a brace too, and so does JSON with a trailing comma.
        Err(json_error) => yaml::parse(text, FinalBlock::GainsNewline).map_err(|_| json_error),
    }
}

/// Parses YAML as Butane does: a block that ends the file without a newline does not gain one.
pub(crate) fn parse_as_butane(text: &str) -> Result<Vec<DocNode<'_>>, SyntaxError> {
    yaml::parse(text, FinalBlock::AsWritten)
}

/// Parses a file's first document, which must be a mapping. This is for formats with no schema here.
pub(crate) fn to_value(bytes: &[u8]) -> Result<serde_json::Value, String> {
    let describe = |error: SyntaxError| match error.line {
        Some(line) => format!("line {line}: {}", error.message),
        None => error.message,
    };
    let text = decode(bytes).map_err(describe)?;
    let documents = parse(&text).map_err(describe)?;
    match documents.first().map(DocNode::to_value) {
        Some(value) if value.is_object() => Ok(value),
        _ => Err("it contains no object".to_owned()),
    }
}

/// Writes YAML that kubectl reads back as the same value.
pub(crate) fn to_yaml(value: &serde_json::Value) -> String {
    // A block scalar at the very end would lose or gain newlines if the output is trimmed or joined.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options)
        .expect("any JSON value can be written as YAML")
}
