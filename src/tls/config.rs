//! The rustls configuration: the crypto provider, protocol versions and cipher suites.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::{NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{Error, ServerConfig, SupportedCipherSuite};

use super::pem::PemFile;

/// The crypto provider for all of our TLS, as a server and as a client.
pub(crate) fn provider() -> CryptoProvider {
    let mut provider = aws_lc_rs::default_provider();
    // Encrypting is nearly half of the work of serving. AES-128 goes first, because it has ten
    // rounds to the fourteen of AES-256. Go's server picks it too.
    let suites = &mut provider.cipher_suites;
    suites.sort_by_key(|suite| !rustls_name(suite).contains("AES_128"));
    provider
}

/// Returns bytes from the system's secure random number generator.
pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    let filled = provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

/// The protocol versions and cipher suites that a server allows. The default allows all.
#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    /// Whether TLS 1.2 is refused.
    pub requires_tls13: bool,
    /// The IANA names of the TLS 1.2 suites to allow. If it is empty, all are allowed. As in Go,
    /// the suites of TLS 1.3 are always allowed.
    pub suites: Vec<String>,
}

impl Profile {
    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        if suite.tls13().is_some() {
            return true;
        }
        let is_listed = self.suites.iter().any(|name| has_name(suite, name));
        !self.requires_tls13 && (self.suites.is_empty() || is_listed)
    }

    fn warn_of_unsupported_suites(&self, supported: &[SupportedCipherSuite]) {
        let names = self.suites.iter().map(String::as_str);
        let unsupported: Vec<&str> = names
            .filter(|name| !supported.iter().any(|suite| has_name(suite, name)))
            .collect();
        if !unsupported.is_empty() {
            tracing::warn!(
                "these cipher suites are not supported, and are left out: {}",
                unsupported.join(", ")
            );
        }
    }
}

fn rustls_name(suite: &SupportedCipherSuite) -> &'static str {
    suite.suite().as_str().unwrap_or_default()
}

/// Whether `name` is the suite's IANA name, or Go's alias for a ChaCha20 suite, which has no hash.
fn has_name(suite: &SupportedCipherSuite, name: &str) -> bool {
    let iana_name = rustls_name(suite).replacen("TLS13_", "TLS_", 1);
    iana_name == name || iana_name.strip_suffix("_SHA256") == Some(name)
}

pub(crate) fn server_config(
    certificate: Arc<dyn ResolvesServerCert>,
    profile: &Profile,
) -> Result<Arc<ServerConfig>> {
    let mut provider = provider();
    let suites = &mut provider.cipher_suites;
    profile.warn_of_unsupported_suites(suites);
    suites.retain(|suite| profile.allows(suite));
    let mut versions = vec![&TLS13];
    if suites.iter().any(|suite| suite.tls13().is_none()) {
        versions.push(&TLS12);
    }
    let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&versions)
        .context("cannot set up TLS")?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.ignore_client_order = true;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    // A machine connects once and never resumes, so session tickets would be wasted work.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

/// Pairs a certificate chain with its key. Fails unless the key is that of the first certificate.
pub(super) fn certified_key(certificate: &PemFile, key: &PemFile) -> Result<CertifiedKey> {
    let chain = certificate.certificates()?;
    let private_key = key.private_key()?;
    let certificate = certificate.path.display();
    let key = key.path.display();
    CertifiedKey::from_der(chain, private_key, &provider()).map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            anyhow!("the key {key} does not belong to the first certificate in {certificate}")
        }
        Error::InvalidCertificate(_) => {
            anyhow!("{certificate} is not an X.509 version 3 certificate")
        }
        _ => anyhow!(
            "the key in {key} is damaged, or is not RSA of at least 2048 bits, ECDSA or Ed25519"
        ),
    })
}
