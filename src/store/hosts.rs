//! What the server and `hosts` remember of machines: in `--state-dir`, or in the cluster. Replicas share it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::state_dir::{FileIdentity, HOSTS, SIGHTINGS, SLOTS};
use crate::api::HOST;
use crate::api::pilotlight::stored::SIGHTINGS_MAP as CONFIG_MAP;
use crate::document::quoted;
use crate::k8s::calls::{self, Call};
use crate::lifecycle::last_seen::{self, LastSeen};
use crate::lifecycle::progress::{HostState, PendingRequest};
use crate::model::is_object_name;
use crate::rollout::slots::Slots;
use crate::sys::disk::{io_error_text, locked, write_durably_with};

const FORMAT_VERSION: u32 = 1;
/// The key under which a file in the state directory records its own identity.
const WRITTEN_TO: &str = "writtenTo";
const TRIES: usize = 5;

pub(crate) enum HostStore {
    /// Writers queue here, and not each on a thread of its own.
    Directory(PathBuf, Mutex<()>),
    Cluster(Client),
}

#[derive(Default, Serialize, serde::Deserialize)]
struct Seen {
    machines: Vec<LastSeen>,
}

fn versioned(document: &impl Serialize) -> Value {
    let mut value = json!(document);
    value["version"] = FORMAT_VERSION.into();
    value
}

fn unversioned<T: DeserializeOwned>(value: Value) -> Result<T> {
    let version = value["version"].as_u64().context("it is damaged")?;
    ensure!(
        version == u64::from(FORMAT_VERSION),
        "it has format version {version}, which a later release wrote"
    );
    serde_json::from_value(value).ok().context("it is damaged")
}

/// A document that is kept in the state directory.
trait StateFile: Serialize + DeserializeOwned + Default {
    /// Called if the document is read from another file than the one that it was written to.
    fn on_restore(&mut self) {}
}

impl StateFile for Seen {}

impl StateFile for Slots {}

impl StateFile for HostState {
    fn on_restore(&mut self) {
        self.distrust_restored(Timestamp::now());
    }
}

fn read_file<T: StateFile>(path: &Path) -> Result<T> {
    let read = || {
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        std::io::Result::Ok((bytes, FileIdentity::of(&file.metadata()?)))
    };
    let (bytes, identity) = match read() {
        Ok(read) => read,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        Err(error) => bail!("cannot read {}: {}", path.display(), io_error_text(&error)),
    };
    let value: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let written_to = serde_json::from_value::<FileIdentity>(value[WRITTEN_TO].clone()).ok();
    let mut document: T = unversioned(value).map_err(|why| {
        anyhow!(
            "cannot use {}: {why}; removing it forgets what it held",
            path.display()
        )
    })?;
    if written_to.is_some_and(|written_to| !written_to.is_same_file(identity)) {
        document.on_restore();
    }
    Ok(document)
}

/// Writes only if `change` has made a difference.
fn change_file<T: StateFile, R>(
    directory: &Path,
    path: &Path,
    mut change: impl FnMut(&mut T) -> R,
) -> Result<R> {
    let mut attempt = || {
        let mut document: T = read_file(path)?;
        let before = versioned(&document);
        let result = change(&mut document);
        let after = versioned(&document);
        anyhow::Ok((result, Some(after).filter(|after| *after != before)))
    };
    // Most calls change nothing, and need not wait for the lock.
    if let (result, None) = attempt()? {
        return Ok(result);
    }
    let _lock: File = locked(directory)?;
    let (result, changed) = attempt()?;
    if let Some(document) = changed {
        write_durably_with(path, 0o644, |metadata| {
            let mut document = document.clone();
            document[WRITTEN_TO] = json!(FileIdentity::of(metadata));
            format!("{document}\n")
        })?;
    }
    Ok(result)
}

/// A status that was restored with a Host, or copied from another, is about another object and arms nothing.
pub(crate) fn progress_of(uid: Option<&str>, status: &Value) -> Result<HostState> {
    if status["version"].is_null() || status["uid"].as_str() != uid {
        return Ok(HostState::default());
    }
    unversioned(status.clone()).context("the Host's status cannot be used")
}

/// The request that is pending in a Host object's status.
pub(crate) fn pending_request_of(host: &Value, now: Timestamp) -> Option<PendingRequest> {
    let status = &host["status"];
    // Most Hosts were installed long ago, and the controller asks about thousands of them each second.
    let is_settled = status["install"].is_null() || status["install"]["stage"] == "booted";
    if is_settled && status["boot"]["stage"] != "requested" {
        return None;
    }
    progress_of(host["metadata"]["uid"].as_str(), status)
        .ok()?
        .pending_request(now)
}

impl HostStore {
    pub fn in_directory(directory: PathBuf) -> Self {
        Self::Directory(directory, Mutex::new(()))
    }

    /// As it is now, and not as a watch last showed it.
    pub async fn progress(&self, host: &str) -> Result<HostState> {
        match self {
            Self::Directory(directory, _) => read_file(&host_file(directory, host)?),
            Self::Cluster(client) => Ok(fetch_host(client, host)
                .await?
                .map(|it| it.1)
                .unwrap_or_default()),
        }
    }

