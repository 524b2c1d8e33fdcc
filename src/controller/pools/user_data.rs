//! Keeps two Secrets with each pool's pointer config: one for Machine API and one for Cluster API.
//!
//! A new machine boots with the pointer config, which tells Ignition where to get the real one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::api::core::user_data::{self, LABEL, MACHINE_API_NAMESPACE};
use crate::boot::pointer;
use crate::boot::token::{Claims, Keys};
use crate::controller::objects::Objects;
use crate::ignition::Spec;
use crate::k8s::{ApiError, apply_params, delete_if_uid, send};
use crate::manifests::loaded::LoadedManifests;
use crate::model::Access;
use crate::store::keys::KeyStore;
use crate::sys::warn_once::WarnOnce;
use crate::tls::pem;

/// How often to look for a CA that was replaced, or a Secret that was edited or deleted.
const POLL: Duration = Duration::from_secs(5);

/// The settings for user data.
pub(crate) struct UserData {
    /// The server's URL, without a route.
    pub url: String,
    /// The file with the CA of the server's certificate.
    pub ca_file: Option<PathBuf>,
    /// Every pool gets a token, whatever its policy says.
    pub needs_tokens: bool,
    pub machine_api_namespace: Option<String>,
    pub cluster_api_namespace: Option<String>,
    /// The name of Cluster API's Cluster.
    pub cluster_name: String,
}

/// The pools that get user data, by name.
pub(super) type Pools = BTreeMap<String, PoolEntry>;

#[derive(Clone)]
pub(super) struct PoolEntry {
    /// Makes the pool the owner of its Secrets.
    owner: OwnerReference,
    /// The pool's machines need a token, to get their config or to join the cluster.
    needs_token: bool,
}

pub(super) fn pools(loaded: &LoadedManifests, objects: &Objects) -> Pools {
    let mut pools = Pools::new();
    for pool in objects.pools() {
        let entry = PoolEntry {
            owner: pool.controller_reference(),
            needs_token: policy_needs_token(pool.name(), loaded),
        };
        pools.insert(pool.name().to_owned(), entry);
    }
    pools
}

fn policy_needs_token(pool: &str, loaded: &LoadedManifests) -> bool {
    if loaded.broken_policies.contains(pool) {
        return true;
    }
    let Some(policy) = loaded.manifests.policy(pool) else {
        return false;
    };
    policy.provisioning.join.is_some() || policy.access != Some(Access::Open)
}

/// Keeps the Secrets up to date with `pools`.
pub(super) async fn run(
    client: Client,
    settings: &UserData,
    mut pools: watch::Receiver<Pools>,
) -> Infallible {
    // Until the leader has listed the pools, every Secret would look unwanted.
    _ = pools.changed().await;
    let mut warning = WarnOnce::default();
    loop {
        let wanted = pools.borrow_and_update().clone();
        match settings.reconcile(&client, &wanted).await {
            Ok(()) => warning.clear(),
            Err(error) => warning.warn(format!("the user data is not up to date: {error}")),
        }
        _ = timeout(POLL, pools.changed()).await;
    }
}

