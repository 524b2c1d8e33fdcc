//! The certificate that a server presents.
//!
//! It is reloaded whenever its files change. If our own CA issued it, it is renewed before it
//! expires. Otherwise the log warns of the expiry.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::authority::{self, CertificateAuthority, RENEWAL_MARGIN};
use super::config;
use super::pem::{self, CertInfo, PemFile};
use crate::sys::warn_once::WarnOnce;

/// A handshake checks the files itself, so that the very next connection gets a new certificate.
/// This is the least time between two such checks.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const RENEWAL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often a warning about the expiry is repeated.
const REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct ServerCert {
    certificate_path: PathBuf,
    key_path: PathBuf,
    /// None if the user has named the files.
    authority: Option<CertificateAuthority>,
    current: ArcSwap<LoadedCert>,
    ca_certs: ArcSwap<Vec<String>>,
    last_check: Mutex<LastCheck>,
}

#[derive(Debug)]
struct LoadedCert {
    certified_key: Arc<CertifiedKey>,
    info: CertInfo,
}

#[derive(Hash)]
struct CertFiles {
    certificate: PemFile,
    key: PemFile,
}

/// The last time that the files were read.
#[derive(Debug)]
struct LastCheck {
    at: Instant,
    /// A hash of the files, or of the error in reading them.
    hash: u64,
}

impl ServerCert {
    pub fn from_files(certificate: PathBuf, key: PathBuf) -> Result<Arc<Self>> {
        Self::load(certificate, key, None)
    }

    /// Uses the certificate in the CA's directory, and first has it issued if that is needed.
    pub fn from_authority(authority: CertificateAuthority) -> Result<Arc<Self>> {
        authority.ensure_issued(Timestamp::now())?;
        let certificate = authority.directory.join(authority::CERTIFICATE);
        let key = authority.directory.join(authority::KEY);
        Self::load(certificate, key, Some(authority))
    }

    fn load(
        certificate_path: PathBuf,
        key_path: PathBuf,
        authority: Option<CertificateAuthority>,
    ) -> Result<Arc<Self>> {
        let files = CertFiles::read(&certificate_path, &key_path);
        let last_check = LastCheck::new(&files);
        let loaded = files?.parse(authority.as_ref())?;
        let server_cert = Self {
            certificate_path,
            key_path,
            authority,
            current: ArcSwap::from_pointee(loaded),
            ca_certs: ArcSwap::default(),
            last_check: Mutex::new(last_check),
        };
        server_cert.reload_ca_certs();
        Ok(Arc::new(server_cert))
    }

    pub fn info(&self) -> CertInfo {
        self.current.load().info.clone()
    }

    pub fn expires(&self) -> Timestamp {
        self.current.load().info.not_after
    }

    /// The file by which a client can trust this server: `ca.crt` beside the certificate, if that
    /// is its issuer, and otherwise the certificate itself.
    pub fn trust_anchor(&self) -> PathBuf {
        let ca_path = self
            .certificate_path
            .with_file_name(authority::CA_CERTIFICATE);
        match CertInfo::read(&ca_path) {
            Ok(ca) if ca.subject == self.info().issuer => ca_path,
            _ => self.certificate_path.clone(),
        }
    }

    /// The certificates in `trust_anchor`, each in PEM, as they were at most a second ago.
    pub fn ca_certs(&self) -> Arc<Vec<String>> {
        self.ca_certs.load_full()
    }

    /// Reloads and renews the certificate, and warns of its expiry, for as long as the server runs.
    pub async fn renew_loop(self: Arc<Self>) {
        let mut warning = WarnOnce::default();
        let mut last_logged = Instant::now();
        loop {
            let server_cert = self.clone();
            let check = move || {
                let now = Timestamp::now();
                server_cert.reload_if_due();
                server_cert.reload_ca_certs();
                server_cert.renew_if_due(now)
            };
            if let Ok(Some(message)) = tokio::task::spawn_blocking(check).await
                && (warning.record(&message) || last_logged.elapsed() > REMINDER_INTERVAL)
            {
                if self.expires() < Timestamp::now() {
                    tracing::error!("{message}");
                } else {
                    tracing::warn!("{message}");
                }
                last_logged = Instant::now();
            }
            tokio::time::sleep(RENEWAL_CHECK_INTERVAL).await;
        }
    }

