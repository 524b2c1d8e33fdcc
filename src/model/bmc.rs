//! A machine's management controller, and where its Redfish service is.

use serde::Deserialize;
use url::Url;

/// The names that Metal3 has for Redfish. All are the same for power.
const REDFISH_SCHEMES: [&str; 7] = [
    "redfish",
    "idrac-redfish",
    "ilo5-redfish",
    "redfish-virtualmedia",
    "idrac-virtualmedia",
    "ilo5-virtualmedia",
    HTTP_BOOT_SCHEME,
];
const HTTP_BOOT_SCHEME: &str = "redfish-uefihttp";

/// A Host's `bmc`, as it was written. A mistake in it must not keep the machine from its config, so
/// it is parsed only for use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Bmc {
    pub address: String,
    /// The name of the secret with its `username` and `password`.
    pub credentials_name: Option<String>,
    /// The hash of its certificate.
    pub fingerprint: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RedfishAddress {
    /// An http or https URL. Its path names the system, or is `/`.
    pub url: Url,
    /// The machine's network boot is UEFI's HTTP boot, and not PXE.
    pub boots_by_http: bool,
}

impl Bmc {
    /// The error never quotes the address, which may have a password in it.
    pub fn redfish_address(&self) -> Result<RedfishAddress, &'static str> {
        const NOT_REDFISH: &str =
            "only Redfish is supported, so the address must start with redfish://";
        let (scheme, rest) = self.address.trim().split_once("://").ok_or(NOT_REDFISH)?;
        let scheme = scheme.to_ascii_lowercase();
        let (name, transport) = scheme.split_once('+').unwrap_or((&scheme, "https"));
        let is_redfish = REDFISH_SCHEMES.contains(&name) || scheme == "https";
        if !is_redfish || !["http", "https"].contains(&transport) {
            return Err(NOT_REDFISH);
        }
        if rest.contains('@') {
            return Err("the address must have no login in it; give `credentialsName`");
        }
        let url = Url::parse(&format!("{transport}://{rest}"));
        Ok(RedfishAddress {
            url: url.map_err(|_| "the address has no valid host and port")?,
            boots_by_http: name == HTTP_BOOT_SCHEME,
        })
    }

    /// Returns the SHA-256 that the BMC's certificate must have. It may be written as OpenSSL or a
    /// browser shows it.
    pub fn pinned_hash(&self) -> Result<Option<Vec<u8>>, &'static str> {
        let Some(text) = &self.fingerprint else {
            return Ok(None);
        };
        let text = text.to_ascii_lowercase().replace([':', '-', '=', ' '], "");
        let digits = text.trim_start_matches("sha256");
        match hex::decode(digits.trim_start_matches("fingerprint")) {
            Ok(hash) if hash.len() == 32 => Ok(Some(hash)),
            _ => Err("the fingerprint must be sha256- and 64 hex digits"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(address: &str) -> Result<String, &'static str> {
        let bmc = Bmc {
            address: address.to_owned(),
            ..Bmc::default()
        };
        bmc.redfish_address().map(|address| address.url.into())
    }

    #[test]
    fn metal3s_spellings_of_redfish_are_read_and_nothing_else() {
        for scheme in REDFISH_SCHEMES {
            for (suffix, transport) in [("", "https"), ("+https", "https"), ("+http", "http")] {
                let url = parse(&format!(
                    "{scheme}{suffix}://[fd00::1]:8000/redfish/v1/Systems/1"
                ));
                let expected = format!("{transport}://[fd00::1]:8000/redfish/v1/Systems/1");
                assert_eq!(url, Ok(expected));
            }
        }
        for address in [
            "10.9.0.1",
            "ipmi://10.9.0.1",
            "http://10.9.0.1",
            "redfish+ftp://10.9.0.1",
            "redfish://root:calvin@10.9.0.1",
            "redfish://",
        ] {
            assert!(parse(address).is_err(), "{address}");
        }
    }

    #[test]
    fn a_fingerprint_is_read_as_tools_print_it() {
        let with_colons = ["AB"; 32].join(":");
        for (text, is_valid) in [
            (format!("sha256-{}", "ab".repeat(32)), true),
            (format!("sha256 Fingerprint={with_colons}"), true),
            (with_colons, true),
            ("ab".repeat(20), false),
            (String::new(), false),
        ] {
            let bmc = Bmc {
                fingerprint: Some(text),
                ..Bmc::default()
            };
            assert_eq!(
                bmc.pinned_hash().ok(),
                is_valid.then(|| Some(vec![0xab; 32]))
            );
        }
    }
}
