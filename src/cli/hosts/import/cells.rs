//! Turns the text of a cell into the value of a Host's field.
//!
//! This refuses what a spreadsheet has damaged. The Host's own reader checks the rest later.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::columns::{Column, ListField};
use crate::document::quoted;
use crate::model::{Identifier, is_object_name};

/// What a spreadsheet shows in place of a formula's result, or of a value too wide for its column.
const FORMULA_ERRORS: [&str; 8] = [
    "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#####",
];

/// A message and its help.
pub(super) type CellError = (String, &'static str);

/// Returns the value of a cell that is not empty.
pub(super) fn read(column: &Column, text: &str) -> Result<Value, CellError> {
    check_text(text)?;
    match column {
        Column::Name | Column::Pool => {
            // Host names have no case, and spreadsheets capitalise words by themselves.
            let name = text.to_lowercase();
            if !is_object_name(&name) {
                let message = format!("{} is not a valid name", quoted(text));
                return Err((message, "use letters, digits, `-` and `.`"));
            }
            Ok(name.into())
        }
        Column::Item(ListField::Address, _) => Ok(text.to_lowercase().into()),
        Column::Item(field, _) => match Identifier::parse(field.key(), text) {
            // People compare a serial number with the machine's label, so it keeps its case.
            Ok(Identifier::Serial(_)) => Ok(text.into()),
            Ok(identifier) => Ok(identifier.value().into()),
            Err((message, help)) => Err((message.replace("this", &quoted(text)), help)),
        },
        Column::Bmc => Ok(bmc_address(text).into()),
        Column::Disk => install_disk(text),
        Column::CredentialsName | Column::Label(_) | Column::Var(_) | Column::Ignored => {
            Ok(text.into())
        }
    }
}

fn check_text(text: &str) -> Result<(), CellError> {
    if holds_a_secret(text) {
        return Err((
            "this holds a password or a private key, which must not go into Git".to_owned(),
            "remove it, and keep it in a Secret",
        ));
    }
    if is_in_scientific_notation(text) {
        return Err((
            format!(
                "a spreadsheet has turned this into the number {}, and digits are lost",
                quoted(text)
            ),
            "format the column as text, enter the value again, and save the file again",
        ));
    }
    if FORMULA_ERRORS.iter().any(|error| text.starts_with(error)) {
        let message = format!("{} is a spreadsheet's error, and no value", quoted(text));
        return Err((message, "correct the cell, and save the file again"));
    }
    if text.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err(("this has a control character".to_owned(), "retype it"));
    }
    Ok(())
}

/// Whether the text has a private key, or is an address with `user:password@`.
fn holds_a_secret(text: &str) -> bool {
    let after_scheme = text.split_once("://").map_or(text, |(_, rest)| rest);
    let has_login = after_scheme.split_once('@').is_some_and(|(login, host)| {
        let is_user = |user: &str| user != "mailto" && !user.contains(['/', ' ']);
        // An image's digest follows an `@` too.
        !host.starts_with("sha256:")
            && login
                .split_once(':')
                .is_some_and(|(user, password)| is_user(user) && !password.starts_with(' '))
    });
    has_login || text.contains("PRIVATE KEY-----")
}

/// Whether the text is like `1.23E+11`, `1,23E+11` or `1E+11`. `123E11` may well be a real serial.
fn is_in_scientific_notation(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit());
    let Some((mantissa, exponent)) = text.split_once(['E', 'e']) else {
        return false;
    };
    let signed_exponent = exponent.strip_prefix('+');
    match mantissa.split_once(['.', ',']) {
        Some((whole, fraction)) => {
            whole.len() == 1
                && is_digits(whole)
                && is_digits(fraction)
                && is_digits(signed_exponent.unwrap_or(exponent))
        }
        None => is_digits(mantissa) && signed_exponent.is_some_and(is_digits),
    }
}

