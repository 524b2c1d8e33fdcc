//! The certificate that a server shows, whether or not it is any good.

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

const PATIENCE: Duration = Duration::from_secs(10);

/// It ends every handshake, so nothing is ever sent to a server that has not been verified.
#[derive(Debug, Default)]
struct Onlooker(OnceLock<Option<CertInfo>>);

pub(crate) fn certificate(host: &str, port: u16) -> Result<CertInfo> {
    let mut stream = Err(std::io::ErrorKind::NotFound.into());
    for address in (host, port)
        .to_socket_addrs()
        .ok()
        .context("the name does not resolve")?
    {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    let mut stream = stream.map_err(|error| anyhow!(io_error_text(&error)))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let onlooker = Arc::new(Onlooker::default());
    let builder = ClientConfig::builder_with_provider(config::provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(onlooker.clone());
    let mut connection = ClientConnection::new(
        config.with_no_client_auth().into(),
        ServerName::try_from(host.to_owned())?,
    )?;
    _ = connection.complete_io(&mut stream);
    onlooker
        .0
        .get()
        .cloned()
        .flatten()
        .context("it shows no certificate; is that its TLS port?")
}

impl ServerCertVerifier for Onlooker {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| CertInfo::of(certificate));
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
