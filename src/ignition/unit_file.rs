//! Unit files, as far as Ignition's validator reads them.

/// Ignition refuses a line once this many bytes hold no line end.
const LINE_LIMIT: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("line {0} of the contents opens a section and has no `]`")]
    UnclosedSection(usize),
    #[error("line {0} of the contents has text after its `]`")]
    TextAfterSection(usize),
    #[error("line {0} of the contents has no `=`")]
    NoEquals(usize),
    #[error("line {0} of the contents is {LINE_LIMIT} bytes or longer")]
    LineTooLong(usize),
}

impl Fault {
    pub fn help(self) -> &'static str {
        match self {
            Self::UnclosedSection(_) | Self::TextAfterSection(_) => {
                "a section's name stands alone on its line, as [Unit]; in YAML, start the contents with `|`"
            }
            Self::NoEquals(_) => {
                "write Key=value; a line that goes on from the one above needs a `\\` there"
            }
            Self::LineTooLong(_) => {
                "continue it on the next line with `\\`, or move it into a script"
            }
        }
    }
}

/// Checks the syntax, and tells whether an `[Install]` section has any option.
pub(super) fn is_installable(contents: &str) -> Result<bool, Fault> {
    let mut section = None;
    let mut installable = false;
    let mut continued = false;
    for (number, whole) in (1..).zip(contents.split('\n')) {
        let line = match section {
            _ if continued => whole,
            Some(_) => whole.trim_start(),
            None => whole.trim_start_matches(|c| !matches!(c, '[' | '#' | ';')),
        };
        if line.trim_end_matches('\r').len() >= LINE_LIMIT {
            return Err(Fault::LineTooLong(number));
        }
        if continued {
            continued = line.ends_with('\\');
        } else if line.starts_with(['#', ';']) {
            continued = line.strip_suffix(' ').unwrap_or(line).ends_with('\\');
        } else if let Some(header) = line.strip_prefix('[') {
            let (name, rest) = header
                .split_once(']')
                .ok_or(Fault::UnclosedSection(number))?;
            if !rest.trim().is_empty() {
                return Err(Fault::TextAfterSection(number));
            }
            section = Some(name);
        } else if !line.is_empty() {
            line.split_once('=')
                .filter(|(key, _)| !key.contains('\r'))
                .ok_or(Fault::NoEquals(number))?;
            installable |= section == Some("Install");
            continued = line.ends_with('\\');
        }
    }
    Ok(installable)
}
