//! A plan for a terminal.

use super::{remarks, sign, subjects, summary};
use crate::cli::output::{Colour, Style};
use crate::inspect::preview::{Item, Preview};

pub(super) fn of(preview: &Preview) -> String {
    let style = Style::of_results();
    let mut lines = Vec::new();
    for (kind, subject) in subjects(preview) {
        let [from, to] =
            [&subject.from, &subject.to].map(|name| name.as_deref().unwrap_or("nothing"));
        lines.push(style.paint(
            Colour::Bold,
            &format!("{kind} {}: {}", subject.name, subject.action),
        ));
        lines.push(format!("  {from} → {to}"));
        lines.extend(subject.changes.iter().flat_map(|item| of_item(item, style)));
        lines.extend(
            remarks(subject)
                .iter()
                .map(|remark| format!("  {remark}"))
                .chain([String::new()]),
        );
    }
    lines.extend(
        preview
            .notes
            .iter()
            .map(|note| format!("note: {note}"))
            .chain([summary(preview)]),
    );
    lines.join("\n")
}

fn of_item(item: &Item, style: Style) -> Vec<String> {
    let colour = |sign| match sign {
        Some('+') => Colour::Green,
        Some('-') => Colour::Red,
        Some('~') => Colour::Yellow,
        _ => Colour::Plain,
    };
    let part = |before: &str, items: &[String], after: &str| match items {
        [] => String::new(),
        _ => format!("{before}{}{after}", items.join(", ")),
    };
    let head = style.paint(
        colour(Some(sign(item))),
        &format!("{} {} {}", sign(item), item.kind, item.entry.escape_debug()),
    );
    let fields = part(" (", &item.fields, ")");
    let jobs = part(": ", &item.jobs, "");
    let configs = part("  [", &item.configs, "]");
    let diff = item.diff.iter().flat_map(|diff| diff.lines());
    let diff = diff.map(|line| format!("      {}", style.paint(colour(line.chars().next()), line)));
    [format!("  {head}{fields}  {}{jobs}{configs}", item.action)]
        .into_iter()
        .chain(diff)
        .collect()
}
