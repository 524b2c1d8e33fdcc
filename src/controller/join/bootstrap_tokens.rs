//! Keeps a short-lived bootstrap token for each pool that has `join`, and makes one for a Host when the server asks.
//!
//! The controller only ever creates Secrets in `kube-system`, and reads none. Kubernetes removes those that have expired.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::api::core::bootstrap::{self, HostToken, Owner, PUBLISHED, REQUESTS, Token, Tokens};
use crate::k8s::calls::Call;
use crate::k8s::kubernetes::{self, Cache};
use crate::sys::warn_once::WarnOnce;
use crate::tls::config;

const LIFE: SignedDuration = SignedDuration::from_hours(4);
/// A machine has this long for its first boot, which may pull an image and reboot.
const LEAST_LEFT: SignedDuration = SignedDuration::from_hours(3);
/// A Host's token is handed out for only this long, which keeps the published Secret small.
const HOST_OFFER: SignedDuration = SignedDuration::from_mins(10);
/// A Secret holds 1 MiB. Further Hosts wait until earlier offers have ended.
const MAX_HOST_TOKENS: usize = 3000;
/// So many Hosts get a token in one pass.
const HOSTS_MADE_AT_ONCE: usize = 200;
/// So many Hosts' tokens are checked for revocation in one pass, in turn.
const HOSTS_CHECKED_AT_ONCE: usize = 8;
const POLL: Duration = Duration::from_secs(10);
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// Who may have a token.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Joiners {
    /// The pools that have `join`.
    pub pools: BTreeSet<String>,
    /// The Hosts of those pools, each with its pool.
    pub hosts: BTreeMap<String, String>,
}

struct Issuer<'a> {
    client: &'a Client,
    /// Tokens whose Secrets may exist, and which are not published yet. The next try uses them again.
    unpublished: Vec<(Owner, Token)>,
    /// The last Host whose token was checked for revocation.
    last_checked: String,
}

pub(crate) async fn keep(client: &Client, mut joiners: watch::Receiver<Joiners>) -> ! {
    _ = joiners.wait_for(|joiners| !joiners.pools.is_empty()).await;
    let by_name = Config::default().fields(&format!("metadata.name={REQUESTS}"));
    let mut events = kubernetes::watch(
        Api::<ConfigMap>::default_namespaced(client.clone()),
        by_name,
    )
    .boxed();
    let mut requests: Cache<BTreeSet<String>> = Cache::default();
    let mut issuer = Issuer {
        client,
        unpublished: Vec::new(),
        last_checked: String::new(),
    };
    let mut complaint = WarnOnce::default();
    let mut watch_complaint = WarnOnce::default();
    let mut due = Instant::now();
    loop {
        tokio::select! {
            () = sleep_until(due) => {}
            Ok(()) = joiners.changed() => {}
            Some(event) = events.next() => {
                match event {
                    Ok(event) => requests.apply(event, |map| map.data.unwrap_or_default().into_keys().collect()),
                    Err(error) => {
                        watch_complaint.about(Some(format!("cannot watch the ConfigMap {REQUESTS}: {error}")));
                        continue;
                    }
                }
                if requests.objects.values().all(BTreeSet::is_empty) {
                    continue;
                }
                watch_complaint.about(None);
            }
        }
        let wanted = joiners.borrow_and_update().clone();
        let requested = requests.objects.get(REQUESTS).cloned().unwrap_or_default();
        let outcome = issuer.renew(&wanted, &requested).await;
        complaint.about(
            outcome
                .err()
                .map(|error| format!("the bootstrap tokens are not up to date: {error:#}")),
        );
        due = Instant::now() + POLL;
    }
}

