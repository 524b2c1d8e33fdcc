//! Fetches the certificate that a server presents, whether or not it is valid, for `doctor`.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};

use super::config;
use super::pem::CertInfo;
use crate::sys::disk::io_error_text;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Starts a TLS handshake with a server, and returns its certificate.
pub(crate) fn fetch_certificate(host: &str, port: u16) -> Result<CertInfo> {
    let mut stream = connect(host, port)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let verifier = Arc::new(CapturingVerifier::default());
    let config = ClientConfig::builder_with_provider(config::provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_no_client_auth();
    let server_name = ServerName::try_from(host.to_owned())?;
    let mut connection = ClientConnection::new(config.into(), server_name)?;
    // The verifier makes the handshake fail.
    _ = connection.complete_io(&mut stream);
    let captured = verifier.0.get().cloned().flatten();
    captured.context("it shows no certificate; is that its TLS port?")
}

/// Connects to the first of the host's addresses that answers.
fn connect(host: &str, port: u16) -> Result<TcpStream> {
    let addresses = (host, port).to_socket_addrs().ok();
    let mut last_error = ErrorKind::NotFound.into();
    for address in addresses.context("the name does not resolve")? {
        match TcpStream::connect_timeout(&address, TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(anyhow!(io_error_text(&last_error)))
}

/// Keeps the server's certificate and then fails the handshake, so that nothing is ever sent to a
/// server that has not been verified.
#[derive(Debug, Default)]
struct CapturingVerifier(OnceLock<Option<CertInfo>>);

impl ServerCertVerifier for CapturingVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| CertInfo::parse(certificate));
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        config::provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
