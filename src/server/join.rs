//! What a new machine gets so that it can join a cluster: its taints, and a bootstrap kubeconfig.
//!
//! A Host's bootstrap token is made only when its machine asks for a config. The first request gets a 503,
//! which Ignition retries, and a background task passes the Host's name on to the controller.

use std::collections::BTreeSet;
use std::sync::Once;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde::de::IgnoredAny;
use tokio::sync::mpsc;

use super::Source;
use super::routes::{Refusal, unavailable};
use crate::api::core::bootstrap::{self, Token, Tokens};
use crate::boot::additions;
use crate::boot::token::Claims;
use crate::ignition::{Config, inline};
use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::model::{Host, Join, Registration, Rendered, base};
use crate::sys::warn_once::WarnOnce;

/// Past this many waiting names, more are dropped. Their machines ask again.
const QUEUE: usize = 4096;
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(500);

/// A request for the config of a pool that has `join`.
pub(super) struct JoinRequest<'a> {
    pub pool: &'a str,
    pub host: Option<&'a Host>,
    pub join: &'a Join,
    /// The pool's labels and taints.
    pub registration: &'a Registration,
    pub rendered: &'a Rendered,
    pub bootstrap_tokens: &'a Tokens,
    /// The claims of the request's token, if that is valid and came over TLS.
    pub claims: Option<&'a Claims>,
    /// None for a directory, where no controller makes tokens.
    pub token_requests: Option<&'a TokenRequests>,
}

/// The queue of Hosts whose machines wait for a bootstrap token.
pub(super) struct TokenRequests(mpsc::Sender<String>);

impl JoinRequest<'_> {
    pub fn add_to(&self, config: &mut Config) -> Result<(), Refusal> {
        let cluster_ca = self
            .cluster_ca()
            .ok_or_else(|| unavailable("the pool's config does not have the base of `join` yet"))?;
        let hosts_registration = self.host.map(|host| &host.registration);
        additions::registration(config, &self.registration.under(hosts_registration));
        let Some(claims) = self.claims else {
            return Ok(());
        };
        // Anyone can name a Host in a request, so only a token that was signed for the Host leads to its name.
        let token = match (&claims.host, self.token_requests) {
            (Some(host), Some(requests)) => self.hosts_token(host, requests)?,
            _ => self.pools_token()?,
        };
        additions::bootstrap_kubeconfig(config, &self.join.api_server, &cluster_ca, &token.text);
        Ok(())
    }

    fn hosts_token(&self, host: &str, requests: &TokenRequests) -> Result<&Token, Refusal> {
        if let Some(own) = self.bootstrap_tokens.hosts.get(host)
            && own.pool == self.pool
            && own.token.is_valid_at(Timestamp::now())
        {
            return Ok(&own.token);
        }
        _ = requests.0.try_send(host.to_owned());
        Err(unavailable(
            "the controller has not made the Host's bootstrap token yet",
        ))
    }

    fn pools_token(&self) -> Result<&Token, Refusal> {
        let token = self
            .bootstrap_tokens
            .pools
            .get(self.pool)
            .filter(|token| token.is_valid_at(Timestamp::now()));
        let token = token
            .ok_or_else(|| unavailable("the pool has no bootstrap token that is still good"))?;
        if token.is_approved_by_kubeadm {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "the bootstrap token of pool {} is in kubeadm's group for nodes, so it gets a certificate for \
                     any node's name; replace it as docs/joining.md describes",
                    self.pool
                );
            });
        }
        Ok(token)
    }

    /// The cluster's CA, which the base of `join` has put into the rendered config.
    fn cluster_ca(&self) -> Option<Vec<u8>> {
        let file = |path| {
            self.rendered
                .ignition()
                .files()
                .iter()
                .find(|file| file.path == path)
        };
        file(base::MODULES)?;
        inline::contents(file(base::AUTHORITY)?.contents.as_ref()?)
    }
}

impl TokenRequests {
    /// Starts the task that writes the requests to the cluster. Returns None if the source is no cluster.
    pub fn start(source: Option<&Source>) -> Option<Self> {
        let Some(Source::Cluster(client, _)) = source else {
            return None;
        };
        let (sender, queue) = mpsc::channel(QUEUE);
        tokio::spawn(forward_requests(client.clone(), queue));
        Some(Self(sender))
    }
}

async fn forward_requests(client: Client, mut queue: mpsc::Receiver<String>) {
    let mut complaint = WarnOnce::default();
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, QUEUE).await > 0 {
        let hosts: BTreeSet<String> = batch.drain(..).collect();
        let failure = write_requests(&client, &hosts)
            .await
            .err()
            .filter(|failure| !failure.is_stale_write());
        complaint.about(
            failure.map(|failure| {
                format!("cannot ask the controller for bootstrap tokens: {failure}")
            }),
        );
        tokio::time::sleep(PAUSE_BETWEEN_WRITES).await;
    }
}

async fn write_requests(client: &Client, hosts: &BTreeSet<String>) -> Result<IgnoredAny, ApiError> {
    let collection = format!(
        "/api/v1/namespaces/{}/configmaps",
        client.default_namespace()
    );
    let requests = bootstrap::requests(hosts);
    match Call::patch(
        format!("{collection}/{}", bootstrap::REQUESTS),
        requests.clone(),
    )
    .send(client)
    .await
    {
        Err(failure) if failure.is_not_found() => {
            Call::create(collection, requests).send(client).await
        }
        outcome => outcome,
    }
}
