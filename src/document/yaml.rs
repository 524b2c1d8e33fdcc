//! Builds document trees from the events of a YAML parser.
//!
//! Anchors, aliases and `<<` merge keys are resolved here. Every copy that an alias makes counts
//! against a limit, so that a small file cannot expand without bound.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::{Data, DocNode, SyntaxError, limits};

/// The anchor id that the parser gives a node without an anchor.
const NO_ANCHOR: usize = 0;

/// How a `|` or `>` block ends if it is the last thing in a file that has no final newline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FinalBlock {
    /// As in kubectl.
    GainsNewline,
    /// As in Butane.
    AsWritten,
}

/// Returns the documents in the text, without the empty ones.
pub(super) fn parse(text: &str, final_block: FinalBlock) -> Result<Vec<DocNode<'_>>, SyntaxError> {
    let mut builder = TreeBuilder::default();
    let unfinished_line = match final_block {
        FinalBlock::GainsNewline => None,
        FinalBlock::AsWritten => UnfinishedLine::find(text),
    };
    for event in Parser::new_from_str(text) {
        let (mut event, span) = event.map_err(|error| syntax_error(&error, text))?;
        if let Some(line) = &unfinished_line
            && let Event::Scalar(value, ScalarStyle::Literal | ScalarStyle::Folded, ..) = &mut event
            && line.ends_block(value, span.end)
        {
            value.to_mut().pop();
        }
        builder.handle_event(event, span.start.line() as u32)?;
    }
    Ok(builder.documents)
}

/// A file's last line, which has text and no newline.
struct UnfinishedLine<'a> {
    text: &'a str,
    /// The line and column of its end.
    end: (usize, usize),
}

impl<'a> UnfinishedLine<'a> {
    fn find(file: &'a str) -> Option<Self> {
        let (index, line) = file.split('\n').enumerate().last()?;
        if line.trim().is_empty() {
            return None;
        }
        Some(Self {
            text: line.trim_start(),
            end: (index + 1, line.chars().count()),
        })
    }

    /// Whether the block ends with this line, and with a newline that the parser has added.
    fn ends_block(&self, block: &str, block_end: Marker) -> bool {
        (block_end.line(), block_end.col()) >= self.end
            && block
                .strip_suffix('\n')
                .is_some_and(|rest| rest.ends_with(self.text))
    }
}

fn syntax_error(error: &ScanError, text: &str) -> SyntaxError {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return limits::too_deep(line as u32);
    }
    let message = format!("not valid YAML: {}", error.info());
    SyntaxError::at(line as u32, message, syntax_help(text, line))
}

/// Guesses from the text what caused a syntax error on this line, and returns advice.
fn syntax_help(text: &str, error_line: usize) -> &'static str {
    let nearby_lines = || text.lines().skip(error_line.saturating_sub(2)).take(3);
    if nearby_lines().any(|line| line.trim_start_matches(' ').starts_with('\t')) {
        "YAML is indented with spaces, never tabs"
    } else if nearby_lines().any(|line| line.contains('\u{a0}')) {
        "a line here has no-break spaces, as text pasted from a web page does; retype them"
    } else if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
        "the file contains a merge conflict; resolve it"
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the Markdown fence around the manifest"
    } else if nearby_lines().any(|line| line.trim_start().starts_with("//")) {
        "JSON has no comments, and YAML's start with `#`"
    } else if nearby_lines().any(|line| line.contains("{{")) {
        "this looks like a template; expand it first"
    } else {
        "check the indentation and quoting at this line and the one above"
    }
}

#[derive(Default)]
struct TreeBuilder<'a> {
    documents: Vec<DocNode<'a>>,
    /// The collections around the current event, with the innermost last.
    stack: Vec<OpenCollection<'a>>,
    anchors: HashMap<usize, DocNode<'a>>,
    value_count: usize,
    /// The memory that copies for anchors and aliases have taken so far.
    copied_bytes: usize,
}