impl UserData {
    async fn reconcile(&self, client: &Client, pools: &Pools) -> Result<()> {
        let ca_certs = match &self.ca_file {
            Some(file) => pem::read_ca_certs(file)?,
            None => Vec::new(),
        };
        let machine_api = self.find_machine_api_namespace(client).await?;
        let cluster_api = self.cluster_api_namespace.as_deref();
        let cluster_api = cluster_api.unwrap_or(client.default_namespace());
        let keys = if self.needs_tokens || pools.values().any(|pool| pool.needs_token) {
            KeyStore::Cluster(client.clone()).ensure().await?
        } else {
            Keys::default()
        };

        // By namespace. The two may be the same, and one with no pools is still cleaned up.
        let mut wanted = BTreeMap::from([(machine_api, Vec::new()), (cluster_api, Vec::new())]);
        for (name, pool) in pools {
            let token = if self.needs_tokens || pool.needs_token {
                keys.sign(&Claims::for_pool(name, token_expiry(Timestamp::now())))
            } else {
                None
            };
            let url = format!("{}/config/{name}", self.url);
            let pointer = pointer::config_json(&url, &ca_certs, token.as_deref(), Spec::V3_2)?;
            let mut add = |namespace, mut secret: Secret| {
                secret.metadata.owner_references = Some(vec![pool.owner.clone()]);
                wanted.entry(namespace).or_default().push(secret);
            };
            add(machine_api, user_data::for_machine_api(name, &pointer));
            add(
                cluster_api,
                user_data::for_cluster_api(name, &pointer, &self.cluster_name),
            );
        }

        let updates = wanted
            .iter()
            .map(|(namespace, secrets)| sync_secrets(client, namespace, secrets));
        for result in join_all(updates).await {
            result?;
        }
        Ok(())
    }

    /// The configured namespace, else Machine API's usual one if it exists, else the controller's.
    async fn find_machine_api_namespace<'a>(
        &'a self,
        client: &'a Client,
    ) -> Result<&'a str, ApiError> {
        if let Some(namespace) = &self.machine_api_namespace {
            return Ok(namespace);
        }
        let namespaces: Api<Namespace> = Api::all(client.clone());
        match send(namespaces.get(MACHINE_API_NAMESPACE)).await {
            Ok(_) => Ok(MACHINE_API_NAMESPACE),
            Err(error) if error.is_rejected() => Ok(client.default_namespace()),
            Err(error) => Err(error),
        }
    }
}

/// The end of tomorrow. So a token changes once a day, and is always good for at least one more.
fn token_expiry(now: Timestamp) -> Timestamp {
    const DAY: i64 = 86400;
    Timestamp::from_second((now.as_second() / DAY + 2) * DAY).unwrap_or(now)
}

/// Makes the user data Secrets in `namespace` equal to `wanted`.
async fn sync_secrets(client: &Client, namespace: &str, wanted: &[Secret]) -> Result<(), ApiError> {
    let api: Api<Secret> = Api::namespaced(client.clone(), namespace);
    let all_stored = send(api.list(&ListParams::default().labels(LABEL)))
        .await?
        .items;
    for secret in wanted {
        if !all_stored
            .iter()
            .any(|stored| is_up_to_date(stored, secret))
        {
            let name = secret.name_any();
            send(api.patch(&name, &apply_params(), &Patch::Apply(secret))).await?;
        }
    }
    for stored in &all_stored {
        let is_wanted = wanted
            .iter()
            .any(|secret| secret.metadata.name == stored.metadata.name);
        if !is_wanted {
            let params = delete_if_uid(&stored.uid().unwrap_or_default());
            send(api.delete(&stored.name_any(), &params)).await?;
        }
    }
    Ok(())
}

/// Returns true if `stored` has everything that `wanted` has. Others may have added to it.
fn is_up_to_date(stored: &Secret, wanted: &Secret) -> bool {
    let first_owner = |secret: &Secret| {
        let mut owner = secret.owner_references().first()?.clone();
        // The controller does not set this field, so it may have any value.
        owner.block_owner_deletion = None;
        Some(owner)
    };
    stored.metadata.name == wanted.metadata.name
        && contains_all(stored.data.as_ref(), wanted.data.as_ref())
        && contains_all(Some(stored.labels()), Some(wanted.labels()))
        && first_owner(stored) == first_owner(wanted)
}

fn contains_all<V: PartialEq>(
    stored: Option<&BTreeMap<String, V>>,
    wanted: Option<&BTreeMap<String, V>>,
) -> bool {
    let mut entries = wanted.into_iter().flatten();
    entries.all(|(key, value)| stored.and_then(|stored| stored.get(key)) == Some(value))
}
