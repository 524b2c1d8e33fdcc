//! Keeps a Secret with each pool's pointer config, in the formats of Machine API and Cluster API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::api::core::user_data::{self, LABEL, MACHINE_API_NAMESPACE};
use crate::boot::pointer;
use crate::boot::token::{Claims, Keys};
use crate::ignition::Spec;
use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::store::keys::KeyStore;
use crate::sys::warn_once::WarnOnce;
use crate::tls::pem;

/// For a CA that was replaced, and a Secret that was edited or deleted.
const POLL: Duration = Duration::from_secs(5);

pub(crate) struct UserData {
    /// The server's, without a route.
    pub url: String,
    pub authority: Option<PathBuf>,
    /// For every pool, whatever its policy says.
    pub needs_tokens: bool,
    pub machine_api_namespace: Option<String>,
    pub cluster_api_namespace: Option<String>,
    pub cluster_name: String,
}

/// Each pool with the owner reference to it, and whether its machines need a token, for the config or to join.
pub(crate) type Pools = BTreeMap<String, (Value, bool)>;

/// A token is made anew each day, and is good for at least one more.
fn expiry(now: Timestamp) -> Timestamp {
    const DAY: i64 = 86400;
    Timestamp::from_second((now.as_second() / DAY + 2) * DAY).unwrap_or(now)
}

pub(crate) async fn keep(
    client: &Client,
    settings: Option<&UserData>,
    mut pools: watch::Receiver<Pools>,
) -> ! {
    let mut complaint = WarnOnce::default();
    let mut is_informed = false;
    loop {
        is_informed |= tokio::time::timeout(POLL, pools.changed()).await.is_ok();
        let Some(settings) = settings.filter(|_| is_informed) else {
            continue;
        };
        let wanted = pools.borrow_and_update().clone();
        let fault = settings.store(client, &wanted).await.err();
        complaint.about(fault.map(|fault| format!("the user data is not up to date: {fault}")));
    }
}

impl UserData {
    async fn store(&self, client: &Client, pools: &Pools) -> Result<(), String> {
        let authorities = self
            .authority
            .as_deref()
            .map(pem::authorities)
            .transpose()
            .map_err(|error| error.to_string())?
            .unwrap_or_default();
        let own = client.default_namespace();
        let machine_api = match self.machine_api_namespace.as_deref() {
            Some(namespace) => namespace,
            None => {
                match Call::get(format!("/api/v1/namespaces/{MACHINE_API_NAMESPACE}"))
                    .send::<Value>(client)
                    .await
                {
                    Ok(_) => MACHINE_API_NAMESPACE,
                    Err(ApiError::Rejected(_)) => own,
                    Err(failure) => return Err(failure.to_string()),
                }
            }
        };
        let cluster_api = self.cluster_api_namespace.as_deref().unwrap_or(own);
        let mut wanted: BTreeMap<&str, Vec<Value>> = [machine_api, cluster_api]
            .map(|namespace| (namespace, Vec::new()))
            .into();
        let keys = match self.needs_tokens || pools.values().any(|(_, needs_token)| *needs_token) {
            true => KeyStore::Cluster(client.clone())
                .ensure()
                .await
                .map_err(|error| error.to_string())?,
            false => Keys::default(),
        };
        for (pool, (owner, needs_token)) in pools {
            let token = keys
                .sign(&Claims::for_pool(pool, expiry(Timestamp::now())))
                .filter(|_| self.needs_tokens || *needs_token);
            let config = pointer::text(
                &format!("{}/config/{pool}", self.url),
                &authorities,
                token.as_deref(),
                Spec::V3_2,
            )
            .map_err(|error| error.to_string())?;
            let both = [
                (machine_api, user_data::for_machine_api(pool, &config)),
                (
                    cluster_api,
                    user_data::for_cluster_api(pool, &config, &self.cluster_name),
                ),
            ];
            for (namespace, mut secret) in both {
                secret["metadata"]["ownerReferences"] = json!([owner]);
                wanted.entry(namespace).or_default().push(secret);
            }
        }
        let outcomes = futures::future::join_all(
            wanted
                .iter()
                .map(|(namespace, secrets)| store_in(client, namespace, secrets)),
        )
        .await;
        outcomes
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|failure| failure.to_string())
    }
}

async fn store_in(client: &Client, namespace: &str, wanted: &[Value]) -> Result<(), ApiError> {
    let collection = format!("/api/v1/namespaces/{namespace}/secrets");
    let list: Value = Call::get(format!("{collection}?labelSelector={LABEL}"))
        .send(client)
        .await?;
    let stored = list["items"].as_array().map_or(&[][..], Vec::as_slice);
    let name = |secret: &Value| {
        secret["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    for secret in wanted {
        let holds = |stored: &Value, part: &str| {
            secret
                .pointer(part)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
                .all(|(key, value)| stored.pointer(part).is_some_and(|its| its[key] == *value))
        };
        let parts = ["/data", "/metadata/labels", "/metadata/ownerReferences/0"];
        if !stored.iter().any(|stored| {
            name(stored) == name(secret) && parts.iter().all(|part| holds(stored, part))
        }) {
            Call::apply(format!("{collection}/{}", name(secret)), secret.clone())
                .send::<Value>(client)
                .await?;
        }
    }
    for gone in stored
        .iter()
        .filter(|stored| wanted.iter().all(|secret| name(secret) != name(stored)))
    {
        let uid = gone["metadata"]["uid"].as_str().unwrap_or_default();
        Call::delete(format!("{collection}/{}", name(gone)), uid)
            .send::<Value>(client)
            .await?;
    }
    Ok(())
}
