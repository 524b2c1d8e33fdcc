//! What each column of a sheet stands for, by its heading or by `--column`.

use std::fmt;

use crate::document::quoted;

/// Parts of a heading that say that its column is secret.
const SECRET_PARTS: [&str; 10] = [
    "passw",
    "passphrase",
    "passcode",
    "kennwort",
    "pwd",
    "secret",
    "token",
    "credential",
    "privatekey",
    "apikey",
];
/// These say so only at the end of a word or as a whole one, since `passthrough` and `pwr` do not.
const SECRET_ENDINGS: [&str; 5] = ["pass", "pw", "psk", "creds", "privkey"];

/// A field of a Host that takes several values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ListField {
    Mac,
    Uuid,
    Serial,
    Address,
}

impl ListField {
    pub const ALL: [Self; 4] = [Self::Mac, Self::Uuid, Self::Serial, Self::Address];

    /// The name of both the column and the Host's field.
    pub fn key(self) -> &'static str {
        match self {
            Self::Mac => "mac",
            Self::Uuid => "uuid",
            Self::Serial => "serial",
            Self::Address => "address",
        }
    }
}

/// The meaning of a column. Its text form is the heading that has this meaning.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Column {
    Name,
    Pool,
    /// One value of a list, with the number in its heading. `mac` has the number 1.
    Item(ListField, u16),
    Bmc,
    /// Given by a flag, and never by a heading, since a sheet's credentials may be a password.
    CredentialsName,
    Disk,
    Label(String),
    Var(String),
    Ignored,
}

impl Column {
    /// Parses one of our own headings, in any case. The key of a label or a variable keeps its case.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some((prefix, key)) = text.split_once('.') {
            if key.is_empty() || key.contains(char::is_whitespace) {
                return None;
            }
            return match prefix.to_lowercase().as_str() {
                "label" | "labels" => Some(Self::Label(key.to_owned())),
                "var" | "vars" => Some(Self::Var(key.to_owned())),
                _ => None,
            };
        }
        let text = text.to_lowercase();
        match text.as_str() {
            "name" => return Some(Self::Name),
            "pool" => return Some(Self::Pool),
            "bmc" => return Some(Self::Bmc),
            "disk" => return Some(Self::Disk),
            _ => {}
        }
        ListField::ALL.into_iter().find_map(|field| {
            let number = match text.strip_prefix(field.key())? {
                "" => 1,
                rest => rest.trim_start_matches([' ', '_', '-']).parse().ok()?,
            };
            Some(Self::Item(field, number))
        })
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name => f.write_str("name"),
            Self::Pool => f.write_str("pool"),
            Self::Item(field, 1) => f.write_str(field.key()),
            Self::Item(field, number) => write!(f, "{}{number}", field.key()),
            Self::Bmc => f.write_str("bmc"),
            Self::CredentialsName => f.write_str("--credentials-name"),
            Self::Disk => f.write_str("disk"),
            Self::Label(key) => write!(f, "label.{key}"),
            Self::Var(name) => write!(f, "vars.{name}"),
            Self::Ignored => f.write_str("ignore"),
        }
    }
}

/// One `--column OURS=THEIRS`.
#[derive(Debug, Clone)]
pub(super) struct Mapping {
    ours: Column,
    theirs: String,
}

impl Mapping {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (ours, theirs) = text
            .split_once('=')
            .ok_or("write it as OURS=THEIRS, such as serial=\"Serial number\"")?;
        let ours = match ours.trim() {
            "ignore" => Column::Ignored,
            ours => Column::parse(ours).ok_or(
                "before the `=`, give name, pool, mac, mac2, uuid, serial, address, address2, \
                 bmc, disk, label.KEY, vars.NAME or ignore",
            )?,
        };
        let theirs = theirs.trim().to_owned();
        Ok(Self { ours, theirs })
    }

    fn is_for(&self, heading: &str) -> bool {
        words(&self.theirs) == words(heading)
    }
}

/// Returns the column that `--column` or our own headings give this heading.
fn known_column(heading: &str, mappings: &[Mapping]) -> Option<Column> {
    if let Some(mapping) = mappings.iter().find(|mapping| mapping.is_for(heading)) {
        return Some(mapping.ours.clone());
    }
    let column = Column::parse(&heading.to_lowercase())?;
    // With `--column name=Hostname`, a column `Name` is just one more variable.
    let is_taken = mappings.iter().any(|mapping| mapping.ours == column);
    (!is_taken).then_some(column)
}

