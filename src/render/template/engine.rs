//! Expands Jinja text with minijinja. A template can read no file, and has limits on time and size.
//!
//! A value is printed once and never expanded again. What it may contain depends on where it goes:
//! it cannot start a second kernel argument, or a second line of a unit.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::{Context, chains};
use crate::model::{Diagnostic, Diagnostics, Location, Place, Template};

/// The most instructions that one expansion may take. `docs/reference.md` states both limits.
const MAX_INSTRUCTIONS: u64 = 200_000;
/// The most that the templates of a pool, or of a Host, may give one machine.
const MAX_OUTPUT_BYTES: usize = 1 << 20;

// A compiled template's name starts with one of these, which tells the formatter where it prints.
const FILE: &str = "file";
const UNIT: &str = "unit";
const KERNEL_ARGUMENT: &str = "argument";

pub(super) struct Engine(Environment<'static>);

impl Engine {
    pub fn compile(templates: &[Template]) -> Result<Self, Diagnostics> {
        let mut syntax = SyntaxConfig::builder();
        let syntax = syntax.keep_trailing_newline(true).build();
        let mut environment = Environment::new();
        environment.set_syntax(syntax.expect("the default delimiters are valid"));
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(MAX_INSTRUCTIONS));
        // With it a template could put a value inside itself, and overflow the stack.
        environment.remove_global("namespace");
        // Only then does an error know which name was undefined.
        environment.set_debug(true);
        environment.set_formatter(|output, state, value| {
            let text = printed(value)?;
            check_value(&text, state.name())?;
            Ok(output.write_str(&text)?)
        });

        let mut errors = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            if let Err((line, problem)) = chains::check(&template.text) {
                let help = "split it up, or look the value up in a mapping in `vars`";
                errors.push(error_in_line(template, line, &problem, help));
                continue;
            }
            let name = compiled_name(index, template);
            if let Err(error) = environment.add_template_owned(name, template.text.clone()) {
                errors.push(diagnose(template, &error));
            }
        }
        if !errors.is_empty() {
            return Err(Diagnostics::new(errors));
        }
        Ok(Self(environment))
    }

    /// Whether any template reads this top-level name.
    pub fn reads(&self, name: &str) -> bool {
        let mut templates = self.0.templates();
        templates.any(|(_, template)| template.undeclared_variables(false).contains(name))
    }

    /// Expands the templates that the engine was compiled from.
    pub fn expand_all(
        &self,
        templates: &[Template],
        context: &Context<'_>,
    ) -> Result<Vec<String>, Vec<Diagnostic>> {
        let context = Value::from(Serde(context));
        let mut texts = Vec::new();
        let mut errors = Vec::new();
        let mut remaining = MAX_OUTPUT_BYTES;
        for (index, template) in templates.iter().enumerate() {
            match self.expand(&compiled_name(index, template), &context, remaining) {
                Ok(text) => {
                    remaining -= text.len();
                    texts.push(text);
                }
                Err(error) => errors.push(diagnose(template, &error)),
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        Ok(texts)
    }

    fn expand(&self, name: &str, context: &Value, max_bytes: usize) -> Result<String, Error> {
        let mut output = BoundedOutput {
            bytes: Vec::new(),
            max_bytes,
        };
        let template = self.0.get_template(name)?;
        template.render_captured_to(context.clone(), &mut output)?;
        Ok(String::from_utf8_lossy(&output.bytes).into_owned())
    }
}

struct BoundedOutput {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl io::Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn compiled_name(index: usize, template: &Template) -> String {
    let kind = match template.place {
        Place::Contents(_) | Place::Append(..) => FILE,
        Place::Unit(_) | Place::Dropin(..) => UNIT,
        Place::KernelArgument => KERNEL_ARGUMENT,
    };
    format!("{kind}-{index}")
}

fn invalid(detail: &'static str) -> Error {
    Error::new(ErrorKind::InvalidOperation, detail)
}

/// Returns a value as YAML spells it, and not as Python does. A list has spaces between its items.
fn printed(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::None => Err(invalid("the value is none, and would print as a blank")),
        ValueKind::Map => Err(invalid(
            "the value is a mapping; print one key, or use `tojson`",
        )),
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Result<Vec<String>, Error> =
                value.try_iter()?.map(|item| printed(&item)).collect();
            Ok(items?.join(" "))
        }
        _ => Ok(value.to_string()),
    }
}

/// Refuses a value that would not stay one piece of text in the template of this name.
fn check_value(text: &str, template_name: &str) -> Result<(), Error> {
    let ends_an_argument = |c: char| c.is_whitespace() || c.is_control() || c == '"';
    if template_name.starts_with(KERNEL_ARGUMENT) && text.contains(ends_an_argument) {
        return Err(invalid(
            "the value has a space or a quote, and would add a second kernel argument",
        ));
    }
    let ends_a_line = text.contains(['\n', '\r', '\0']) || text.ends_with('\\');
    if template_name.starts_with(UNIT) && ends_a_line {
        return Err(invalid(
            "the value has a line break or ends in a backslash, and would change the unit's lines",
        ));
    }
    Ok(())
}

fn diagnose(template: &Template, error: &Error) -> Diagnostic {
    let detail = error
        .detail()
        .map_or(error.kind().to_string(), str::to_owned);
    let (problem, help) = match error.kind() {
        ErrorKind::UndefinedError => (
            detail,
            "set it in `vars` of the PoolPolicy or the Host, or write `| default(VALUE)` after it",
        ),
        ErrorKind::SyntaxError => (
            detail,
            "correct it, or put text that is not Jinja between {% raw %} and {% endraw %}",
        ),
        ErrorKind::OutOfFuel => (
            format!("the expansion takes more than {MAX_INSTRUCTIONS} steps"),
            "shorten its loops",
        ),
        ErrorKind::WriteFailure => (
            format!(
                "the templates give more than {} MiB",
                MAX_OUTPUT_BYTES >> 20
            ),
            "move large contents into a file that is not a template",
        ),
        _ => (detail, "correct the template or the value"),
    };
    error_in_line(template, error.line().unwrap_or(1), &problem, help)
}

fn error_in_line(template: &Template, line: usize, problem: &str, help: &str) -> Diagnostic {
    let mut location = template.location.clone().unwrap_or_else(|| Location {
        entry: template.place.entry().map(|entry| entry.to_string()),
        ..Location::default()
    });
    if template.is_block {
        location.line = location.line.map(|start| start + line as u32);
    }
    Diagnostic::error(format!("{problem}, in line {line} of the template"), help).at(location)
}
