//! What a machine is known by: a MAC address, its UUID or its serial number, each in one spelling.

use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_SERIAL_BYTES: usize = 128;

/// What boards say when their maker has filled in nothing. Many machines share each.
const PLACEHOLDERS: [&str; 13] = [
    "00:00:00:00:00:00",
    "ff:ff:ff:ff:ff:ff",
    "00000000-0000-0000-0000-000000000000",
    "ffffffff-ffff-ffff-ffff-ffffffffffff",
    "03000200-0400-0500-0006-000700080009",
    "to be filled by o.e.m.",
    "default string",
    "system serial number",
    "not specified",
    "not applicable",
    "0123456789",
    "none",
    "0",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Identifier {
    Mac(String),
    Uuid(String),
    Serial(String),
}

impl Identifier {
    /// As a Host's `match` and a request's query spell them.
    pub const KEYS: [&str; 3] = ["mac", "uuid", "serial"];

    /// Fails with what is wrong, and what to do.
    pub fn read(key: &str, text: &str) -> Result<Self, (&'static str, &'static str)> {
        let text = text.trim().to_lowercase();
        match key {
            "mac" => mac(&text)
                .map(Self::Mac)
                .ok_or(("this is not a MAC address", "write it as 52:54:00:aa:bb:07")),
            "uuid" => uuid(&text)
                .map(Self::Uuid)
                .ok_or(("this is not a UUID", "write all of its 32 hex digits")),
            _ => serial(&text).map(Self::Serial).ok_or((
                "this is not a serial number",
                "write one line of at most 128 bytes",
            )),
        }
    }

    pub fn is_placeholder(&self) -> bool {
        PLACEHOLDERS.contains(&self.value())
    }

    pub fn key(&self) -> &'static str {
        match self {
            Self::Mac(_) => "mac",
            Self::Uuid(_) => "uuid",
            Self::Serial(_) => "serial",
        }
    }

    pub fn value(&self) -> &str {
        let (Self::Mac(value) | Self::Uuid(value) | Self::Serial(value)) = self;
        value
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key(), self.value())
    }
}

fn mac(text: &str) -> Option<String> {
    let groups: Vec<&str> = text.split([':', '-', '.', ' ']).collect();
    let digits = match groups[..] {
        // Some tools leave out leading zeros.
        [_, _, _, _, _, _] if groups.iter().all(|group| matches!(group.len(), 1 | 2)) => {
            groups.iter().map(|group| format!("{group:0>2}")).collect()
        }
        _ => groups.concat(),
    };
    let bytes = hex::decode(digits).ok().filter(|bytes| bytes.len() == 6)?;
    Some(
        bytes
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":"),
    )
}

fn uuid(text: &str) -> Option<String> {
    let digits = text.replace(['-', '{', '}', ' '], "");
    hex::decode(&digits)
        .ok()
        .filter(|bytes| bytes.len() == 16)?;
    Some(
        [0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|group| &digits[group])
            .join("-"),
    )
}

fn serial(text: &str) -> Option<String> {
    let is_fit = (1..=MAX_SERIAL_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then(|| text.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_one_identifier() {
        let read = |key, text| {
            Identifier::read(key, text)
                .ok()
                .filter(|it| !it.is_placeholder())
                .map(|it| it.to_string())
        };
        for text in [
            "52:54:00:AA:BB:07",
            "52-54-00-aa-bb-07",
            "5254.00aa.bb07",
            " 525400aabb07\n",
            "52:54:0:aa:bb:7",
        ] {
            assert_eq!(
                read("mac", text).as_deref(),
                Some("mac=52:54:00:aa:bb:07"),
                "{text}"
            );
        }
        assert_eq!(
            read("uuid", "{4C4C4544004E3110804AB7C04F4B3432}").as_deref(),
            Some("uuid=4c4c4544-004e-3110-804a-b7c04f4b3432")
        );
        assert_eq!(
            read("serial", " VMware-42  1A ").as_deref(),
            Some("serial=vmware-42 1a")
        );
        for (key, text) in [
            ("mac", "52:54:00:aa:bb"),
            ("mac", "52:54:00:aa:bb:zz"),
            ("mac", "0:0:0:0:0:0"),
            ("uuid", "é0000000000000000000000000000000"),
            ("serial", "To Be Filled By O.E.M."),
            ("serial", "a\nb"),
            ("serial", " "),
        ] {
            assert_eq!(read(key, text), None, "{text}");
        }
    }
}
