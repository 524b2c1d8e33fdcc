//! Lays out tables and sentences so that they fit a terminal. Nothing is cut off, and no word is
//! split, so that every name can be pasted.

const MAX_WIDTH: usize = 100;
const GAP: usize = 3;
/// How much further a continued line is indented.
const CONTINUATION: usize = 4;

/// Returns the text of the headings, and then that of each row. A cell that is too wide for its
/// column ends its line or takes lines of its own, so the text of a row may have line breaks.
pub(super) fn fitted_table<const COLUMNS: usize>(
    indent: usize,
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let mut all_rows = vec![headings.map(str::to_owned)];
    all_rows.extend(rows);
    let widths = column_widths(&all_rows, MAX_WIDTH - indent - GAP * (COLUMNS - 1));
    all_rows
        .iter()
        .map(|row| row_text(indent, row, &widths))
        .collect()
}

/// Narrows the widest column to its next widest cell, until all columns fit into `room`.
fn column_widths<const COLUMNS: usize>(
    rows: &[[String; COLUMNS]],
    room: usize,
) -> [usize; COLUMNS] {
    let heading_width = |column: usize| width(&rows[0][column]);
    let widest_below = |column: usize, limit: usize| {
        let widths = rows.iter().map(|row| width(&row[column]));
        widths.filter(|width| *width < limit).max().unwrap_or(0)
    };
    let mut widths = std::array::from_fn(|column| widest_below(column, usize::MAX));
    while widths.iter().sum::<usize>() > room {
        let can_narrow = (0..COLUMNS).filter(|&column| widths[column] > heading_width(column));
        let Some(column) = can_narrow.max_by_key(|&column| widths[column]) else {
            break;
        };
        widths[column] = widest_below(column, widths[column]);
    }
    widths
}

fn row_text(indent: usize, cells: &[String], widths: &[usize]) -> String {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut start = indent;
    for (index, (cell, column_width)) in cells.iter().zip(widths).enumerate() {
        let fits = start + width(cell) <= MAX_WIDTH;
        let is_start_taken = width(&line) + GAP > start;
        if !line.is_empty() && (!fits || is_start_taken) {
            lines.push(std::mem::take(&mut line));
        }
        if fits {
            line += &" ".repeat(start - width(&line));
            line += cell;
        } else if index == 0 {
            lines.push(wrapped(indent, cell));
        } else {
            lines.push(wrap_words(
                indent + CONTINUATION,
                indent + CONTINUATION,
                cell,
            ));
        }
        start += column_width + GAP;
    }
    lines.push(line);
    lines.join("\n").trim_end().to_owned()
}

/// Returns the text with line breaks where it needs them. The lines after the first are indented further.
pub(super) fn wrapped(indent: usize, text: &str) -> String {
    wrap_words(indent, indent + CONTINUATION, text)
}

fn wrap_words(first_indent: usize, later_indent: usize, text: &str) -> String {
    let mut words = words(text, MAX_WIDTH - later_indent).into_iter();
    let mut lines = Vec::new();
    let mut line = " ".repeat(first_indent) + words.next().unwrap_or_default();
    for word in words {
        if width(&line) + 1 + width(word) > MAX_WIDTH {
            lines.push(line);
            line = " ".repeat(later_indent);
        } else {
            line.push(' ');
        }
        line += word;
    }
    lines.push(line);
    lines.join("\n")
}

/// Splits text at its spaces. A command in backticks stays one word if it fits into `room`.
fn words(text: &str, room: usize) -> Vec<&str> {
    let mut is_in_command = false;
    let phrases = text.split(|character| {
        is_in_command ^= character == '`';
        character == ' ' && !is_in_command
    });
    let mut words = Vec::new();
    for phrase in phrases {
        if width(phrase) <= room {
            words.push(phrase);
        } else {
            words.extend(phrase.split(' '));
        }
    }
    words
}

fn width(text: &str) -> usize {
    text.chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rows: &[[&str; 3]]) -> Vec<String> {
        let rows = rows.iter().map(|row| row.map(str::to_owned));
        fitted_table(2, ["NODE", "STEP", "BLOCKED BY"], rows)
    }

    #[test]
    fn a_long_name_or_reason_gets_lines_of_its_own_and_the_other_rows_stay_short() {
        let name = "n".repeat(90);
        let start = "word ".repeat(17);
        let reason = format!("{start}`pilotlight retry worker` helps");
        let rows = [
            ["a", "done", "-"],
            [&name, "failed", "why"],
            ["b", "failed", &reason],
        ];
        assert_eq!(
            table(&rows),
            [
                "  NODE   STEP     BLOCKED BY".to_owned(),
                "  a      done     -".to_owned(),
                format!("  {name}\n         failed   why"),
                format!(
                    "  b      failed\n      {}\n      `pilotlight retry worker` helps",
                    start.trim_end()
                ),
            ]
        );
    }

    #[test]
    fn no_word_is_lost_and_no_line_is_too_wide_unless_one_word_is() {
        for name_length in (1..120).step_by(7) {
            for word_count in 1..60 {
                let name = "n".repeat(name_length);
                let reason = vec!["wörd"; word_count].join(" ");
                let row = [name.as_str(), "draining", &reason];
                let text = table(&[row]).remove(1);
                assert_eq!(
                    Vec::from_iter(text.split_whitespace()).join(" "),
                    row.join(" ")
                );
                for line in text.lines() {
                    assert!(width(line) <= MAX_WIDTH || line.trim() == name, "{text}");
                }
            }
        }
    }
}
