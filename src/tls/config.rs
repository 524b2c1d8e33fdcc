//! The server's TLS settings.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::{NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{Error, ServerConfig, SupportedCipherSuite};

use super::pem;

pub(crate) fn provider() -> CryptoProvider {
    let mut provider = aws_lc_rs::default_provider();
    // Encrypting is nearly half of the work of serving. AES-128 goes first, because it has ten rounds
    // to the fourteen of AES-256. Go's server picks it too.
    provider.cipher_suites.sort_by_key(|suite| {
        !suite
            .suite()
            .as_str()
            .unwrap_or_default()
            .contains("AES_128")
    });
    provider
}

pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    provider()
        .secure_random
        .fill(&mut bytes)
        .map(|()| bytes)
        .map_err(|_| anyhow!("the system gives no random numbers"))
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Profile {
    pub needs_1_3: bool,
    /// IANA names of the TLS 1.2 suites to allow; none means all. As in Go, those of TLS 1.3 are always on.
    pub suites: Vec<String>,
}

pub(crate) fn server_config(
    certificate: Arc<dyn ResolvesServerCert>,
    profile: &Profile,
) -> Result<Arc<ServerConfig>> {
    let mut provider = provider();
    // Go also knows the ChaCha20 suites without their last part.
    let is_named = |suite: &SupportedCipherSuite, name: &str| {
        let ours = suite
            .suite()
            .as_str()
            .unwrap_or_default()
            .replacen("TLS13_", "TLS_", 1);
        ours == name || ours.strip_suffix("_SHA256") == Some(name)
    };
    let lacking = profile.suites.iter().filter(|name| {
        !provider
            .cipher_suites
            .iter()
            .any(|suite| is_named(suite, name))
    });
    let lacking: Vec<&str> = lacking.map(String::as_str).collect();
    if !lacking.is_empty() {
        tracing::warn!(
            "these cipher suites are not supported, and are left out: {}",
            lacking.join(", ")
        );
    }
    let is_wanted = |suite: &SupportedCipherSuite| {
        !profile.needs_1_3
            && (profile.suites.is_empty()
                || profile.suites.iter().any(|name| is_named(suite, name)))
    };
    provider
        .cipher_suites
        .retain(|suite| suite.tls13().is_some() || is_wanted(suite));
    let has_1_2 = provider
        .cipher_suites
        .iter()
        .any(|suite| suite.tls13().is_none());
    let builder = ServerConfig::builder_with_provider(Arc::new(provider));
    let builder = builder
        .with_protocol_versions(&[&TLS13, &TLS12][..1 + usize::from(has_1_2)])
        .context("cannot set up TLS")?;
    let mut config = builder
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.ignore_client_order = true;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    // A machine asks once and never resumes, so tickets would be work for nothing.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

/// From the text of each file and its path. Fails unless the key is the certificate's.
pub(crate) fn certified_key(
    certificate: (&str, &Path),
    key: (&str, &Path),
) -> Result<CertifiedKey> {
    let chain = pem::certificates(certificate.0, certificate.1)?;
    CertifiedKey::from_der(chain, pem::private_key(key.0, key.1)?, &provider()).map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            anyhow!(
                "the key {} does not belong to the first certificate in {}",
                key.1.display(),
                certificate.1.display()
            )
        }
        Error::InvalidCertificate(_) => anyhow!("{} is not an X.509 version 3 certificate", certificate.1.display()),
        _ => {
            anyhow!("the key in {} is damaged, or is not RSA of at least 2048 bits, ECDSA or Ed25519", key.1.display())
        }
    })
}
