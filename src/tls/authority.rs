//! The certificate authority that pilotlight keeps in a directory, and the certificate that it issues.
//!
//! Machines are given the CA once and for all, so it is never replaced. The certificate is renewed
//! with its key unchanged: one rename then makes the switch, and no reader sees half a pair.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::DnsName;
use sha2::{Digest, Sha256};

use super::config;
use super::pem::{self, CertInfo};
use crate::sys::disk::{locked, write_durably};

pub(crate) const CA_CERTIFICATE: &str = "ca.crt";
pub(crate) const CA_KEY: &str = "ca.key";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const KEY: &str = "tls.key";

/// Marks a certificate as ours to renew.
const SERVER_NAME: &str = "pilotlight server";

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}
const CA_LIFETIME: SignedDuration = days(20 * 365);
const LIFETIME: SignedDuration = days(365);
pub(crate) const RENEWAL_MARGIN: SignedDuration = days(30);
/// A machine on its first boot has not set its clock yet.
const BACKDATING: SignedDuration = days(7);

#[derive(Debug, Clone)]
pub(crate) struct CertificateAuthority {
    pub directory: PathBuf,
    names: BTreeSet<String>,
}

/// A DNS name or an address for a certificate, in the spelling that `CertInfo` gives.
pub(crate) fn subject_name(text: &str) -> Result<String, &'static str> {
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    match DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)) {
        Ok(_) => Ok(name),
        Err(_) => Err("give a DNS name or an IP address, with no scheme or port"),
    }
}

/// The names under which this host can be reached.
fn own_names() -> impl Iterator<Item = String> {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let addresses = interfaces
        .into_iter()
        .filter(|interface| !interface.is_link_local())
        .map(|interface| interface.ip().to_string());
    let names = ["localhost", "127.0.0.1", "::1", &host].map(str::to_owned);
    names
        .into_iter()
        .chain(addresses)
        .filter_map(|name| subject_name(&name).ok())
}

pub(crate) fn keep_keys_out_of_git(directory: &Path) -> Result<()> {
    let path = directory.join(".gitignore");
    if path.exists() {
        Ok(())
    } else {
        write_durably(&path, "*.key\n", 0o644)
    }
}

impl CertificateAuthority {
    pub fn new(directory: PathBuf, further_names: &[String]) -> Self {
        Self {
            directory,
            names: own_names().chain(further_names.iter().cloned()).collect(),
        }
    }

    /// Makes whatever is missing, and renews our certificate if it is due or names other hosts.
    pub fn provide(&self, now: Timestamp) -> Result<()> {
        if self.reason_to_issue(now)?.is_none() {
            return Ok(());
        }
        // Two servers that start together must not each make a CA.
        let _lock = locked(&self.directory)?;
        let Some(reason) = self.reason_to_issue(now)? else {
            return Ok(());
        };
        keep_keys_out_of_git(&self.directory)?;
        let issuer = self.issuer(now)?;
        let mut certificate = parameters(
            self.names.iter().cloned().collect(),
            SERVER_NAME,
            now,
            LIFETIME,
        )?;
        certificate.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        certificate.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        certificate.use_authority_key_identifier_extension = true;
        certificate.is_ca = IsCa::ExplicitNoCa;
        self.write(
            CERTIFICATE,
            &certificate.signed_by(&self.key(KEY)?, &issuer)?.pem(),
            0o644,
        )?;
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        tracing::info!(
            "issued {} for {}, because {reason}",
            self.directory.join(CERTIFICATE).display(),
            names.join(", ")
        );
        Ok(())
    }

    /// Whether the certificate is one that we made and can make again.
    pub(crate) fn renews(&self, certificate: &CertInfo) -> bool {
        certificate.subject == format!("CN={SERVER_NAME}") && self.has(CA_KEY)
    }