    /// It is durable once this returns. `change` may be called several times.
    pub async fn change<R>(
        &self,
        host: &str,
        mut change: impl FnMut(&mut HostState) -> R,
    ) -> Result<R> {
        let client = match self {
            Self::Cluster(client) => client,
            Self::Directory(directory, turn) => {
                let _turn = turn.lock().await;
                return block_in_place(|| {
                    change_file(directory, &host_file(directory, host)?, change)
                });
            }
        };
        for _ in 0..TRIES {
            let (metadata, before) = fetch_host(client, host)
                .await?
                .with_context(|| format!("there is no Host {host}"))?;
            let mut after = before.clone();
            let result = change(&mut after);
            if after == before {
                return Ok(result);
            }
            let mut status = versioned(&after);
            status["uid"] = metadata["uid"].clone();
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
            match Call::patch(calls::url(&HOST, host) + "/status", patch)
                .send::<Value>(client)
                .await
            {
                Err(failure) if failure.is_stale_write() => {}
                Err(failure) => bail!("cannot write to the Host {host}: {failure}"),
                Ok(stored) if after.boot.is_some() && stored["status"]["boot"].is_null() => {
                    bail!(
                        "the CRD of Host is of an older release; run `pilotlight crds | kubectl apply -f -`"
                    )
                }
                Ok(_) => return Ok(result),
            }
        }
        bail!("the Host {host} keeps changing")
    }

    /// A cluster has none, since its controller keeps the budget.
    pub fn slots(&self) -> Result<Slots> {
        if let Self::Directory(directory, _) = self {
            read_file(&directory.join(SLOTS))
        } else {
            Ok(Slots::default())
        }
    }

    pub async fn change_slots<R>(&self, change: impl FnMut(&mut Slots) -> R) -> Result<R> {
        let Self::Directory(directory, turn) = self else {
            bail!("only a server of a directory has slots; give --dir")
        };
        let _turn = turn.lock().await;
        block_in_place(|| change_file(directory, &directory.join(SLOTS), change))
    }

    pub async fn sightings(&self) -> Result<Vec<LastSeen>> {
        Ok(match self {
            Self::Directory(directory, _) => {
                read_file::<Seen>(&directory.join(SIGHTINGS))?.machines
            }
            Self::Cluster(client) => fetch_sightings(client).await?.1.machines,
        })
    }

    pub async fn add_sightings(&self, new: &[LastSeen]) -> Result<()> {
        let add = |seen: &mut Seen| {
            seen.machines = last_seen::merged(std::mem::take(&mut seen.machines), new)
        };
        let client = match self {
            Self::Cluster(client) => client,
            Self::Directory(directory, turn) => {
                let _turn = turn.lock().await;
                return block_in_place(|| change_file(directory, &directory.join(SIGHTINGS), add));
            }
        };
        for _ in 0..TRIES {
            let (version, mut seen) = fetch_sightings(client).await?;
            add(&mut seen);
            let metadata = json!({"name": CONFIG_MAP, "resourceVersion": version});
            let text = versioned(&seen).to_string();
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {SIGHTINGS: text}});
            let call = match version {
                Value::Null => Call::create(config_maps(client), object),
                _ => Call::replace(format!("{}/{CONFIG_MAP}", config_maps(client)), object),
            };
            match call.send::<serde::de::IgnoredAny>(client).await {
                Err(failure) if failure.is_stale_write() && !failure.is_not_found() => {}
                outcome => {
                    return outcome
                        .map(drop)
                        .with_context(|| format!("cannot write the ConfigMap {CONFIG_MAP}"));
                }
            }
        }
        bail!("the ConfigMap {CONFIG_MAP} keeps changing")
    }
}

/// A broken Host can have any name.
fn host_file(directory: &Path, host: &str) -> Result<PathBuf> {
    ensure!(
        is_object_name(host),
        "a Host named {} can have no state",
        quoted(host)
    );
    Ok(directory.join(HOSTS).join(format!("{host}.json")))
}

fn config_maps(client: &Client) -> String {
    format!(
        "/api/v1/namespaces/{}/configmaps",
        client.default_namespace()
    )
}

/// With its metadata.
async fn fetch_host(client: &Client, name: &str) -> Result<Option<(Value, HostState)>> {
    let mut host = match Call::get(calls::url(&HOST, name))
        .send::<Value>(client)
        .await
    {
        Err(failure) if failure.is_not_found() => return Ok(None),
        host => host.with_context(|| format!("cannot read the Host {name}"))?,
    };
    let progress = progress_of(host["metadata"]["uid"].as_str(), &host["status"])?;
    Ok(Some((host["metadata"].take(), progress)))
}

/// With the ConfigMap's resource version, if it exists.
async fn fetch_sightings(client: &Client) -> Result<(Value, Seen)> {
    let mut object = match Call::get(format!("{}/{CONFIG_MAP}", config_maps(client)))
        .send::<Value>(client)
        .await
    {
        Err(failure) if failure.is_not_found() => return Ok(Default::default()),
        object => object.with_context(|| format!("cannot read the ConfigMap {CONFIG_MAP}"))?,
    };
    let value = serde_json::from_str(object["data"][SIGHTINGS].as_str().unwrap_or_default())
        .unwrap_or_default();
    let seen =
        unversioned(value).with_context(|| format!("cannot use the ConfigMap {CONFIG_MAP}"))?;
    Ok((object["metadata"]["resourceVersion"].take(), seen))
}
