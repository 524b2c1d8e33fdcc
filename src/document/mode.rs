//! Reads a file's permission bits.
//!
//! JSON has only decimal numbers, so `644` for `0644` is the commonest mistake in a config. A
//! decimal number is reported if it is an odd mode as it stands and a usual one when read as octal.

use std::ops::RangeInclusive;

use super::disclose::found;
use super::{Data, DocNode, Level, Report, Schema, shown};

const VALID_MODES: RangeInclusive<i64> = 0..=0o7777;

/// Reads `420`, YAML's `0644` and the text `"0644"` alike. Returns `None` for an invalid mode.
pub(super) fn read(node: &DocNode<'_>, report: &mut Report) -> Option<i64> {
    if let Data::Text(text) = &node.data {
        return read_quoted(text, report);
    }
    let Some(mode) = node.integer() else {
        let found = found(node, &Schema::Mode, &report.here);
        let message = format!("expected a mode, found {found}");
        report.error("", message, "write it in octal, as 0644");
        return None;
    };
    let is_valid = VALID_MODES.contains(&mode);
    let is_decimal = !node.text().is_some_and(|text| text.starts_with('0'));
    if is_decimal
        && !is_usual(mode)
        && let Some(intended) = intended_octal(mode)
    {
        let level = if is_valid {
            Level::Strict
        } else {
            Level::Error
        };
        let message = format!("mode {mode} is a decimal number, and means 0{mode:o}");
        let help = format!(
            "write 0{intended:o} or {intended}; if you do mean it, write \"0{mode:o}\" in quotes"
        );
        report.add(level, "", message, help);
    } else if is_decimal && mode == 500 {
        // This is the one number that is a usual mode both ways, and is rarely meant as decimal.
        let message = "mode 500 is a decimal number, and means 0764";
        report.warn("", message, "write 0500, or 0764 if you mean that");
    } else if !is_valid {
        let written = node.text().map_or(mode.to_string(), str::to_owned);
        report_out_of_range(&written, report);
    }
    is_valid.then_some(mode)
}

/// Reads the number's decimal digits as octal, if that is what its author is likely to have meant.
fn intended_octal(mode: i64) -> Option<i64> {
    let octal = i64::from_str_radix(&mode.to_string(), 8).ok()?;
    // As they stand, these numbers set the sticky bit, which is hardly ever wanted.
    let is_accidentally_sticky = (512..=777).contains(&mode);
    (is_usual(octal) || is_accidentally_sticky).then_some(octal)
}

fn read_quoted(text: &str, report: &mut Report) -> Option<i64> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    let mode = match i64::from_str_radix(digits, 8) {
        // Without a leading zero, "420" may be decimal, while "644" can only be octal.
        Ok(mode) if text.starts_with('0') || is_usual(mode) => mode,
        _ => {
            let help = "write 0644, \"0644\" or 420";
            report.error("", format!("{} is not an octal mode", shown(text)), help);
            return None;
        }
    };
    if !VALID_MODES.contains(&mode) {
        report_out_of_range(text, report);
        return None;
    }
    Some(mode)
}

fn report_out_of_range(written: &str, report: &mut Report) {
    let help = "give the permission bits alone, as 0644";
    let message = format!("the mode {} is outside 0 to 07777", shown(written));
    report.error("", message, help);
}

/// Whether people use such a mode: the owner can read, nobody can write without reading, the group
/// has no more than the owner, and others have no more than the group.
fn is_usual(mode: i64) -> bool {
    const READ: i64 = 4;
    const WRITE: i64 = 2;
    let user = (mode >> 6) & 7;
    let group = (mode >> 3) & 7;
    let other = mode & 7;
    let is_write_only = |bits: i64| bits & (READ | WRITE) == WRITE;
    VALID_MODES.contains(&mode)
        && user & READ != 0
        && ![user, group, other].into_iter().any(is_write_only)
        && group & !user == 0
        && other & !group == 0
}
