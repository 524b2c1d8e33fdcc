//! Writes results to stdout and notes to stderr, as text, tables, JSON or YAML.
//!
//! A closed pipe is not an error: `pilotlight hosts | head` ends quietly.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use jiff::Timestamp;

use crate::document::to_yaml;
use crate::model::{Diagnostic, Diagnostics};
use crate::sys::disk::io_error_text;

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// The error of a command whose output has already said what is wrong. It only sets the exit status.
#[derive(Debug, thiserror::Error)]
#[error("the command has failed")]
pub(super) struct AlreadyReported;

/// Whether text gets colours.
#[derive(Clone, Copy)]
pub(super) struct Style {
    has_colour: bool,
}

/// The values are ANSI codes.
#[derive(Clone, Copy)]
pub(super) enum Colour {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Prints text on stdout, ending with one newline.
pub(super) fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = writeln!(stdout, "{}", text.trim_end_matches('\n')).and_then(|()| stdout.flush());
    match written {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Ordering::Relaxed)
        }
        Err(error) => bail!("cannot write the result: {}", io_error_text(&error)),
    }
    Ok(())
}

/// Returns true once a write has found that nobody reads stdout any more.
pub(super) fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Ordering::Relaxed)
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    result(&serde_json::to_string_pretty(value)?)
}

/// Prints objects as one stream of YAML documents.
pub(super) fn documents(objects: impl IntoIterator<Item = serde_json::Value>) -> Result<()> {
    let documents: Vec<String> = objects.into_iter().map(|object| to_yaml(&object)).collect();
    result(&documents.join("---\n"))
}

/// Makes the command exit with 1, and with no further message, if `has_failed` is true.
pub(super) fn fail_if(has_failed: bool) -> Result<()> {
    if has_failed {
        Err(AlreadyReported.into())
    } else {
        Ok(())
    }
}

/// Prints a line on stderr.
pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr().lock(), "{text}");
}

/// Exits as clap does for flags that cannot be used together.
pub(super) fn exit_with_usage_error(message: &str) -> ! {
    clap::Error::raw(
        clap::error::ErrorKind::ArgumentConflict,
        format!("{message}\n"),
    )
    .exit()
}

/// Prints errors and warnings on stderr.
pub(super) fn diagnostics(diagnostics: &Diagnostics) {
    let style = Style {
        has_colour: stderr_has_colour(),
    };
    let paragraphs: Vec<String> = diagnostics
        .iter()
        .map(|diagnostic| style.diagnostic(diagnostic))
        .collect();
    if !paragraphs.is_empty() {
        note(paragraphs.join("\n\n"));
    }
}

pub(super) fn stderr_has_colour() -> bool {
    io::stderr().is_terminal() && is_colour_wanted()
}

fn is_colour_wanted() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

impl Style {
    pub fn for_stdout() -> Self {
        Self {
            has_colour: io::stdout().is_terminal() && is_colour_wanted(),
        }
    }

    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.has_colour {
            format!("\x1b[{}m{text}\x1b[0m", colour as u8)
        } else {
            text.to_owned()
        }
    }

    /// Formats a diagnostic, with its first word in the colour of its severity.
    pub fn diagnostic(self, diagnostic: &Diagnostic) -> String {
        let text = diagnostic.to_string();
        let colour = if diagnostic.is_error() {
            Colour::Red
        } else {
            Colour::Yellow
        };
        let (severity, rest) = text.split_at(text.find(':').unwrap_or(0));
        self.paint(colour, severity) + rest
    }
}

/// Prints a table on stdout.
pub(super) fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    result(&table_lines(headings, rows).join("\n"))
}

/// Returns the lines of a table, with each column as wide as its widest cell.
pub(super) fn table_lines<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let mut all_rows = vec![headings.map(str::to_owned)];
    all_rows.extend(rows);
    let mut widths = [0; COLUMNS];
    for row in &all_rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut lines = Vec::new();
    for row in &all_rows {
        let line: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}   "))
            .collect();
        lines.push(line.trim_end().to_owned());
    }
    lines
}

/// Returns "1 node" or "2 nodes".
pub(super) fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Formats the time since an instant as kubectl does.
pub(super) fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    let Some(since) = since else {
        return "-".to_owned();
    };
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    }
}

/// Removes control characters. A node's reason may be the output of any program on that node.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
