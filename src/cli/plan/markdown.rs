//! Formats a plan as Markdown, for a pull request. Text from a manifest is escaped, so it stays text.

use super::wording::{Section, notes, sections, sign, summary};
use crate::inspect::preview::{EntryChange, Preview};

pub(super) fn format(preview: &Preview) -> String {
    let mut blocks = vec![format!("**{}**", summary(preview))];
    for section in sections(preview) {
        let Section { kind, subject, .. } = section;
        blocks.push(format!(
            "### {kind} {}: {}",
            escape(&subject.name),
            subject.action
        ));
        if !subject.changes.is_empty() {
            blocks.push(table(&subject.changes));
        }
        let bullets: Vec<String> = notes(&section)
            .iter()
            .map(|note| format!("- {}", escape(note)))
            .collect();
        if !bullets.is_empty() {
            blocks.push(bullets.join("\n"));
        }
        for change in &subject.changes {
            if let Some(diff) = &change.diff {
                let fence = fence_around(diff);
                blocks.push(format!(
                    "{}\n\n{fence}diff\n{diff}{fence}",
                    escape(&change.entry)
                ));
            }
        }
    }
    for note in &preview.notes {
        blocks.push(format!("> {}", escape(note)));
    }
    blocks.join("\n\n")
}

fn table(changes: &[EntryChange]) -> String {
    let mut table = "| | entry | fields | action | set by |\n|---|---|---|---|---|".to_owned();
    for change in changes {
        let EntryChange { kind, action, .. } = change;
        let sign = sign(change);
        let entry = escape(&change.entry);
        let fields = escape(&change.fields.join(", "));
        let configs = escape(&change.configs.join(", "));
        table += &format!("\n| {sign} | {kind} {entry} | {fields} | {action} | {configs} |");
    }
    table
}

/// Returns a code fence that is longer than any run of backticks in the text.
fn fence_around(text: &str) -> String {
    let longest_run = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    "`".repeat(longest_run.max(2) + 1)
}

/// Puts each word that Markdown or a forge would act on, such as a mention, into a code span.
fn escape(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('`', "");
    let words: Vec<String> = text.split(' ').map(escape_word).collect();
    words.join(" ")
}

fn escape_word(word: &str) -> String {
    let is_harmless =
        |character: char| character.is_alphanumeric() || " /.,:;-()=→'".contains(character);
    if word.chars().all(is_harmless) && !word.contains("://") {
        return word.to_owned();
    }
    format!("`{}`", word.replace('\\', "\\\\").replace('|', "\\|"))
}
