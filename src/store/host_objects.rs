//! The Kubernetes objects behind a cluster's `HostStore`: each Host's status, and the ConfigMap
//! that records when machines were last seen.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DynamicObject, ObjectMeta, Patch};
use kube::{Api, Client};
use serde_json::json;

use super::hosts::LastSeenList;
use super::state_dir::LAST_SEEN_FILE;
use super::update::{Put, StoredObject};
use crate::api::HOST;
use crate::api::pilotlight::stored::{self, LAST_SEEN_MAP};
use crate::k8s::{custom_api, patch_params, post_params, send, send_optional};
use crate::lifecycle::progress::HostState;

/// The status of one Host.
pub(super) struct HostStatus<'a> {
    hosts: Api<DynamicObject>,
    name: &'a str,
}

/// A Host as it was read.
pub(super) struct StoredHost {
    metadata: ObjectMeta,
    pub state: HostState,
    /// What the controller says about the Host.
    pub message: Option<String>,
}

impl StoredHost {
    pub fn has_version(&self, version: u64) -> bool {
        self.metadata.resource_version == Some(version.to_string())
    }
}

impl<'a> HostStatus<'a> {
    pub fn new(client: &Client, name: &'a str) -> Self {
        Self {
            hosts: custom_api(client, &HOST),
            name,
        }
    }

    /// Reads the Host. Returns None if it does not exist.
    pub async fn read(&self) -> Result<Option<StoredHost>> {
        let host = send_optional(self.hosts.get(self.name))
            .await
            .with_context(|| format!("cannot read {self}"))?;
        let Some(DynamicObject { metadata, data, .. }) = host else {
            return Ok(None);
        };
        let state = stored::host_state(metadata.uid.as_deref(), &data["status"])?;
        let message = data["status"]["message"].as_str().map(str::to_owned);
        Ok(Some(StoredHost {
            metadata,
            state,
            message,
        }))
    }
}

impl fmt::Display for HostStatus<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Host {}", self.name)
    }
}

impl StoredObject for HostStatus<'_> {
    type Contents = HostState;
    type Original = StoredHost;

    async fn get(&self) -> Result<(StoredHost, HostState)> {
        let Some(host) = self.read().await? else {
            bail!("there is no Host {}", self.name);
        };
        let state = host.state.clone();
        Ok((host, state))
    }

    async fn put(&self, original: StoredHost, state: HostState) -> Result<Put> {
        if state == original.state {
            return Ok(Put::Done);
        }
        let status = stored::host_status(original.metadata.uid.as_deref(), &state);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": original.metadata.resource_version},
            "status": status,
        }));
        let written = match send(self.hosts.patch_status(self.name, &patch_params(), &patch)).await
        {
            Ok(written) => written,
            Err(error) if error.is_stale_write() => return Ok(Put::Conflict),
            Err(error) => bail!("cannot write to {self}: {error}"),
        };
        // The API server silently drops a field that the CRD does not declare.
        if stored::has_lost_fields(&status, &written.data["status"]) {
            bail!(
                "the CRD of Host is of an older release; \
                 run `pilotlight crds | kubectl apply -f -`"
            );
        }
        Ok(Put::Done)
    }
}

/// The ConfigMap that records when each machine was last seen. Its one key is named like the file
/// in a state directory, and holds the same document.
pub(super) struct LastSeenMap {
    config_maps: Api<ConfigMap>,
}

impl LastSeenMap {
    pub fn new(client: &Client) -> Self {
        Self {
            config_maps: Api::default_namespaced(client.clone()),
        }
    }
}

impl fmt::Display for LastSeenMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the ConfigMap {LAST_SEEN_MAP}")
    }
}

impl StoredObject for LastSeenMap {
    type Contents = LastSeenList;
    /// The resource version, or None if the ConfigMap does not exist.
    type Original = Option<String>;

    async fn get(&self) -> Result<(Option<String>, LastSeenList)> {
        let config_map = send_optional(self.config_maps.get(LAST_SEEN_MAP))
            .await
            .with_context(|| format!("cannot read {self}"))?;
        let Some(config_map) = config_map else {
            return Ok((None, LastSeenList::default()));
        };
        let mut data = config_map.data.unwrap_or_default();
        let text = data.remove(LAST_SEEN_FILE).unwrap_or_default();
        let value = serde_json::from_str(&text).unwrap_or_default();
        let list = stored::from_versioned(&value).with_context(|| format!("cannot use {self}"))?;
        Ok((config_map.metadata.resource_version, list))
    }

    async fn put(&self, resource_version: Option<String>, list: LastSeenList) -> Result<Put> {
        let exists = resource_version.is_some();
        let text = stored::to_versioned(&list).to_string();
        let config_map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(LAST_SEEN_MAP.to_owned()),
                resource_version,
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([(LAST_SEEN_FILE.to_owned(), text)])),
            ..ConfigMap::default()
        };
        let params = post_params();
        let written = if exists {
            send(
                self.config_maps
                    .replace(LAST_SEEN_MAP, &params, &config_map),
            )
            .await
        } else {
            send(self.config_maps.create(&params, &config_map)).await
        };
        match written {
            Ok(_) => Ok(Put::Done),
            Err(error) if error.is_conflict() => Ok(Put::Conflict),
            Err(error) => Err(error).with_context(|| format!("cannot write {self}")),
        }
    }
}
