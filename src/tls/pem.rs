//! Reads certificates and keys from PEM files, with errors that say how to fix the file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::extensions::GeneralName;

use crate::document;
use crate::sys::disk::io_error_text;

const MAX_BYTES: u64 = 1 << 20;

/// Reads a PEM file as text, and repairs the usual slips of copying and pasting.
pub(crate) fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {name}: {}", io_error_text(&error)))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{name} is larger than the limit of 1 MiB"
    );
    let text = document::decode(&bytes).map_err(|error| match bytes[..] {
        // DER starts with the tag of a sequence and a long length.
        [0x30, 0x81..=0x83, ..] => anyhow!("{name} is not PEM text; convert DER with openssl"),
        _ => anyhow!("cannot read {name}: {}", error.message),
    })?;
    // `cat` joins a file that has no last newline to the next.
    let text = text.replace("----------BEGIN", "-----\n-----BEGIN");
    // PEM that was pasted from YAML is indented.
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

/// The text of a PEM file, with its path for error messages.
#[derive(Hash)]
pub(super) struct PemFile {
    pub path: PathBuf,
    text: String,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            text: read(path)?,
        })
    }

    /// Every certificate in the file. There is at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        parse_certificates(&self.text, &self.path)
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        let name = self.path.display();
        ensure!(
            !self.text.contains("ENCRYPTED"),
            "the key in {name} has a passphrase; remove it with `openssl pkey`"
        );
        // The parser's own error could quote the key.
        let key = PrivateKeyDer::from_pem_slice(self.text.as_bytes()).ok();
        key.with_context(|| format!("{name} holds no whole PEM private key"))
    }
}

fn parse_certificates(text: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let name = path.display();
    for label in ["TRUSTED CERTIFICATE", "PKCS7"] {
        if text.contains(&format!("-----BEGIN {label}")) {
            bail!("{name} holds a {label} block; convert it to plain certificates with openssl");
        }
    }
    let is_valid = |certificate: &CertificateDer<'_>| CertInfo::parse(certificate).is_some();
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => bail!("{name} holds no PEM certificate"),
        Ok(chain) if chain.iter().all(is_valid) => Ok(chain),
        _ => bail!("a certificate in {name} is damaged or cut short"),
    }
}

/// Reads a file of CA certificates, and returns them as a pointer config needs them: each as a PEM
/// text of its own, and none twice, which Ignition would refuse.
pub(crate) fn read_ca_certs(path: &Path) -> Result<Vec<String>> {
    parse_ca_certs(&read(path)?, path)
}

/// Returns each distinct certificate in `text` as a PEM text of its own. `path` is for errors.
pub(crate) fn parse_ca_certs(text: &str, path: &Path) -> Result<Vec<String>> {
    let mut seen = BTreeSet::new();
    let mut certificates: Vec<String> =
        parse_certificates(text, path)?.iter().map(encode).collect();
    certificates.retain(|certificate| seen.insert(certificate.clone()));
    Ok(certificates)
}

/// Encodes a certificate with nothing around its block, since Ignition fails on even a blank line.
fn encode(certificate: &CertificateDer<'_>) -> String {
    let block = Pem::new("CERTIFICATE", certificate.to_vec());
    pem::encode_config(&block, EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// The fields of a certificate that we use.
#[derive(Debug, Clone)]
pub(crate) struct CertInfo {
    pub not_after: Timestamp,
    /// The subject's alternative names: DNS names in lower case, and IP addresses.
    pub names: BTreeSet<String>,
    pub subject: String,
    pub issuer: String,
}

impl CertInfo {
    /// Returns None if the certificate is damaged.
    pub(super) fn parse(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let alternative_names = parsed.subject_alternative_name().ok()?;
        let names = alternative_names
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(name_or_address);
        let not_after = Timestamp::from_second(parsed.validity().not_after.timestamp());
        Some(Self {
            not_after: not_after.unwrap_or(Timestamp::MAX),
            names: names.collect(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
        })
    }

    /// Reads the first certificate of a file.
    pub fn read(path: &Path) -> Result<Self> {
        let chain = PemFile::read(path)?.certificates()?;
        let first = chain.first().and_then(Self::parse);
        first.with_context(|| format!("{} holds no certificate", path.display()))
    }

    /// Whether the certificate is valid for this DNS name or IP address.
    pub fn covers(&self, host: &str) -> bool {
        let host = match host.parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) => host.to_ascii_lowercase(),
        };
        if self.names.contains(&host) {
            return true;
        }
        match host.split_once('.') {
            Some((_, domain)) => self.names.contains(&format!("*.{domain}")),
            None => false,
        }
    }
}

fn name_or_address(name: &GeneralName<'_>) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let address = match <[u8; 4]>::try_from(*bytes) {
                Ok(v4) => IpAddr::from(v4),
                Err(_) => IpAddr::from(<[u8; 16]>::try_from(*bytes).ok()?),
            };
            Some(address.to_string())
        }
        _ => None,
    }
}
