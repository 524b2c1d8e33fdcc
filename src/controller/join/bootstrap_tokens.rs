//! Keeps a short-lived bootstrap token for each pool that has `join`, and issues one for a Host
//! when the server asks.
//!
//! Each token is a Secret in `kube-system`. The controller only ever creates those, and reads none;
//! Kubernetes deletes them when they expire. The tokens are then published in one Secret in the
//! controller's namespace, from which the server puts them into configs.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::{Patch, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::api::core::bootstrap::{self, HostToken, Owner, PUBLISHED, REQUESTS, Token, Tokens};
use crate::controller::writes::typed;
use crate::k8s::{
    self, ApiError, Cache, apply_params, patch_params, post_params, send, send_optional,
};
use crate::sys::warn_once::WarnOnce;
use crate::tls::config;

const LIFETIME: SignedDuration = SignedDuration::from_hours(4);
/// A pool's token is replaced when less than this is left. So a machine has this long for its first
/// boot, which may pull an image and reboot.
const MIN_TIME_LEFT: SignedDuration = SignedDuration::from_hours(3);
/// A Host's token is published for only this long, which keeps the published Secret small.
const HOST_PUBLISH_TIME: SignedDuration = SignedDuration::from_mins(10);
/// A Secret holds 1 MiB. Further Hosts wait until earlier tokens are no longer published.
const MAX_HOST_TOKENS: usize = 3000;
const HOST_TOKENS_PER_PASS: usize = 200;
/// How many Hosts' tokens are checked for revocation in one pass. The Hosts take turns.
const REVOCATION_CHECKS_PER_PASS: usize = 8;
const POLL: Duration = Duration::from_secs(10);

/// Who may have a token.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Joiners {
    /// The pools that have `join`.
    pub pools: BTreeSet<String>,
    /// The Hosts of those pools, each with its pool.
    pub hosts: BTreeMap<String, String>,
}

struct Issuer {
    client: Client,
    /// Tokens whose Secrets may exist, but which are not published yet. A retry uses them again.
    unpublished: Vec<(Owner, Token)>,
    /// The last Host whose token was checked for revocation.
    last_checked_host: String,
}

/// Keeps the tokens up to date, from the moment that some pool has `join`.
pub(super) async fn run(client: Client, mut joiners: watch::Receiver<Joiners>) -> Infallible {
    _ = joiners.wait_for(|joiners| !joiners.pools.is_empty()).await;
    // The server asks for a Host's token by adding the Host's name as a key to this ConfigMap.
    let config_maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let by_name = Config::default().fields(&format!("metadata.name={REQUESTS}"));
    let mut events = k8s::watch(config_maps, by_name).boxed();
    let mut requests: Cache<BTreeSet<String>> = Cache::default();
    let mut issuer = Issuer {
        client,
        unpublished: Vec::new(),
        last_checked_host: String::new(),
    };
    let mut warning = WarnOnce::default();
    let mut watch_warning = WarnOnce::default();
    let mut next_poll = Instant::now();
    loop {
        let watch_result = tokio::select! {
            () = sleep_until(next_poll) => None,
            Ok(()) = joiners.changed() => None,
            Some(result) = events.next() => Some(result),
        };
        match watch_result {
            Some(Ok(event)) => {
                requests.apply(event, requested_hosts);
                if requests.objects.values().all(BTreeSet::is_empty) {
                    continue;
                }
                watch_warning.clear();
            }
            Some(Err(error)) => {
                watch_warning.warn(format!("cannot watch the ConfigMap {REQUESTS}: {error}"));
                continue;
            }
            None => {}
        }
        let allowed = joiners.borrow_and_update().clone();
        let requested = requests.objects.get(REQUESTS).cloned().unwrap_or_default();
        let result = issuer.reconcile(&allowed, &requested).await;
        warning.warn_or_clear(&result.context("the bootstrap tokens are not up to date"));
        next_poll = Instant::now() + POLL;
    }
}

fn requested_hosts(requests: ConfigMap) -> BTreeSet<String> {
    requests.data.unwrap_or_default().into_keys().collect()
}

impl Issuer {
    /// Brings the published tokens up to date, and removes the requests that have been answered.
    async fn reconcile(&mut self, joiners: &Joiners, requested: &BTreeSet<String>) -> Result<()> {
        let now = Timestamp::now();
        self.unpublished
            .retain(|(_, token)| token.is_valid_at(now + MIN_TIME_LEFT));
        let secrets: Api<Secret> = Api::default_namespaced(self.client.clone());
        let published = match send_optional(secrets.get(PUBLISHED)).await? {
            Some(secret) => bootstrap::published_tokens(&secret),
            None => Tokens::default(),
        };
        if !joiners.pools.is_empty() {
            let result = self.ensure_binding().await;
            result.with_context(|| {
                format!("they need the ClusterRoleBinding {}", bootstrap::BINDING)
            })?;
        }

        let mut tokens = published.clone();
        self.renew_pool_tokens(&mut tokens, joiners, now).await?;
        self.withdraw_host_tokens(&mut tokens, joiners, now).await?;
        let answered = self
            .issue_host_tokens(&mut tokens, joiners, requested, now)
            .await?;
        if tokens != published {
            let patch = Patch::Apply(bootstrap::publish(&tokens));
            send(secrets.patch(PUBLISHED, &apply_params(), &patch)).await?;
        }
        self.unpublished.clear();

        if !answered.is_empty() {
            self.remove_requests(&answered).await?;
        }
        Ok(())
    }

