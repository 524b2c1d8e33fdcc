//! A plan for a pull request. Whatever a manifest says stays text there.

use super::{remarks, sign, subjects, summary};
use crate::inspect::preview::Preview;

pub(super) fn of(preview: &Preview) -> String {
    let mut blocks = vec![format!("**{}**", summary(preview))];
    for (kind, subject) in subjects(preview) {
        blocks.push(format!(
            "### {kind} {}: {}",
            plain(&subject.name),
            subject.action
        ));
        let rows = subject.changes.iter().map(|item| {
            let [entry, fields, configs] = [
                item.entry.clone(),
                item.fields.join(", "),
                item.configs.join(", "),
            ]
            .map(|it| plain(&it));
            format!(
                "\n| {} | {} {entry} | {fields} | {} | {configs} |",
                sign(item),
                item.kind,
                item.action
            )
        });
        let head = "| | entry | fields | action | set by |\n|---|---|---|---|---|";
        blocks.extend(
            (!subject.changes.is_empty()).then(|| head.to_owned() + &String::from_iter(rows)),
        );
        blocks.push(
            Vec::from_iter(
                remarks(subject)
                    .iter()
                    .map(|remark| format!("- {}", plain(remark))),
            )
            .join("\n"),
        );
        for (item, diff) in subject
            .changes
            .iter()
            .filter_map(|item| Some((item, item.diff.as_ref()?)))
        {
            let fence = "`".repeat(
                diff.split(|c| c != '`')
                    .map(str::len)
                    .max()
                    .unwrap_or(0)
                    .max(2)
                    + 1,
            );
            blocks.push(format!(
                "{}\n\n{fence}diff\n{diff}{fence}",
                plain(&item.entry)
            ));
        }
    }
    blocks.extend(
        preview
            .notes
            .iter()
            .map(|note| format!("> {}", plain(note))),
    );
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

/// As a code span where it has anything that Markdown or a forge would act on, such as a mention.
fn plain(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('`', "");
    let is_inert = |c: char| c.is_alphanumeric() || " /.,:;-()=→'".contains(c);
    let word = |word: &str| match word.chars().all(is_inert) && !word.contains("://") {
        true => word.to_owned(),
        false => format!("`{}`", word.replace('\\', "\\\\").replace('|', "\\|")),
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}
