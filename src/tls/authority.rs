//! The certificate authority that pilotlight keeps in a directory, and the server certificate that
//! it issues.
//!
//! Machines are given the CA once and for all, so it is never replaced. The server certificate is
//! renewed with its key unchanged. One rename then makes the switch, and no reader ever sees a
//! certificate and a key that do not match.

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
use super::pem::{CertInfo, PemFile};
use crate::sys::disk::{lock_directory, write_durably};

// The names of the files in the directory.
pub(crate) const CA_CERTIFICATE: &str = "ca.crt";
pub(crate) const CA_KEY: &str = "ca.key";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const KEY: &str = "tls.key";

/// The common name that marks a server certificate as ours to renew.
const SERVER_NAME: &str = "pilotlight server";

const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

const CA_LIFETIME: SignedDuration = days(20 * 365);
const LIFETIME: SignedDuration = days(365);
/// How long before its end a server certificate is renewed.
pub(super) const RENEWAL_MARGIN: SignedDuration = days(30);
/// Certificates start in the past, since a machine on its first boot has not set its clock yet.
const BACKDATING: SignedDuration = days(7);

#[derive(Debug, Clone)]
pub(crate) struct CertificateAuthority {
    pub directory: PathBuf,
    /// The DNS names and addresses that the server certificate must have.
    names: BTreeSet<String>,
}

/// Checks a DNS name or an address for a certificate, and spells it as `CertInfo` does.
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

/// The names and addresses under which this machine can be reached.
fn local_names() -> BTreeSet<String> {
    let uname = rustix::system::uname();
    let hostname = uname.nodename().to_string_lossy();
    let mut names = Vec::from(["localhost", "127.0.0.1", "::1", &hostname].map(str::to_owned));
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        if !interface.is_link_local() {
            names.push(interface.ip().to_string());
        }
    }
    let valid_names = names.iter().filter_map(|name| subject_name(name).ok());
    valid_names.collect()
}

/// Writes a `.gitignore` for the private keys in `directory`, unless there is one.
pub(crate) fn keep_keys_out_of_git(directory: &Path) -> Result<()> {
    let path = directory.join(".gitignore");
    if path.exists() {
        return Ok(());
    }
    write_durably(&path, "*.key\n", 0o644)
}

impl CertificateAuthority {
    /// The server certificate will have `extra_names` besides this machine's own names.
    pub fn new(directory: PathBuf, extra_names: &[String]) -> Self {
        let mut names = local_names();
        names.extend(extra_names.iter().cloned());
        Self { directory, names }
    }

    /// Creates whichever files are missing, and renews our server certificate if it is about to
    /// expire or has other names than it should.
    pub(super) fn ensure_issued(&self, now: Timestamp) -> Result<()> {
        if self.reason_to_issue(now)?.is_none() {
            return Ok(());
        }
        // Two servers that start together must not each make a CA.
        let _lock = lock_directory(&self.directory)?;
        let Some(reason) = self.reason_to_issue(now)? else {
            return Ok(());
        };
        keep_keys_out_of_git(&self.directory)?;
        self.issue(now)?;
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        tracing::info!(
            "issued {} for {}, because {reason}",
            self.directory.join(CERTIFICATE).display(),
            names.join(", ")
        );
        Ok(())
    }

    /// Whether the certificate is one that we issued and can issue again.
    pub(super) fn can_renew(&self, certificate: &CertInfo) -> bool {
        certificate.subject == format!("CN={SERVER_NAME}") && self.has(CA_KEY)
    }

