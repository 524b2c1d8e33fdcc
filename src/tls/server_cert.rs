//! The certificate that the server presents. It follows its files, and knows when it runs out.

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
use super::pem::{self, CertInfo};

/// A handshake looks at the files itself, so that the next connection gets a new pair; but not more often than this.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct ServerCert {
    certificate: PathBuf,
    key: PathBuf,
    authority: Option<CertificateAuthority>,
    current: ArcSwap<Pair>,
    authorities: ArcSwap<Vec<String>>,
    last_look: Mutex<Look>,
}

#[derive(Debug)]
struct Pair {
    certified: Arc<CertifiedKey>,
    facts: CertInfo,
}

#[derive(Debug)]
struct Look {
    at: Instant,
    /// A digest of what was read, or of why nothing was.
    saw: u64,
}

impl ServerCert {
    pub fn from_files(certificate: PathBuf, key: PathBuf) -> Result<Arc<Self>> {
        Self::open(certificate, key, None)
    }

    pub fn from_authority(authority: CertificateAuthority) -> Result<Arc<Self>> {
        authority.provide(Timestamp::now())?;
        let [certificate, key] =
            [authority::CERTIFICATE, authority::KEY].map(|name| authority.directory.join(name));
        Self::open(certificate, key, Some(authority))
    }

    fn open(
        certificate: PathBuf,
        key: PathBuf,
        authority: Option<CertificateAuthority>,
    ) -> Result<Arc<Self>> {
        let texts = read(&certificate, &key);
        let last_look = Mutex::new(Look {
            at: Instant::now(),
            saw: digest(&texts),
        });
        let current =
            ArcSwap::from_pointee(Pair::of(&texts?, &certificate, &key, authority.as_ref())?);
        let identity = Self {
            certificate,
            key,
            authority,
            current,
            authorities: ArcSwap::default(),
            last_look,
        };
        identity.read_authorities();
        Ok(Arc::new(identity))
    }

    pub fn facts(&self) -> CertInfo {
        self.current.load().facts.clone()
    }

    pub fn expires(&self) -> Timestamp {
        self.current.load().facts.not_after
    }

    /// A file that a client can trust this server by.
    pub fn trust_anchor(&self) -> PathBuf {
        let authority = self.certificate.with_file_name(authority::CA_CERTIFICATE);
        let is_issuer = CertInfo::read(&authority)
            .is_ok_and(|authority| authority.subject == self.facts().issuer);
        if is_issuer {
            authority
        } else {
            self.certificate.clone()
        }
    }

    /// Those of `trust_anchor`, each in PEM, as they were a second ago at most.
    pub fn authorities(&self) -> Arc<Vec<String>> {
        self.authorities.load_full()
    }

    fn read_authorities(&self) {
        _ = pem::authorities(&self.trust_anchor()).map(|all| self.authorities.store(Arc::new(all)));
    }

    /// Reloads, renews and warns, for as long as the server runs.
    pub async fn keep_up(self: Arc<Self>) {
        let mut last_reminder: Option<(String, Instant)> = None;
        loop {
            let identity = self.clone();
            let concern = tokio::task::spawn_blocking(move || identity.upkeep(Timestamp::now()))
                .await
                .ok()
                .flatten();
            let is_due = |text: &String| {
                last_reminder
                    .as_ref()
                    .is_none_or(|(said, at)| said != text || at.elapsed() > REMINDER_INTERVAL)
            };
            if let Some(text) = concern.filter(is_due) {
                if self.expires() < Timestamp::now() {
                    tracing::error!("{text}")
                } else {
                    tracing::warn!("{text}")
                }
                last_reminder = Some((text, Instant::now()));
            }
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// Returns what an operator has to do about the certificate, if anything.
    fn upkeep(&self, now: Timestamp) -> Option<String> {
        self.look();
        self.read_authorities();
        let is_running_out = || self.expires().duration_since(now) < RENEWAL_MARGIN;
        let mut remedy = "replace it".to_owned();
        if let Some(authority) = self
            .authority
            .as_ref()
            .filter(|authority| is_running_out() && authority.renews(&self.facts()))
        {
            remedy = match authority.provide(now) {
                Ok(()) => "that is when its CA ends, so replace the CA".to_owned(),
                Err(error) => format!("it cannot be renewed: {error:#}"),
            };
            self.reload(
                &mut self
                    .last_look
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner),
            );
        }
        let verb = if self.expires() < now {
            "expired"
        } else {
            "expires"
        };
        is_running_out().then(|| {
            format!(
                "the certificate {} {verb} on {}; {remedy}",
                self.certificate.display(),
                self.expires()
            )
        })
    }

    fn look(&self) {
        if let Ok(mut last) = self.last_look.try_lock()
            && last.at.elapsed() >= LOOK_INTERVAL
        {
            self.reload(&mut last);
        }
    }

    fn reload(&self, last: &mut Look) {
        let texts = read(&self.certificate, &self.key);
        let before = std::mem::replace(
            last,
            Look {
                at: Instant::now(),
                saw: digest(&texts),
            },
        );
        if before.saw == last.saw {
            return;
        }
        match texts.and_then(|texts| {
            Pair::of(
                &texts,
                &self.certificate,
                &self.key,
                self.authority.as_ref(),
            )
        }) {
            Ok(pair) => {
                tracing::info!(
                    "loaded the certificate {}, valid until {}",
                    self.certificate.display(),
                    pair.facts.not_after
                );
                self.current.store(Arc::new(pair));
            }
            Err(error) => tracing::warn!("keeping the certificate in use: {error:#}"),
        }
    }
}

impl ResolvesServerCert for ServerCert {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.look();
        Some(self.current.load().certified.clone())
    }
}

impl Pair {
    fn of(
        texts: &[String; 2],
        certificate: &Path,
        key: &Path,
        authority: Option<&CertificateAuthority>,
    ) -> Result<Self> {
        let certified = config::certified_key((&texts[0], certificate), (&texts[1], key))?;
        let mut facts = certified
            .cert
            .first()
            .and_then(CertInfo::of)
            .context("the certificate cannot be read")?;
        // A certificate is of no use once the CA that machines trust it by has ended.
        let issuer = authority.and_then(|authority| {
            CertInfo::read(&authority.directory.join(authority::CA_CERTIFICATE)).ok()
        });
        if let Some(issuer) = issuer.filter(|issuer| issuer.subject == facts.issuer) {
            facts.not_after = facts.not_after.min(issuer.not_after);
        }
        Ok(Self {
            certified: Arc::new(certified),
            facts,
        })
    }
}

fn read(certificate: &Path, key: &Path) -> Result<[String; 2]> {
    Ok([pem::read(certificate)?, pem::read(key)?])
}

fn digest(texts: &Result<[String; 2]>) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(texts.as_ref().map_err(ToString::to_string))
}
