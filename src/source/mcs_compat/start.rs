//! A cluster's rendered configs, with the CAs and the kubeconfig that OpenShift's nodes expect.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use kube::{Api, Client};
use serde_json::Value;
use tokio::sync::watch;

use super::read;
use crate::api::McsCompat;
use crate::api::mcs_compat::{
    CA_BUNDLE, CONTROLLER_CONFIG, CONTROLLER_CONFIG_NAME, DIALECT, NAMESPACE,
};
use crate::k8s::kubernetes;
use crate::source::{PoolState, Publisher, Snapshot, cluster};

/// The additions come from two objects that may not even have a kind, and from two files; so they are polled.
const POLL: Duration = Duration::from_secs(2);

pub(crate) struct Settings {
    /// For the kubeconfig that is served.
    pub api_server: String,
    /// Holds `token` and `ca.crt`.
    pub token_directory: PathBuf,
}

/// The last good additions, and why they are not up to date.
type Additions = (Option<McsCompat>, Option<String>);

pub(crate) async fn follow(client: Client, settings: Settings, publisher: Publisher) -> Result<()> {
    let (relay, snapshots) = publisher.relay();
    let (additions, latest) = watch::channel(Additions::default());
    tokio::select! {
        outcome = cluster::follow(client.clone(), Some(DIALECT), false, relay) => outcome,
        outcome = join(snapshots, latest, &publisher) => outcome.context("the cluster is no longer followed"),
        never = poll(&client, &settings, additions) => never,
    }
}

async fn join(
    mut snapshots: watch::Receiver<Snapshot>,
    mut additions: watch::Receiver<Additions>,
    publisher: &Publisher,
) -> Result<(), watch::error::RecvError> {
    tokio::try_join!(snapshots.changed(), additions.changed())?;
    loop {
        let (drop_in, lack) = additions.borrow_and_update().clone();
        let mut snapshot = snapshots.borrow_and_update().clone();
        for state in snapshot.pools.values_mut() {
            let rendered = state.rendered.take().filter(|_| drop_in.is_some());
            *state = PoolState {
                rendered,
                fault: lack.clone().or(state.fault.take()),
                drop_in: drop_in.clone(),
                ..PoolState::default()
            };
        }
        // An installer may boot a machine before it has made the machine's pool.
        snapshot.wait_for_unlisted = Some("the pool does not exist yet");
        publisher.publish(snapshot);
        tokio::select! {
            changed = snapshots.changed() => changed?,
            changed = additions.changed() => changed?,
        }
    }
}

async fn poll(
    client: &Client,
    settings: &Settings,
    additions: watch::Sender<Additions>,
) -> Result<()> {
    loop {
        let outcome = gather(client, settings).await;
        additions.send_if_modified(|last| {
            let next = match outcome {
                Ok(drop_in) => (Some(drop_in), None),
                Err(fault) => (last.0.clone(), Some(fault)),
            };
            std::mem::replace(last, next) != *last
        });
        tokio::time::sleep(POLL).await;
    }
}

async fn gather(client: &Client, settings: &Settings) -> Result<McsCompat, String> {
    let (name, key) = CA_BUNDLE;
    let maps: Api<ConfigMap> = Api::namespaced(client.clone(), NAMESPACE);
    // As upstream, a server that may not read the ConfigMap makes do with the file.
    let get = async {
        match maps.get(name).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(ConfigMap::default()),
            other => other,
        }
    };
    let bundle = crate::k8s::send_optional(get)
        .await
        .map_err(|error| error.to_string())?
        .and_then(|map| map.binary_data?.remove(key))
        .map(|bytes| bytes.0);
    let authority = bundle
        .filter(|pem| !pem.is_empty())
        .map_or_else(|| read(&settings.token_directory.join("ca.crt")), Ok)?;
    let token = read(&settings.token_directory.join("token"))?;
    let config = controller_config(client).await?;
    let api_server = match settings.api_server.as_str() {
        "auto" => config["spec"]["infra"]["status"]["apiServerInternalURI"]
            .as_str()
            .filter(|url| !url.is_empty()),
        given => Some(given),
    };
    let api_server = api_server
        .ok_or("the ControllerConfig has no apiServerInternalURI; give --apiserver-url")?;
    McsCompat::for_cluster(
        &config,
        api_server,
        &authority,
        String::from_utf8_lossy(&token).trim(),
    )
}

/// A cluster that has no such kind is not OpenShift, and has no CAs to add.
async fn controller_config(client: &Client) -> Result<Value, String> {
    let api: Api<DynamicObject> =
        Api::all_with(client.clone(), &crate::k8s::resource(&CONTROLLER_CONFIG));
    match crate::k8s::send_optional(api.get(CONTROLLER_CONFIG_NAME))
        .await
        .map_err(|error| error.to_string())?
    {
        Some(object) => Ok(object.data),
        None if kubernetes::is_installed(client, &CONTROLLER_CONFIG)
            .await
            .map_err(|error| error.to_string())? =>
        {
            Err(format!(
                "the ControllerConfig {CONTROLLER_CONFIG_NAME} does not exist"
            ))
        }
        None => Ok(Value::Null),
    }
}
