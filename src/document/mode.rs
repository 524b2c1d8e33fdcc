//! Permission bits. JSON has only decimal numbers, so `644` is the commonest mistake in a config.

use super::{Data, Node, Report};

/// Reads `420`, YAML's `0644` and the text `"0644"` alike.
pub(super) fn read(node: &Node<'_>, report: &mut Report) -> Option<i64> {
    if let Data::Text(text) = &node.data {
        return read_quoted(text, report);
    }
    let Some(mode) = node.integer() else {
        report.error(
            "",
            format!("expected a mode, found {}", node.kind()),
            "write it in octal, as 0644",
        );
        return None;
    };
    let in_range = (0..=0o7777).contains(&mode);
    let meant = i64::from_str_radix(&mode.to_string(), 8)
        .ok()
        .filter(|&meant| is_usual(meant) || (512..=777).contains(&mode));
    let written_in_octal = node.text().is_some_and(|text| text.starts_with('0'));
    match meant {
        Some(meant) if !is_usual(mode) && !written_in_octal => {
            let message = format!("mode {mode} is a decimal number, and means 0{mode:o}");
            let help = format!(
                "write 0{meant:o} or {meant}; if you do mean it, write \"0{mode:o}\" in quotes"
            );
            if in_range {
                report.strict("", message, help)
            } else {
                report.error("", message, help)
            };
        }
        // The one number that is a usual mode in both readings and is not in common use as it stands.
        Some(_) if mode == 500 && !written_in_octal => {
            report.warn(
                "",
                "mode 500 is a decimal number, and means 0764",
                "write 0500, or 0764 if you mean that",
            );
        }
        _ if !in_range => out_of_range(report),
        _ => {}
    }
    in_range.then_some(mode)
}

fn read_quoted(text: &str, report: &mut Report) -> Option<i64> {
    let digits = text.strip_prefix("0o").unwrap_or(text);
    // Without the leading zero, "420" may be decimal; "644" can only be octal.
    match i64::from_str_radix(digits, 8)
        .ok()
        .filter(|&mode| text.starts_with('0') || is_usual(mode))
    {
        Some(mode @ 0..=0o7777) => return Some(mode),
        Some(_) => out_of_range(report),
        None => {
            _ = report.error(
                "",
                "this text is not an octal mode",
                "write 0644, \"0644\" or 420",
            )
        }
    }
    None
}

fn out_of_range(report: &mut Report) {
    report.error(
        "",
        "the mode is outside 0 to 07777",
        "give the permission bits alone, as 0644",
    );
}

/// The owner can read, nobody writes what they cannot read, and no class has more than the one before.
fn is_usual(mode: i64) -> bool {
    let [user, group, other] = [6, 3, 0].map(|shift| mode >> shift & 7);
    let writes_blind = [user, group, other].iter().any(|class| class & 6 == 2);
    (0..=0o7777).contains(&mode)
        && user & 4 != 0
        && !writes_blind
        && group & !user == 0
        && other & !group == 0
}
