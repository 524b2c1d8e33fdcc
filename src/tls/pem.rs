//! Certificate and key files, and what their certificates say.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::extensions::GeneralName;

use crate::document;
use crate::sys::disk::io_error_text;

const MAX_BYTES: u64 = 1 << 20;

pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let outcome =
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    outcome
        .map_err(|error| anyhow!("cannot read {}: {}", path.display(), io_error_text(&error)))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is larger than the limit of 1 MiB",
        path.display()
    );
    let text = document::decode(&bytes).map_err(|error| match bytes[..] {
        [0x30, 0x81..=0x83, ..] => anyhow!(
            "{} is not PEM text; convert DER with openssl",
            path.display()
        ),
        _ => anyhow!("cannot read {}: {}", path.display(), error.message),
    })?;
    // `cat` joins a file that has no last newline to the next.
    let text = text.replace("----------BEGIN", "-----\n-----BEGIN");
    // PEM that was pasted from YAML is indented.
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

pub(crate) fn certificates(text: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    if let Some(form) = ["TRUSTED CERTIFICATE", "PKCS7"]
        .iter()
        .find(|form| text.contains(&format!("-----BEGIN {form}")))
    {
        bail!(
            "{} holds a {form} block; convert it to plain certificates with openssl",
            path.display()
        );
    }
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => bail!("{} holds no PEM certificate", path.display()),
        Ok(chain)
            if chain
                .iter()
                .all(|certificate| CertInfo::of(certificate).is_some()) =>
        {
            Ok(chain)
        }
        _ => bail!(
            "a certificate in {} is damaged or cut short",
            path.display()
        ),
    }
}

pub(crate) fn private_key(text: &str, path: &Path) -> Result<PrivateKeyDer<'static>> {
    ensure!(
        !text.contains("ENCRYPTED"),
        "the key in {} has a passphrase; remove it with `openssl pkey`",
        path.display()
    );
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no whole PEM private key", path.display()))
}

/// The certificates of a file as a pointer config holds them: one by one, and none twice, which Ignition refuses.
pub(crate) fn authorities(path: &Path) -> Result<Vec<String>> {
    authorities_in(&read(path)?, path)
}

pub(crate) fn authorities_in(text: &str, path: &Path) -> Result<Vec<String>> {
    let mut seen = BTreeSet::new();
    Ok(certificates(text, path)?
        .iter()
        .map(encode)
        .filter(|certificate| seen.insert(certificate.clone()))
        .collect())
}

/// With nothing before or after the block, since Ignition fails on even a blank line.
fn encode(certificate: &CertificateDer<'_>) -> String {
    let base64 = STANDARD.encode(certificate);
    let lines: Vec<_> = base64
        .as_bytes()
        .chunks(64)
        .map(String::from_utf8_lossy)
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        lines.join("\n")
    )
}

#[derive(Debug, Clone)]
pub(crate) struct CertInfo {
    pub not_after: Timestamp,
    /// DNS names in lower case, and addresses.
    pub names: BTreeSet<String>,
    pub subject: String,
    pub issuer: String,
}

impl CertInfo {
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let alternatives = parsed.subject_alternative_name().ok()?;
        let names = alternatives
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(|name| match name {
                GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                GeneralName::IPAddress(bytes) => {
                    let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                    v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))
                        .ok()
                        .map(|address| address.to_string())
                }
                _ => None,
            });
        Some(Self {
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
            names: names.collect(),
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
        })
    }

    /// The first certificate of a file.
    pub fn read(path: &Path) -> Result<Self> {
        let chain = certificates(&read(path)?, path)?;
        chain
            .first()
            .and_then(Self::of)
            .with_context(|| format!("{} holds no certificate", path.display()))
    }

    pub fn covers(&self, host: &str) -> bool {
        let host = host
            .parse::<IpAddr>()
            .map_or_else(|_| host.to_ascii_lowercase(), |address| address.to_string());
        let wildcard = host
            .split_once('.')
            .map(|(_, domain)| format!("*.{domain}"));
        self.names.contains(&host)
            || wildcard.is_some_and(|wildcard| self.names.contains(&wildcard))
    }
}