/// A list or mapping whose end has not come yet.
struct OpenCollection<'a> {
    node: DocNode<'a>,
    anchor: usize,
    /// In a mapping, the key whose value comes next.
    pending_key: Option<DocNode<'a>>,
    /// The members from `<<` keys, which the mapping's own members override.
    merged_members: Vec<(Cow<'a, str>, DocNode<'a>)>,
}

impl<'a> TreeBuilder<'a> {
    fn handle_event(&mut self, event: Event<'a>, line: u32) -> Result<(), SyntaxError> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let data = scalar(text, style, tag.as_deref(), line)?;
                let mut node = DocNode::new(line, data);
                node.is_block = style == ScalarStyle::Literal;
                self.add_node(node, anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                self.open_collection(DocNode::new(line, Data::List(Vec::new())), anchor)
            }
            Event::MappingStart(_, anchor, _) => {
                self.open_collection(DocNode::map(line, []), anchor)
            }
            Event::SequenceEnd | Event::MappingEnd => self.close_collection(),
            Event::Alias(anchor) => self.add_alias(anchor, line),
            _ => Ok(()),
        }
    }

    fn open_collection(&mut self, node: DocNode<'a>, anchor: usize) -> Result<(), SyntaxError> {
        if self.stack.len() >= limits::MAX_DEPTH {
            return Err(limits::too_deep(node.line));
        }
        self.stack.push(OpenCollection {
            node,
            anchor,
            pending_key: None,
            merged_members: Vec::new(),
        });
        Ok(())
    }

    fn close_collection(&mut self) -> Result<(), SyntaxError> {
        let Some(collection) = self.stack.pop() else {
            return Ok(());
        };
        let anchor = collection.anchor;
        self.add_node(collection.into_node(), anchor)
    }

    fn add_alias(&mut self, anchor: usize, line: u32) -> Result<(), SyntaxError> {
        let Some(original) = self.anchors.get(&anchor) else {
            let message = "an alias is used inside its own anchor";
            return Err(SyntaxError::at(line, message, "remove the alias"));
        };
        count_copy(&mut self.copied_bytes, original, self.stack.len(), line)?;
        let copy = DocNode::new(line, original.data.clone());
        self.add_node(copy, NO_ANCHOR)
    }

    /// Adds a finished node to the innermost open collection, or else as a document.
    fn add_node(&mut self, node: DocNode<'a>, anchor: usize) -> Result<(), SyntaxError> {
        self.value_count += 1;
        if self.value_count > limits::MAX_VALUES {
            return Err(limits::too_many_values(node.line));
        }
        if anchor != NO_ANCHOR {
            count_copy(&mut self.copied_bytes, &node, 0, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.stack.last_mut() {
            Some(parent) => parent.add_child(node)?,
            None if node.is_null() => {}
            None => self.documents.push(node),
        }
        Ok(())
    }
}

impl<'a> OpenCollection<'a> {
    /// Adds an item to a list. In a mapping, the children are keys and values in turn.
    fn add_child(&mut self, child: DocNode<'a>) -> Result<(), SyntaxError> {
        if let Data::List(items) = &mut self.node.data {
            items.push(child);
            return Ok(());
        }
        let Some(key) = self.pending_key.take() else {
            self.pending_key = Some(child);
            return Ok(());
        };
        match key.data {
            Data::Plain(name) if name == "<<" => self.merge(child.data, key.line),
            Data::Plain(name) | Data::Text(name) => {
                if let Data::Map(members) = &mut self.node.data {
                    members.push((
                        name,
                        DocNode {
                            line: key.line,
                            ..child
                        },
                    ));
                }
                Ok(())
            }
            _ => {
                let message = format!("a key must be text, found {}", key.type_name());
                let help = "if this is a template with {{ }}, expand it first";
                Err(SyntaxError::at(key.line, message, help))
            }
        }
    }

    /// Takes the value of a `<<` key, which is a mapping or a list of mappings.
    fn merge(&mut self, data: Data<'a>, line: u32) -> Result<(), SyntaxError> {
        match data {
            Data::Map(members) => self.merged_members.extend(members),
            Data::List(items) => {
                for item in items {
                    self.merge(item.data, line)?;
                }
            }
            _ => {
                let help = "give it an alias of a mapping";
                return Err(SyntaxError::at(line, "`<<` takes a mapping", help));
            }
        }
        Ok(())
    }

    /// Returns the finished node, with each merged member whose key it does not have yet.
    fn into_node(mut self) -> DocNode<'a> {
        if let Data::Map(members) = &mut self.node.data
            && !self.merged_members.is_empty()
        {
            let mut keys: HashSet<_> = members.iter().map(|(key, _)| key.clone()).collect();
            for (key, value) in self.merged_members {
                let is_new = keys.insert(key.clone());
                if is_new {
                    members.push((key, value));
                }
            }
        }
        self.node
    }
}

