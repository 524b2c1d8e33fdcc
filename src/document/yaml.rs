//! YAML events into nodes: anchors, aliases and merge keys are resolved, within limits.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::{Data, Node, SyntaxError, limits};

pub(super) fn parse(text: &str) -> Result<Vec<Node<'_>>, SyntaxError> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        builder.take(event, span.start.line() as u32)?;
    }
    Ok(builder.documents)
}

fn syntax_error(error: &ScanError, text: &str) -> SyntaxError {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return limits::too_deep(line as u32);
    }
    let nearby: Vec<&str> = text.lines().skip(line.saturating_sub(2)).take(3).collect();
    let help = if nearby
        .iter()
        .any(|line| line.trim_start_matches(' ').starts_with('\t'))
    {
        "YAML is indented with spaces, never tabs"
    } else if nearby.iter().any(|line| line.contains('\u{a0}')) {
        "a line here has no-break spaces, as text pasted from a web page does; retype them"
    } else if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
        "the file holds a merge conflict; resolve it"
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the Markdown fence around the manifest"
    } else if nearby
        .iter()
        .any(|line| line.trim_start().starts_with("//"))
    {
        "JSON has no comments, and YAML's start with `#`"
    } else if nearby.iter().any(|line| line.contains("{{")) {
        "this looks like a template; expand it first"
    } else {
        "check the indentation and quoting at this line and the one above"
    };
    SyntaxError::at(
        line as u32,
        format!("not valid YAML: {}", error.info()),
        help,
    )
}

/// A list or mapping whose end has not come yet.
struct Open<'a> {
    node: Node<'a>,
    anchor: usize,
    key: Option<Node<'a>>,
    /// Members from `<<` keys, which yield to the mapping's own.
    inherited: Vec<(Cow<'a, str>, Node<'a>)>,
}

#[derive(Default)]
struct Builder<'a> {
    documents: Vec<Node<'a>>,
    open: Vec<Open<'a>>,
    anchors: HashMap<usize, Node<'a>>,
    values: usize,
    alias_bytes: usize,
}

impl<'a> Builder<'a> {
    fn take(&mut self, event: Event<'a>, line: u32) -> Result<(), SyntaxError> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let data = scalar(text, style, tag.as_deref(), line)?;
                self.finish(Node { line, data }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.start(
                Node {
                    line,
                    data: Data::List(Vec::new()),
                },
                anchor,
            ),
            Event::MappingStart(_, anchor, _) => self.start(
                Node {
                    line,
                    data: Data::Map(Vec::new()),
                },
                anchor,
            ),
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            Event::Alias(anchor) => {
                let unfinished = || {
                    SyntaxError::at(
                        line,
                        "an alias stands inside its own anchor",
                        "remove the alias",
                    )
                };
                let node = self.anchors.get(&anchor).ok_or_else(unfinished)?;
                charge(&mut self.alias_bytes, node, self.open.len(), line)?;
                self.finish(
                    Node {
                        line,
                        data: node.data.clone(),
                    },
                    0,
                )
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, node: Node<'a>, anchor: usize) -> Result<(), SyntaxError> {
        if self.open.len() >= limits::MAX_DEPTH {
            return Err(limits::too_deep(node.line));
        }
        self.open.push(Open {
            node,
            anchor,
            key: None,
            inherited: Vec::new(),
        });
        Ok(())
    }

    fn end(&mut self) -> Result<(), SyntaxError> {
        let Some(Open {
            mut node,
            anchor,
            mut inherited,
            ..
        }) = self.open.pop()
        else {
            return Ok(());
        };
        if let Data::Map(members) = &mut node.data
            && !inherited.is_empty()
        {
            let mut taken: HashSet<_> = members.iter().map(|(key, _)| key.clone()).collect();
            inherited.retain(|(key, _)| taken.insert(key.clone()));
            members.append(&mut inherited);
        }
        self.finish(node, anchor)
    }

    fn finish(&mut self, node: Node<'a>, anchor: usize) -> Result<(), SyntaxError> {
        self.values += 1;
        if self.values > limits::MAX_VALUES {
            return Err(limits::too_many_values(node.line));
        }
        if anchor != 0 {
            charge(&mut self.alias_bytes, &node, 0, node.line)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.add(node)?,
            None if node.data == Data::Null => {}
            None => self.documents.push(node),
        }
        Ok(())
    }
}

impl<'a> Open<'a> {
    fn add(&mut self, child: Node<'a>) -> Result<(), SyntaxError> {
        match (&mut self.node.data, self.key.take()) {
            (Data::List(items), _) => items.push(child),
            (
                _,
                Some(Node {
                    data: Data::Plain(key),
                    line,
                }),
            ) if key == "<<" => self.inherit(child.data, line)?,
            (
                Data::Map(members),
                Some(Node {
                    data: Data::Plain(key) | Data::Text(key),
                    line,
                }),
            ) => {
                members.push((
                    key,
                    Node {
                        line,
                        data: child.data,
                    },
                ));
            }
            (_, Some(key)) => {
                let help = "if this is a template with {{ }}, expand it first";
                return Err(SyntaxError::at(
                    key.line,
                    format!("a key must be text, found {}", key.kind()),
                    help,
                ));
            }
            (_, None) => self.key = Some(child),
        }
        Ok(())
    }

    fn inherit(&mut self, data: Data<'a>, line: u32) -> Result<(), SyntaxError> {
        match data {
            Data::Map(members) => self.inherited.extend(members),
            Data::List(items) => items
                .into_iter()
                .try_for_each(|item| self.inherit(item.data, line))?,
            _ => {
                return Err(SyntaxError::at(
                    line,
                    "`<<` takes a mapping",
                    "give it an alias of a mapping",
                ));
            }
        }
        Ok(())
    }
}

fn scalar<'a>(
    text: Cow<'a, str>,
    style: ScalarStyle,
    tag: Option<&Tag>,
    line: u32,
) -> Result<Data<'a>, SyntaxError> {
    let plain = match tag.map(Tag::core_suffix) {
        None => style == ScalarStyle::Plain,
        Some(Some("str")) => false,
        Some(Some("int" | "bool" | "float" | "null")) => true,
        Some(_) => {
            let help = "quote a value that starts with `!`; tags such as !include and !!binary are not read";
            return Err(SyntaxError::at(line, "a value has a YAML tag", help));
        }
    };
    Ok(match &*text {
        "" | "~" | "null" | "Null" | "NULL" if plain => Data::Null,
        _ if plain => Data::Plain(text),
        _ => Data::Text(text),
    })
}

/// Counts a copy of `node`, placed at `depth`, against the limits before it is made.
fn charge(spent: &mut usize, node: &Node<'_>, depth: usize, line: u32) -> Result<(), SyntaxError> {
    let keys: usize = node.members().iter().map(|(key, _)| key.len()).sum();
    *spent += size_of::<Node<'_>>() + keys + node.text().map_or(0, str::len);
    if *spent > limits::MAX_ALIAS_BYTES {
        return Err(limits::too_many_aliases(line));
    }
    if depth > limits::MAX_DEPTH {
        return Err(limits::too_deep(line));
    }
    let mut children = node
        .items()
        .iter()
        .chain(node.members().iter().map(|(_, child)| child));
    children.try_for_each(|child| charge(spent, child, depth + 1, line))
}