impl Issuer<'_> {
    async fn renew(&mut self, joiners: &Joiners, requested: &BTreeSet<String>) -> Result<()> {
        let now = Timestamp::now();
        self.unpublished
            .retain(|(_, token)| token.is_valid_at(now + LEAST_LEFT));
        let home = format!("/api/v1/namespaces/{}", self.client.default_namespace());
        let url = format!("{home}/secrets/{PUBLISHED}");
        let before = match Call::get(url.clone()).send::<Value>(self.client).await {
            Err(failure) if failure.is_not_found() => Tokens::default(),
            secret => bootstrap::published(&secret?),
        };
        if !joiners.pools.is_empty() {
            self.ensure_binding().await?;
        }

        let mut tokens = before.clone();
        self.renew_for_pools(&mut tokens, joiners, now).await?;
        self.withdraw_from_hosts(&mut tokens, joiners, now).await?;
        let answered = self
            .make_for_hosts(&mut tokens, joiners, requested, now)
            .await?;
        if tokens != before {
            Call::apply(url, bootstrap::publish(&tokens))
                .send::<IgnoredAny>(self.client)
                .await?;
        }
        self.unpublished.clear();

        if !answered.is_empty() {
            let removals: BTreeMap<&str, Value> = answered
                .into_iter()
                .map(|host| (host, Value::Null))
                .collect();
            let call = Call::patch(
                format!("{home}/configmaps/{REQUESTS}"),
                json!({"data": removals}),
            );
            call.send::<IgnoredAny>(self.client).await?;
        }
        Ok(())
    }

    /// `install` prints the binding. A controller that was set up in another way creates it.
    async fn ensure_binding(&self) -> Result<()> {
        let collection = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        let url = format!("{collection}/{}", bootstrap::BINDING);
        let outcome = match Call::get(url).send::<IgnoredAny>(self.client).await {
            Err(failure) if failure.is_not_found() => {
                Call::create(collection.to_owned(), bootstrap::binding())
                    .send(self.client)
                    .await
            }
            outcome => outcome,
        };
        outcome
            .with_context(|| format!("they need the ClusterRoleBinding {}", bootstrap::BINDING))?;
        Ok(())
    }

    async fn renew_for_pools(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        now: Timestamp,
    ) -> Result<()> {
        tokens.pools.retain(|pool, token| {
            joiners.pools.contains(pool)
                && !token.is_approved_by_kubeadm
                && token.is_valid_at(now + LEAST_LEFT)
        });
        for pool in &joiners.pools {
            let owner = Owner {
                pool: pool.clone(),
                host: None,
            };
            if let Some(token) = tokens.pools.get(pool)
                && self.exists(token, &owner).await?
            {
                continue;
            }
            tokens
                .pools
                .insert(pool.clone(), self.make(owner, now).await?);
        }
        Ok(())
    }

    async fn withdraw_from_hosts(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        now: Timestamp,
    ) -> Result<()> {
        tokens.hosts.retain(|host, own| {
            joiners.hosts.get(host) == Some(&own.pool)
                && own.token.is_valid_at(now + LIFE - HOST_OFFER)
        });
        let previous = std::mem::take(&mut self.last_checked);
        let unchecked = tokens.hosts.iter().filter(|(host, _)| **host > previous);
        let mut revoked = Vec::new();
        for (host, own) in unchecked.take(HOSTS_CHECKED_AT_ONCE) {
            let owner = Owner {
                pool: own.pool.clone(),
                host: Some(host.clone()),
            };
            if !self.exists(&own.token, &owner).await? {
                revoked.push(host.clone());
            }
            self.last_checked.clone_from(host);
        }
        tokens.hosts.retain(|host, _| !revoked.contains(host));
        Ok(())
    }

    /// Returns the requests that need nothing more.
    async fn make_for_hosts<'a>(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        requested: &'a BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Vec<&'a str>> {
        let mut room = MAX_HOST_TOKENS
            .saturating_sub(tokens.hosts.len())
            .min(HOSTS_MADE_AT_ONCE);
        let mut answered = Vec::new();
        for host in requested {
            if let Some(pool) = joiners.hosts.get(host)
                && !tokens.hosts.contains_key(host)
            {
                if room == 0 {
                    continue;
                }
                room -= 1;
                let token = self
                    .make(
                        Owner {
                            pool: pool.clone(),
                            host: Some(host.clone()),
                        },
                        now,
                    )
                    .await?;
                tokens.hosts.insert(
                    host.clone(),
                    HostToken {
                        pool: pool.clone(),
                        token,
                    },
                );
            }
            answered.push(host.as_str());
        }
        Ok(answered)
    }

    /// The token is remembered before its Secret is created, since a request that gets no answer may still land.
    async fn make(&mut self, owner: Owner, now: Timestamp) -> Result<Token> {
        let token = match self
            .unpublished
            .iter()
            .find(|(earlier, _)| *earlier == owner)
        {
            Some((_, token)) => token.clone(),
            None => {
                let token = Token::new(
                    config::random()?,
                    Timestamp::from_second((now + LIFE).as_second())?,
                );
                self.unpublished.push((owner.clone(), token.clone()));
                token
            }
        };
        match Call::create(SECRETS.to_owned(), token.secret(&owner))
            .send::<IgnoredAny>(self.client)
            .await
        {
            Err(failure) if !failure.is_stale_write() => Err(failure.into()),
            _ => Ok(token),
        }
    }

    /// Someone may have revoked the token. A dry run of its creation tells, with no right to read.
    async fn exists(&self, token: &Token, owner: &Owner) -> Result<bool> {
        match Call::create(SECRETS.to_owned(), token.secret(owner))
            .tried_out()
            .send::<IgnoredAny>(self.client)
            .await
        {
            Ok(_) => Ok(false),
            Err(failure) if failure.is_stale_write() => Ok(true),
            Err(failure) => Err(failure.into()),
        }
    }
}