/// Returns a scalar's data. Only YAML's core tags and `!!binary` are accepted.
fn scalar<'a>(
    text: Cow<'a, str>,
    style: ScalarStyle,
    tag: Option<&Tag>,
    line: u32,
) -> Result<Data<'a>, SyntaxError> {
    let is_plain = match tag.map(Tag::core_suffix) {
        None => style == ScalarStyle::Plain,
        Some(Some("str")) => false,
        Some(Some("int" | "bool" | "float" | "null")) => true,
        Some(_) if tag.is_some_and(is_binary_tag) => return binary(&text, line),
        Some(_) => {
            let help =
                "quote a value that starts with `!`; tags such as !include are not supported";
            return Err(SyntaxError::at(line, "a value has a YAML tag", help));
        }
    };
    if !is_plain {
        return Ok(Data::Text(text));
    }
    match &*text {
        "" | "~" | "null" | "Null" | "NULL" => Ok(Data::Null),
        _ => Ok(Data::Plain(text)),
    }
}

fn is_binary_tag(tag: &Tag) -> bool {
    tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() == Some("binary")
}

/// Decodes a `!!binary` scalar. Bytes that are UTF-8 count as text.
fn binary<'a>(base64: &str, line: u32) -> Result<Data<'a>, SyntaxError> {
    let unfolded: String = base64.split_whitespace().collect();
    let Ok(bytes) = BASE64.decode(unfolded) else {
        let help = "give the output of `base64 FILE`";
        return Err(SyntaxError::at(
            line,
            "a !!binary value is not base64",
            help,
        ));
    };
    match String::from_utf8(bytes) {
        Ok(text) => Ok(Data::Text(text.into())),
        Err(error) => Ok(Data::Binary(error.into_bytes())),
    }
}

/// Counts a copy of `node`, placed at `depth`, against the limits before that copy is made.
fn count_copy(
    copied_bytes: &mut usize,
    node: &DocNode<'_>,
    depth: usize,
    line: u32,
) -> Result<(), SyntaxError> {
    let key_bytes: usize = node.members().iter().map(|(key, _)| key.len()).sum();
    let text_bytes = match &node.data {
        Data::Binary(bytes) => bytes.len(),
        _ => node.text().map_or(0, str::len),
    };
    *copied_bytes += size_of::<DocNode<'_>>() + key_bytes + text_bytes;
    if *copied_bytes > limits::MAX_ALIAS_BYTES {
        return Err(limits::too_many_aliases(line));
    }
    if depth > limits::MAX_DEPTH {
        return Err(limits::too_deep(line));
    }
    for item in node.items() {
        count_copy(copied_bytes, item, depth + 1, line)?;
    }
    for (_, member) in node.members() {
        count_copy(copied_bytes, member, depth + 1, line)?;
    }
    Ok(())
}