    /// Renews the certificate if it expires soon and is ours. Returns a message for the operator
    /// if it still expires soon after that.
    fn renew_if_due(&self, now: Timestamp) -> Option<String> {
        let expires_soon = || self.expires().duration_since(now) < RENEWAL_MARGIN;
        let mut remedy = "replace it".to_owned();
        if let Some(authority) = &self.authority
            && expires_soon()
            && authority.can_renew(&self.info())
        {
            remedy = match authority.ensure_issued(now) {
                Ok(()) => "that is when its CA ends, so replace the CA".to_owned(),
                Err(error) => format!("it cannot be renewed: {error:#}"),
            };
            let last_check = self.last_check.lock();
            self.reload(&mut last_check.unwrap_or_else(PoisonError::into_inner));
        }
        if !expires_soon() {
            return None;
        }
        let path = self.certificate_path.display();
        let expiry = self.expires();
        let verb = if expiry < now { "expired" } else { "expires" };
        Some(format!(
            "the certificate {path} {verb} on {expiry}; {remedy}"
        ))
    }

    /// Reloads the files, unless another thread is doing that or has just done it.
    fn reload_if_due(&self) {
        if let Ok(mut last_check) = self.last_check.try_lock()
            && last_check.at.elapsed() >= MIN_CHECK_INTERVAL
        {
            self.reload(&mut last_check);
        }
    }

    /// Reads the files, and switches to them if they have changed and are valid.
    fn reload(&self, last_check: &mut LastCheck) {
        let files = CertFiles::read(&self.certificate_path, &self.key_path);
        let previous_hash = last_check.hash;
        *last_check = LastCheck::new(&files);
        if last_check.hash == previous_hash {
            return;
        }
        match files.and_then(|files| files.parse(self.authority.as_ref())) {
            Ok(loaded) => {
                tracing::info!(
                    "loaded the certificate {}, valid until {}",
                    self.certificate_path.display(),
                    loaded.info.not_after
                );
                self.current.store(Arc::new(loaded));
            }
            Err(error) => tracing::warn!("keeping the certificate in use: {error:#}"),
        }
    }

    /// Keeps the last CA certificates if the file cannot be read.
    fn reload_ca_certs(&self) {
        if let Ok(ca_certs) = pem::read_ca_certs(&self.trust_anchor()) {
            self.ca_certs.store(Arc::new(ca_certs));
        }
    }
}

impl ResolvesServerCert for ServerCert {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.reload_if_due();
        Some(self.current.load().certified_key.clone())
    }
}

impl CertFiles {
    fn read(certificate: &Path, key: &Path) -> Result<Self> {
        Ok(Self {
            certificate: PemFile::read(certificate)?,
            key: PemFile::read(key)?,
        })
    }

    fn parse(&self, authority: Option<&CertificateAuthority>) -> Result<LoadedCert> {
        let certified_key = config::certified_key(&self.certificate, &self.key)?;
        let first = certified_key.cert.first().and_then(CertInfo::parse);
        let mut info = first.context("the certificate cannot be read")?;
        // A certificate is of no use once the CA by which machines trust it has expired.
        if let Some(authority) = authority
            && let Ok(ca) = CertInfo::read(&authority.directory.join(authority::CA_CERTIFICATE))
            && ca.subject == info.issuer
        {
            info.not_after = info.not_after.min(ca.not_after);
        }
        Ok(LoadedCert {
            certified_key: Arc::new(certified_key),
            info,
        })
    }
}

impl LastCheck {
    fn new(files: &Result<CertFiles>) -> Self {
        let mut hasher = DefaultHasher::new();
        match files {
            Ok(files) => files.hash(&mut hasher),
            Err(error) => error.to_string().hash(&mut hasher),
        }
        Self {
            at: Instant::now(),
            hash: hasher.finish(),
        }
    }
}
