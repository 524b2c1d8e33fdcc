//! Formats a plan for a terminal: a heading for each pool or Host, and a line for each change.

use super::wording::{Section, notes, sections, sign, summary};
use crate::cli::output::{Colour, Style};
use crate::inspect::preview::{EntryChange, Preview};

pub(super) fn format(preview: &Preview) -> String {
    let style = Style::for_stdout();
    let mut lines = Vec::new();
    for section in sections(preview) {
        let Section { kind, subject, .. } = section;
        let heading = format!("{kind} {}: {}", subject.name, subject.action);
        lines.push(style.paint(Colour::Bold, &heading));
        let from = subject.from.as_deref().unwrap_or("nothing");
        let to = subject.to.as_deref().unwrap_or("nothing");
        lines.push(format!("  {from} → {to}"));
        for change in &subject.changes {
            lines.push(change_line(change, style));
            for line in change.diff.as_deref().unwrap_or_default().lines() {
                let colour = line.chars().next().map_or(Colour::Plain, colour_of_sign);
                lines.push(format!("      {}", style.paint(colour, line)));
            }
        }
        for note in notes(&section) {
            lines.push(format!("  {note}"));
        }
        lines.push(String::new());
    }
    for note in &preview.notes {
        lines.push(format!("note: {note}"));
    }
    lines.push(summary(preview));
    lines.join("\n")
}

fn change_line(change: &EntryChange, style: Style) -> String {
    let sign = sign(change);
    let entry = format!("{sign} {} {}", change.kind, change.entry.escape_debug());
    let mut line = format!("  {}", style.paint(colour_of_sign(sign), &entry));
    if !change.fields.is_empty() {
        line += &format!(" ({})", change.fields.join(", "));
    }
    line += &format!("  {}", change.action);
    if !change.jobs.is_empty() {
        line += &format!(": {}", change.jobs.join(", "));
    }
    if !change.configs.is_empty() {
        line += &format!("  [{}]", change.configs.join(", "));
    }
    line
}

fn colour_of_sign(sign: char) -> Colour {
    match sign {
        '+' => Colour::Green,
        '-' => Colour::Red,
        '~' => Colour::Yellow,
        _ => Colour::Plain,
    }
}