    fn reason_to_issue(&self, now: Timestamp) -> Result<Option<&'static str>> {
        if !self.has(CERTIFICATE) {
            return Ok(Some("there was none"));
        }
        let current = CertInfo::read(&self.directory.join(CERTIFICATE))?;
        if !self.renews(&current) {
            return Ok(None);
        }
        let authority = self
            .has(CA_CERTIFICATE)
            .then(|| CertInfo::read(&self.directory.join(CA_CERTIFICATE)))
            .transpose()?;
        let reasons = [
            (!self.has(KEY), "its key was gone"),
            (
                authority.is_none_or(|authority| authority.subject != current.issuer),
                "the CA changed",
            ),
            (
                current.not_after.duration_since(now) < RENEWAL_MARGIN,
                "the last one was running out",
            ),
            (current.names != self.names, "the names changed"),
        ];
        Ok(reasons
            .into_iter()
            .find_map(|(applies, reason)| applies.then_some(reason)))
    }

    fn issuer(&self, now: Timestamp) -> Result<Issuer<'static, KeyPair>> {
        let path = self.directory.join(CA_CERTIFICATE);
        let key_path = self.directory.join(CA_KEY);
        ensure!(
            self.has(CA_KEY) || !self.has(CA_CERTIFICATE),
            "{} has no {CA_KEY} beside it; restore that, or give --cert and --key",
            path.display()
        );
        let key = self.key(CA_KEY)?;
        if !self.has(CA_CERTIFICATE) {
            self.write(CA_CERTIFICATE, &self_signed(&key, now)?, 0o644)?;
        }
        let pair = config::certified_key(
            (&pem::read(&path)?, &path),
            (&pem::read(&key_path)?, &key_path),
        )?;
        Issuer::from_ca_cert_der(pair.end_entity_cert()?, key)
            .with_context(|| format!("cannot use {} as a CA", path.display()))
    }

    /// Reads a key, after making it if there is none.
    fn key(&self, name: &str) -> Result<KeyPair> {
        if !self.has(name) {
            self.write(name, &new_key()?.serialize_pem(), 0o600)?;
        }
        let path = self.directory.join(name);
        KeyPair::try_from(&pem::private_key(&pem::read(&path)?, &path)?)
            .with_context(|| format!("cannot use the key in {}", path.display()))
    }

    fn has(&self, name: &str) -> bool {
        // Unless a file is known to be missing it must not be made anew; reading it will say what is wrong.
        !fs::symlink_metadata(self.directory.join(name))
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    fn write(&self, name: &str, text: &str, mode: u32) -> Result<()> {
        write_durably(&self.directory.join(name), text, mode)
    }
}

/// A CA's certificate and its key, in PEM.
pub(crate) fn new_pair(now: Timestamp) -> Result<[String; 2]> {
    let key = new_key()?;
    Ok([self_signed(&key, now)?, key.serialize_pem()])
}

/// Signing is the dearest step of a handshake, and P-256 is several times faster than rcgen's default.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

/// The name comes from the key, so a lost ca.crt is made again as machines know it.
fn self_signed(key: &KeyPair, now: Timestamp) -> Result<String> {
    let name = format!(
        "pilotlight CA {}",
        hex::encode(&Sha256::digest(key.public_key_raw())[..8])
    );
    let mut authority = parameters(Vec::new(), &name, now, CA_LIFETIME)?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(authority.self_signed(key)?.pem())
}

fn parameters(
    names: Vec<String>,
    common_name: &str,
    now: Timestamp,
    lifetime: SignedDuration,
) -> Result<CertificateParams> {
    let date = |at: Timestamp| time::OffsetDateTime::from_unix_timestamp(at.as_second());
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    parameters.not_before = date(now.checked_sub(BACKDATING)?)?;
    parameters.not_after = date(now.checked_add(lifetime)?)?;
    // rcgen derives the serial from the key, which a renewal keeps.
    parameters.serial_number = Some(config::random::<16>()?.to_vec().into());
    Ok(parameters)
}
