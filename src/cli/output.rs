//! Writing to the terminal or a pipe, without a panic when the reader has left.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use crate::document::to_yaml;
use crate::model::{Diagnostic, Diagnostics};
use crate::sys::disk::io_error_text;

static HAS_NO_READER: AtomicBool = AtomicBool::new(false);

/// The result has said it all, and only the exit status is left.
#[derive(Debug, thiserror::Error)]
#[error("the command has failed")]
pub(super) struct Said;

#[derive(Clone, Copy)]
pub(super) struct Style {
    has_colour: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Colour {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub(super) fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{}", text.trim_end_matches('\n')).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(anyhow!(
            "cannot write the result: {}",
            io_error_text(&error)
        )),
        outcome => {
            HAS_NO_READER.store(outcome.is_err(), Relaxed);
            Ok(())
        }
    }
}

pub(super) fn has_no_reader() -> bool {
    HAS_NO_READER.load(Relaxed)
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    result(&serde_json::to_string_pretty(value)?)
}

pub(super) fn documents(all: impl IntoIterator<Item = serde_json::Value>) -> Result<()> {
    result(
        &all.into_iter()
            .map(|document| to_yaml(&document))
            .collect::<Vec<_>>()
            .join("---\n"),
    )
}

pub(super) fn fail_if(has_failed: bool) -> Result<()> {
    if has_failed { Err(Said.into()) } else { Ok(()) }
}

pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr().lock(), "{text}");
}

pub(super) fn diagnostics(diagnostics: &Diagnostics) {
    let style = Style {
        has_colour: has_colour(),
    };
    let all = Vec::from_iter(
        diagnostics
            .iter()
            .map(|diagnostic| style.diagnostic(diagnostic)),
    );
    if !all.is_empty() {
        note(all.join("\n\n"));
    }
}

pub(super) fn has_colour() -> bool {
    io::stderr().is_terminal() && is_colour_wanted()
}

fn is_colour_wanted() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

impl Style {
    pub fn of_results() -> Self {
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

pub(super) fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    result(&columns(headings, rows).join("\n"))
}

/// The lines of a table.
pub(super) fn columns<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let rows: Vec<_> = [headings.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}   "))
            .collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// In kubectl's manner.
pub(super) fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    match since.map(|since| now.duration_since(since).as_secs().max(0)) {
        None => "-".to_owned(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86400),
    }
}