    /// Why a new server certificate is needed, if one is. A user's own is never replaced.
    fn reason_to_issue(&self, now: Timestamp) -> Result<Option<&'static str>> {
        if !self.has(CERTIFICATE) {
            return Ok(Some("there was none"));
        }
        let current = CertInfo::read(&self.directory.join(CERTIFICATE))?;
        if !self.can_renew(&current) {
            return Ok(None);
        }
        let ca = if self.has(CA_CERTIFICATE) {
            Some(CertInfo::read(&self.directory.join(CA_CERTIFICATE))?)
        } else {
            None
        };
        let reason = if !self.has(KEY) {
            Some("its key was gone")
        } else if ca.is_none_or(|ca| ca.subject != current.issuer) {
            Some("the CA changed")
        } else if current.not_after.duration_since(now) < RENEWAL_MARGIN {
            Some("the last one was running out")
        } else if current.names != self.names {
            Some("the names changed")
        } else {
            None
        };
        Ok(reason)
    }

    /// Writes a new server certificate.
    fn issue(&self, now: Timestamp) -> Result<()> {
        let issuer = self.issuer(now)?;
        let names = self.names.iter().cloned().collect();
        let mut parameters = certificate_parameters(names, SERVER_NAME, now, LIFETIME)?;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        parameters.is_ca = IsCa::ExplicitNoCa;
        let certificate = parameters.signed_by(&self.read_or_create_key(KEY)?, &issuer)?;
        self.write(CERTIFICATE, &certificate.pem(), 0o644)
    }

    /// Loads the CA, and first creates it if there is none.
    fn issuer(&self, now: Timestamp) -> Result<Issuer<'static, KeyPair>> {
        let path = self.directory.join(CA_CERTIFICATE);
        let key_path = self.directory.join(CA_KEY);
        ensure!(
            self.has(CA_KEY) || !self.has(CA_CERTIFICATE),
            "{} has no {CA_KEY} beside it; restore that, or give --cert and --key",
            path.display()
        );
        let key = self.read_or_create_key(CA_KEY)?;
        if !self.has(CA_CERTIFICATE) {
            self.write(CA_CERTIFICATE, &self_signed(&key, now)?, 0o644)?;
        }
        let pair = config::certified_key(&PemFile::read(&path)?, &PemFile::read(&key_path)?)?;
        Issuer::from_ca_cert_der(pair.end_entity_cert()?, key)
            .with_context(|| format!("cannot use {} as a CA", path.display()))
    }

    fn read_or_create_key(&self, name: &str) -> Result<KeyPair> {
        if !self.has(name) {
            self.write(name, &new_key()?.serialize_pem(), 0o600)?;
        }
        let path = self.directory.join(name);
        let key = PemFile::read(&path)?.private_key()?;
        KeyPair::try_from(&key).with_context(|| format!("cannot use the key in {}", path.display()))
    }

    /// Whether a file exists. One that cannot be examined counts, so that it is not created anew.
    /// Reading it will then say what is wrong.
    fn has(&self, name: &str) -> bool {
        match fs::symlink_metadata(self.directory.join(name)) {
            Ok(_) => true,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    fn write(&self, name: &str, text: &str, mode: u32) -> Result<()> {
        write_durably(&self.directory.join(name), text, mode)
    }
}

/// Creates a CA, and returns its certificate and its key in PEM.
pub(crate) fn new_ca_pem(now: Timestamp) -> Result<[String; 2]> {
    let key = new_key()?;
    Ok([self_signed(&key, now)?, key.serialize_pem()])
}

/// Creates a P-256 key. Signing is the slowest step of a handshake, and P-256 is several times
/// faster than rcgen's default.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

/// Creates a CA certificate. Its name comes from the key, so that a lost `ca.crt` is created again
/// with the name that machines know.
fn self_signed(key: &KeyPair, now: Timestamp) -> Result<String> {
    let key_id = hex::encode(&Sha256::digest(key.public_key_raw())[..8]);
    let name = format!("pilotlight CA {key_id}");
    let mut parameters = certificate_parameters(Vec::new(), &name, now, CA_LIFETIME)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(parameters.self_signed(key)?.pem())
}

fn certificate_parameters(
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
    // rcgen would derive the serial number from the key, which a renewal keeps.
    parameters.serial_number = Some(config::random::<16>()?.to_vec().into());
    Ok(parameters)
}
