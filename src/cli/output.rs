//! Writing to the terminal or a pipe, without a panic when the reader has left.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};

use crate::disk::plain;
use crate::document::to_yaml;
use crate::model::Diagnostics;

pub(super) fn result(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{}", text.trim_end_matches('\n')).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow!("cannot write the result: {}", plain(&error)))
        }
        _ => Ok(()),
    }
}

pub(super) fn documents(all: impl IntoIterator<Item = serde_json::Value>) -> Result<()> {
    result(&all.into_iter().map(|document| to_yaml(&document)).collect::<Vec<_>>().join("---\n"))
}

pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr().lock(), "{text}");
}

pub(super) fn diagnostics(diagnostics: &Diagnostics) {
    let (has_colour, mut all) = (has_colour(), String::new());
    for diagnostic in diagnostics.iter() {
        let text = diagnostic.to_string();
        all += &match text.split_once(':').filter(|_| has_colour) {
            Some((severity, rest)) => {
                format!("\x1b[1;{}m{severity}\x1b[0m:{rest}\n\n", if diagnostic.is_error() { 31 } else { 33 })
            }
            None => text + "\n\n",
        };
    }
    if !all.is_empty() {
        note(all.trim_end());
    }
}

pub(super) fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub(super) fn table<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        cells.trim_end().to_owned()
    };
    result(&rows.iter().map(line).collect::<Vec<_>>().join("\n"))
}
