//! Accepts a BMC's certificate by its pinned hash, or else by a CA. The TLS handshake fails for any
//! other, so such a BMC is never sent a password.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    SignatureScheme,
};
use sha2::{Digest, Sha256};

use super::error::BmcError;
use crate::tls::config;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| config::provider().into());

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

#[derive(Debug)]
enum Verifier {
    /// The certificate must have this SHA-256. Its names and dates do not count.
    Pinned(Vec<u8>),
    /// None if there is no CA at all.
    Authorities(Option<Arc<WebPkiServerVerifier>>),
}

/// A certificate that was not accepted. It travels through rustls as the cause of its error.
#[derive(Debug, thiserror::Error)]
#[error("the certificate is not trusted")]
struct Rejected {
    fingerprint: String,
    was_pinned: bool,
}

/// Returns the TLS settings for one BMC. `ca_pem` takes the place of the system's CAs.
pub(super) fn client_config(
    pinned_hash: Option<Vec<u8>>,
    ca_pem: Option<&[u8]>,
) -> Result<Arc<ClientConfig>, Error> {
    let verifier = match pinned_hash {
        Some(hash) => Verifier::Pinned(hash),
        None => {
            let roots = ca_pem.map_or_else(|| SYSTEM_ROOTS.clone(), parse_roots);
            let builder = WebPkiServerVerifier::builder_with_provider(roots, PROVIDER.clone());
            Verifier::Authorities(builder.build().ok())
        }
    };
    let config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config))
}

fn parse_roots(pem: &[u8]) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    roots.into()
}

/// Returns the error for a handshake that has failed because of the certificate, if it has.
pub(super) fn certificate_error(handshake_error: &std::io::Error) -> Option<BmcError> {
    let cause = handshake_error.get_ref()?.downcast_ref()?;
    let Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) = cause else {
        return None;
    };
    let rejected: &Rejected = cause.downcast_ref()?;
    let fingerprint = rejected.fingerprint.clone();
    if rejected.was_pinned {
        Some(BmcError::OtherCertificate(fingerprint))
    } else {
        Some(BmcError::UntrustedCertificate(fingerprint))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let hash = Sha256::digest(certificate);
        let is_trusted = match self {
            Self::Pinned(pinned) => hash.as_slice() == pinned,
            Self::Authorities(Some(authorities)) => authorities
                .verify_server_cert(certificate, intermediates, name, ocsp, now)
                .is_ok(),
            Self::Authorities(None) => false,
        };
        if is_trusted {
            return Ok(ServerCertVerified::assertion());
        }
        let rejected = Rejected {
            fingerprint: format!("sha256-{}", hex::encode(hash)),
            was_pinned: matches!(self, Self::Pinned(_)),
        };
        Err(CertificateError::Other(OtherError(Arc::new(rejected))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