/// A BMC is often listed by its name or its address alone, in NetBox with a prefix length.
fn bmc_address(text: &str) -> String {
    if text.contains("://") {
        return text.to_owned();
    }
    let in_network = text.parse::<ipnet::IpNet>().map(|network| network.addr());
    match in_network.or_else(|_| text.parse()) {
        Ok(IpAddr::V4(address)) => format!("redfish://{address}"),
        Ok(IpAddr::V6(address)) => format!("redfish://[{address}]"),
        Err(_) => format!("redfish://{text}"),
    }
}

/// Reads a path, a WWN, a serial number, or conditions such as `minSizeGB=200, rotational=false`.
fn install_disk(text: &str) -> Result<Value, CellError> {
    let lower = text.to_lowercase();
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|start| lower.starts_with(start));
    if text.starts_with('/') {
        return Ok(text.into());
    }
    if text.contains('=') || text.contains(": ") {
        return disk_conditions(text.trim_matches(['{', '}']));
    }
    if starts_with_any(&["0x", "naa.", "eui."]) {
        return Ok(json!({"wwn": text}));
    }
    if (starts_with_any(&["sd", "vd", "xvd"]) && text.len() <= 4)
        || starts_with_any(&["nvme", "mmcblk", "dev/"])
    {
        let message = format!("{} is neither a path nor a serial number", quoted(text));
        return Err((message, "write a path in full, as in /dev/sda"));
    }
    Ok(json!({"serial": text}))
}

fn disk_conditions(text: &str) -> Result<Value, CellError> {
    let invalid = || {
        let message = format!("{} is not a list of conditions", quoted(text));
        (message, "write it as minSizeGB=200, rotational=false")
    };
    let mut selector = Map::new();
    for condition in text.split([',', ';']) {
        let (key, value) = condition.split_once(['=', ':']).ok_or_else(invalid)?;
        let value = value.trim().trim_matches(['"', '\'']);
        if value.contains('=') {
            return Err(invalid());
        }
        let typed = || serde_json::from_str(&value.to_lowercase()).map_err(|_| invalid());
        let (key, value) = match key.trim().to_lowercase().as_str() {
            "minsizegb" => ("minSizeGB".to_owned(), typed()?),
            "maxsizegb" => ("maxSizeGB".to_owned(), typed()?),
            "rotational" => ("rotational".to_owned(), typed()?),
            other => (other.to_owned(), Value::from(value)),
        };
        if selector.insert(key, value).is_some() {
            return Err(invalid());
        }
    }
    Ok(selector.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_and_bmcs_are_read_as_people_list_them() {
        for (column, text, value) in [
            (Column::Disk, "/dev/sda", json!("/dev/sda")),
            (Column::Disk, "123E11", json!({"serial": "123E11"})),
            (Column::Disk, "0x5000c5", json!({"wwn": "0x5000c5"})),
            (Column::Disk, "{serial: '007'}", json!({"serial": "007"})),
            (
                Column::Disk,
                "minsizegb=200; Rotational=FALSE",
                json!({"minSizeGB": 200, "rotational": false}),
            ),
            (Column::Bmc, "10.9.0.1/24", json!("redfish://10.9.0.1")),
            (Column::Bmc, "fd00::1", json!("redfish://[fd00::1]")),
            (Column::Bmc, "bmc-1:8443", json!("redfish://bmc-1:8443")),
        ] {
            assert_eq!(read(&column, text), Ok(value), "{text}");
        }
        for text in [
            "sda",
            "serial=a model=b",
            "minSizeGB=big",
            "1,2E+11",
            "#N/A",
        ] {
            assert!(read(&Column::Disk, text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_login_in_an_address_is_a_secret_and_other_uses_of_the_at_sign_are_not() {
        for text in ["redfish://root:calvin@10.9.0.1", "root:a/b@bmc"] {
            assert!(holds_a_secret(text), "{text}");
        }
        for text in ["a@example.com", "owner: a@b", "r:5000/os:1@sha256:ab"] {
            assert!(!holds_a_secret(text), "{text}");
        }
    }
}
