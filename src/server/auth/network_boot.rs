//! Decides what a machine may boot from the network, and whether it is given a token.
//!
//! A MAC address, a UUID and a serial number are no secrets. They get a token only while someone's request
//! for an install or a boot of that Host stands, or in a pool with `access: Identifier`.

use std::sync::Arc;

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp};

use super::caller::{self, Caller};
use super::{Gatekeeper, Purpose, Ticket};
use crate::boot::token::Claims;
use crate::lifecycle::last_seen::Step;
use crate::model::{Access, AgentMode, Host};
use crate::server::cache::Catalog;
use crate::server::routes::{Refusal, unavailable};

/// From the script until Ignition has the config, with the download of the system between.
const LIVE_BOOT: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::server) enum BootMode {
    InMemory,
    /// With the id of the install request.
    Install(i64),
}

impl Gatekeeper {
    /// `pool` is the one for a machine that has no Host.
    ///
    /// Returns None for the local disk. Booting that harms nothing and gives nothing away, so it is the answer in any doubt.
    pub async fn admit_network_boot(
        &self,
        pool: Option<&str>,
        request: &Parts,
    ) -> Result<Option<(Caller, BootMode)>, Refusal> {
        let catalog = self.catalog()?;
        let identifiers: Vec<_> = caller::identifiers(request).flatten().collect();
        let architecture = caller::architecture(request)?;
        let host = match catalog.roll.find(None, &identifiers) {
            Ok(host) => host.cloned(),
            Err(reason) => {
                tracing::warn!("a machine boots its disk, since {reason}");
                return Ok(None);
            }
        };
        let pool = host
            .as_ref()
            .map(|host| host.pool.as_str())
            .or(pool)
            .unwrap_or_default();
        let mut asker = Caller::new(self.0.clone(), catalog.clone(), pool, None);
        asker.identifiers = identifiers;
        asker.architecture = architecture;
        asker.host = host.clone();
        asker.note(request, Step::Script);

        let granted = match &host {
            Some(host) => self.boot_of_host(&catalog, host, request).await?,
            None if pool.is_empty() => None,
            None => {
                self.boot_of_unknown_machine(&catalog, pool, request)
                    .await?
            }
        };
        let mac = asker
            .identifiers
            .iter()
            .find(|identifier| identifier.key() == "mac");
        let from = if granted.is_some() {
            "from the network"
        } else {
            "its disk"
        };
        tracing::info!(
            host = host.as_deref().map(Host::name),
            mac = mac.map(|mac| mac.value()),
            "a machine boots {from}"
        );
        let Some((ticket, mode)) = granted else {
            return Ok(None);
        };
        asker.ticket = ticket;
        if let BootMode::Install(id) = mode {
            asker.install = Some(id);
        }
        Ok(Some((asker, mode)))
    }

    async fn boot_of_unknown_machine(
        &self,
        catalog: &Catalog,
        pool: &str,
        request: &Parts,
    ) -> Result<Option<(Option<Ticket>, BootMode)>, Refusal> {
        let boot = catalog
            .pools
            .get(pool)
            .and_then(|entry| entry.provisioning().ok()?.boot.as_ref());
        if boot.is_some_and(|boot| boot.install_disk.is_some()) {
            return Ok(None);
        }
        let ticket = self
            .authorize(catalog, pool, request, Purpose::Provisioning)
            .await?;
        Ok(Some((ticket, BootMode::InMemory)))
    }

    async fn boot_of_host(
        &self,
        catalog: &Catalog,
        host: &Arc<Host>,
        request: &Parts,
    ) -> Result<Option<(Option<Ticket>, BootMode)>, Refusal> {
        let Some(boot) = catalog.boot_of(host) else {
            return Ok(None);
        };
        if catalog.is_broken(host) {
            return Ok(None);
        }
        let now = Timestamp::now();
        let access = self.access(catalog, &host.pool);
        let mut claims = Claims::for_pool(&host.pool, now + LIVE_BOOT);
        claims.host = Some(host.name().to_owned());
        // The state is read afresh, because another replica may have heard the machine report.
        let progress = self.0.progress(host.name()).await.unwrap_or_default();

        if let Some(disk) = &boot.install_disk
            && let Some(install) = progress
                .install
                .filter(|install| install.is_due(&host.identifiers, disk, now))
        {
            claims.install = Some(install.id);
            claims.expires = Some(install.token_expires().as_millisecond());
            let needs_token =
                access != Some(Access::Open) || hands_out_credentials(catalog, &host.pool);
            let ticket = if needs_token {
                Some(self.issue(claims)?)
            } else {
                None
            };
            return Ok(Some((ticket, BootMode::Install(install.id))));
        }
        if let Some(boot_request) = progress
            .boot
            .filter(|boot| boot.is_due(&host.identifiers, now))
        {
            claims.boot = Some(boot_request.id);
            return Ok(Some((Some(self.issue(claims)?), BootMode::InMemory)));
        }
        if boot.install_disk.is_some() {
            return Ok(None);
        }
        let ticket = match (
            self.authenticate(catalog, &host.pool, request, Purpose::Provisioning)
                .await?,
            access,
        ) {
            (Ok(shown), _) => Some(shown),
            (Err(_), Some(Access::Identifier)) => Some(self.issue(claims)?),
            (Err(_), Some(Access::Open)) => None,
            (Err(_), Some(Access::Token) | None) => {
                let name = host.name();
                tracing::warn!(
                    "nobody has asked for a boot of Host {name}; `pilotlight hosts boot {name}` allows one"
                );
                return Ok(None);
            }
        };
        Ok(Some((ticket, BootMode::InMemory)))
    }

    /// Signs with the cluster's key if there is one, since the other replicas have that too.
    fn issue(&self, claims: Claims) -> Result<Ticket, Refusal> {
        for source in self.0.settings.keys.iter().rev() {
            let keys = source
                .borrow()
                .clone()
                .ok_or_else(|| unavailable("the keys for tokens have not been read yet"))?;
            if let Some(token) = keys.sign(&claims) {
                return Ok(Ticket {
                    token,
                    claims,
                    keys,
                });
            }
        }
        tracing::warn!(
            "a Host needs a token, and there is no key; `pilotlight token --rotate` makes one"
        );
        Err(unavailable(
            "there is no key to sign this machine's token with",
        ))
    }
}

/// Whether a machine with a token gets more from the pool than one without.
fn hands_out_credentials(catalog: &Catalog, pool: &str) -> bool {
    let settings = catalog
        .pools
        .get(pool)
        .and_then(|entry| entry.provisioning().ok());
    settings
        .is_some_and(|settings| settings.join.is_some() || settings.agent == AgentMode::Converge)
}