/// Returns how many known headings a row has, or 0 if it has none for the Hosts' names.
pub(super) fn rate_header(cells: &[String], mappings: &[Mapping]) -> usize {
    let filled = cells.iter().filter(|cell| !cell.is_empty());
    let known: Vec<Column> = filled
        .filter_map(|cell| known_column(cell, mappings))
        .collect();
    if known.contains(&Column::Name) {
        known.len()
    } else {
        0
    }
}

/// Returns the meaning of each heading, which is `None` for an empty one, and the header's errors.
/// Each error is a message and its help.
pub(super) fn read_header(
    headings: &[String],
    mappings: &[Mapping],
) -> (Vec<Option<Column>>, Vec<(String, String)>) {
    let mut columns: Vec<Option<Column>> = Vec::new();
    let mut errors = Vec::new();
    for heading in headings {
        let mut column = known_column(heading, mappings);
        if column.is_none() && !heading.is_empty() {
            column = Some(Column::Var(variable_name(heading)));
        }
        if let Some(meaning) = &column
            && let Err(error) = check_column(heading, meaning, &columns)
        {
            errors.push(error);
            column = Some(Column::Ignored);
        }
        columns.push(column);
    }
    for mapping in mappings {
        let theirs = quoted(&mapping.theirs);
        let same_heading = mappings
            .iter()
            .filter(|other| other.is_for(&mapping.theirs));
        if !headings.iter().any(|heading| mapping.is_for(heading)) {
            let all: Vec<String> = headings.iter().map(|heading| quoted(heading)).collect();
            let help = format!("the columns are {}", all.join(", "));
            errors.push((format!("there is no column {theirs}"), help));
        } else if same_heading.count() > 1 {
            let message = format!("--column names the column {theirs} more than once");
            errors.push((message, "keep one".to_owned()));
        }
    }
    (columns, errors)
}

fn check_column(
    heading: &str,
    column: &Column,
    earlier: &[Option<Column>],
) -> Result<(), (String, String)> {
    if *column == Column::Ignored {
        return Ok(());
    }
    let shown = quoted(heading);
    let flag_value = crate::boot::quote::for_shell(&heading.escape_debug().to_string());
    let leave_out = format!("leave it out with --column ignore={flag_value}");
    if looks_secret(heading) {
        return Err((
            format!("the column {shown} looks like a password, which must not go into Git"),
            format!("keep its values in a Secret, and delete the column or {leave_out}"),
        ));
    }
    if *column == Column::Var(String::new()) {
        return Err((
            format!("the heading {shown} gives no name for a variable"),
            format!("name it with --column vars.NAME={flag_value}, or {leave_out}"),
        ));
    }
    if earlier.iter().flatten().any(|other| other == column) {
        return Err((
            format!("the column {shown} is the second that stands for `{column}`"),
            "rename or delete one of them".to_owned(),
        ));
    }
    Ok(())
}

fn words(heading: &str) -> Vec<String> {
    heading.split_whitespace().map(str::to_lowercase).collect()
}

/// Turns `Asset tag` into `asset_tag`, which a template can name.
fn variable_name(heading: &str) -> String {
    let lower = heading.to_lowercase();
    let parts = lower.split(|c: char| !c.is_alphanumeric());
    let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
    parts.join("_")
}

fn looks_secret(heading: &str) -> bool {
    let name = variable_name(heading);
    let joined = name.replace('_', "");
    let has_secret_ending = |word: &str| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word != "bypass" && SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    let is_key = name.ends_with("key") && !joined.contains("pub") && !joined.contains("ssh");
    SECRET_PARTS.iter().any(|part| joined.contains(part))
        || name.split('_').any(has_secret_ending)
        || is_key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_of_secrets_are_told_from_others() {
        for heading in [
            "Password",
            "BMC_PASS",
            "iDRAC pw",
            "rootpw",
            "ipmiPasswd",
            "Passwort",
            "Join token",
            "WireGuard key",
            "SSH private key",
            "label.secret",
        ] {
            assert!(looks_secret(heading), "{heading}");
        }
        for heading in ["GPU passthrough", "PWR", "bypass", "Public key", "Keyboard"] {
            assert!(!looks_secret(heading), "{heading}");
        }
    }
}