    /// Creates the binding that lets a token ask for a certificate, if it is missing. `install`
    /// prints the binding, but the controller may have been set up in another way.
    async fn ensure_binding(&self) -> Result<(), ApiError> {
        let bindings: Api<ClusterRoleBinding> = Api::all(self.client.clone());
        if send_optional(bindings.get(bootstrap::BINDING))
            .await?
            .is_none()
        {
            let binding = typed(bootstrap::binding())?;
            send(bindings.create(&post_params(), &binding)).await?;
        }
        Ok(())
    }

    /// Gives each joining pool a new token if its token is missing, revoked or about to expire.
    async fn renew_pool_tokens(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        now: Timestamp,
    ) -> Result<()> {
        tokens.pools.retain(|pool, token| {
            joiners.pools.contains(pool)
                && !token.is_approved_by_kubeadm
                && token.is_valid_at(now + MIN_TIME_LEFT)
        });
        for pool in &joiners.pools {
            let owner = Owner {
                pool: pool.clone(),
                host: None,
            };
            if let Some(token) = tokens.pools.get(pool)
                && self.secret_exists(token, &owner).await?
            {
                continue;
            }
            let token = self.issue(owner, now).await?;
            tokens.pools.insert(pool.clone(), token);
        }
        Ok(())
    }

    /// Stops publishing the Hosts' tokens that are old or revoked, or whose Host has left its pool.
    async fn withdraw_host_tokens(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        now: Timestamp,
    ) -> Result<()> {
        tokens.hosts.retain(|host, entry| {
            joiners.hosts.get(host) == Some(&entry.pool)
                && entry.token.is_valid_at(now + LIFETIME - HOST_PUBLISH_TIME)
        });
        // If no Host is left to check, the name stays empty and the next pass starts over.
        let last_checked = std::mem::take(&mut self.last_checked_host);
        let unchecked = tokens
            .hosts
            .iter()
            .filter(|(host, _)| **host > last_checked);
        let mut revoked = Vec::new();
        for (host, entry) in unchecked.take(REVOCATION_CHECKS_PER_PASS) {
            let owner = Owner {
                pool: entry.pool.clone(),
                host: Some(host.clone()),
            };
            if !self.secret_exists(&entry.token, &owner).await? {
                revoked.push(host.clone());
            }
            self.last_checked_host.clone_from(host);
        }
        tokens.hosts.retain(|host, _| !revoked.contains(host));
        Ok(())
    }

    /// Issues tokens for the requested Hosts. Returns the requests that need nothing more, which
    /// includes those for Hosts that may not join.
    async fn issue_host_tokens<'a>(
        &mut self,
        tokens: &mut Tokens,
        joiners: &Joiners,
        requested: &'a BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Vec<&'a str>> {
        let free = MAX_HOST_TOKENS.saturating_sub(tokens.hosts.len());
        let mut room = free.min(HOST_TOKENS_PER_PASS);
        let mut answered = Vec::new();
        for host in requested {
            if let Some(pool) = joiners.hosts.get(host)
                && !tokens.hosts.contains_key(host)
            {
                if room == 0 {
                    continue;
                }
                room -= 1;
                let owner = Owner {
                    pool: pool.clone(),
                    host: Some(host.clone()),
                };
                let entry = HostToken {
                    pool: pool.clone(),
                    token: self.issue(owner, now).await?,
                };
                tokens.hosts.insert(host.clone(), entry);
            }
            answered.push(host.as_str());
        }
        Ok(answered)
    }

    async fn remove_requests(&self, hosts: &[&str]) -> Result<(), ApiError> {
        let removals: BTreeMap<&str, Value> =
            hosts.iter().map(|host| (*host, Value::Null)).collect();
        let patch = Patch::Merge(json!({"data": removals}));
        let config_maps: Api<ConfigMap> = Api::default_namespaced(self.client.clone());
        send(config_maps.patch(REQUESTS, &patch_params(), &patch)).await?;
        Ok(())
    }

    /// Creates a token and its Secret.
    async fn issue(&mut self, owner: Owner, now: Timestamp) -> Result<Token> {
        let token = self.unpublished_token(&owner, now)?;
        match self.create_secret(&token, &owner, post_params()).await {
            Ok(()) => Ok(token),
            // An earlier attempt has created the Secret.
            Err(error) if error.is_stale_write() => Ok(token),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the owner's unpublished token, or makes one. A token is remembered before its Secret
    /// is created, since a request that gets no answer may still take effect.
    fn unpublished_token(&mut self, owner: &Owner, now: Timestamp) -> Result<Token> {
        if let Some((_, token)) = self
            .unpublished
            .iter()
            .find(|(earlier, _)| earlier == owner)
        {
            return Ok(token.clone());
        }
        let expiry = Timestamp::from_second((now + LIFETIME).as_second())?;
        let token = Token::new(config::random()?, expiry);
        self.unpublished.push((owner.clone(), token.clone()));
        Ok(token)
    }

    /// Returns false if someone has revoked the token by deleting its Secret. A dry run of the
    /// Secret's creation shows that, and needs no permission to read Secrets.
    async fn secret_exists(&self, token: &Token, owner: &Owner) -> Result<bool, ApiError> {
        let dry_run = PostParams {
            dry_run: true,
            ..post_params()
        };
        match self.create_secret(token, owner, dry_run).await {
            Ok(()) => Ok(false),
            Err(error) if error.is_stale_write() => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn create_secret(
        &self,
        token: &Token,
        owner: &Owner,
        params: PostParams,
    ) -> Result<(), ApiError> {
        let secrets: Api<Secret> = Api::namespaced(self.client.clone(), "kube-system");
        let secret = typed(token.secret(owner))?;
        send(secrets.create(&params, &secret)).await?;
        Ok(())
    }
}
