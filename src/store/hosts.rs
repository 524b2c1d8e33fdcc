//! What the server and the `hosts` command remember about machines: each Host's state, when each
//! machine was last seen, and which machines hold a rollout slot.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::host_objects::{HostStatus, LastSeenMap};
use super::state_dir::{HOSTS_DIRECTORY, LAST_SEEN_FILE, MARKS_FILE, SLOTS_FILE};
use super::state_file::{self, StateFile};
use super::update::{Put, StoredObject, update_with_retry};
use crate::api::pilotlight::stored::StoredMarks;
use crate::document::quoted;
use crate::lifecycle::last_seen::{self, LastSeen};
use crate::lifecycle::progress::HostState;
use crate::model::{SecretMarks, is_object_name};
use crate::rollout::slots::Slots;

/// Where the state of machines is kept. Replicas share it, and each change is durable on return.
pub(crate) enum HostStore {
    /// Files in `--state-dir`. The writers of one process queue on the mutex, so that they do not
    /// each block a thread on the directory's lock.
    Directory(PathBuf, Mutex<()>),
    /// The status of each Host, and a ConfigMap in the client's namespace.
    Cluster(Client),
}

/// The stored document that says when each machine was last seen, and what there is to boot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LastSeenList {
    machines: Vec<LastSeen>,
    /// The names of the files in a server's `--assets`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    assets: BTreeSet<String>,
}

impl StateFile for LastSeenList {}

impl StateFile for Slots {}

impl StateFile for StoredMarks {}

impl StateFile for HostState {
    fn on_restore(&mut self) {
        self.cancel_restored_requests(Timestamp::now());
    }
}

impl HostStore {
    pub fn in_directory(directory: PathBuf) -> Self {
        Self::Directory(directory, Mutex::new(()))
    }

    /// Reads a Host's current state, bypassing any watch. An unknown Host has the empty state.
    pub async fn state(&self, host: &str) -> Result<HostState> {
        match self {
            Self::Directory(directory, _) => state_file::read(&host_file(directory, host)?),
            Self::Cluster(client) => match HostStatus::new(client, host).read().await? {
                Some(stored) => Ok(stored.state),
                None => Ok(HostState::default()),
            },
        }
    }

    /// Reads what a cluster's controller says about a Host, such as what its drain waits for.
    pub async fn controller_message(&self, host: &str) -> Result<Option<String>> {
        let Self::Cluster(client) = self else {
            return Ok(None);
        };
        let stored = HostStatus::new(client, host).read().await?;
        Ok(stored.and_then(|stored| stored.message))
    }

    /// Changes a Host's state. `change` may run several times, and its last result is returned.
    pub async fn update_state<R>(
        &self,
        host: &str,
        change: impl FnMut(&mut HostState) -> R,
    ) -> Result<R> {
        match self {
            Self::Directory(directory, writers) => {
                let _guard = writers.lock().await;
                let path = host_file(directory, host)?;
                block_in_place(|| state_file::update(directory, &path, change))
            }
            Self::Cluster(client) => {
                update_with_retry(&HostStatus::new(client, host), change).await
            }
        }
    }

    /// Reads the rollout slots. A cluster has none, because its controller enforces the budget.
    pub fn slots(&self) -> Result<Slots> {
        match self {
            Self::Directory(directory, _) => state_file::read(&directory.join(SLOTS_FILE)),
            Self::Cluster(_) => Ok(Slots::default()),
        }
    }

    /// Changes the rollout slots. `change` may run several times, and its last result is returned.
    pub async fn update_slots<R>(&self, change: impl FnMut(&mut Slots) -> R) -> Result<R> {
        let Self::Directory(directory, writers) = self else {
            bail!("reboot slots are available only when the server reads a directory; give --dir")
        };
        let _guard = writers.lock().await;
        let path = directory.join(SLOTS_FILE);
        block_in_place(|| state_file::update(directory, &path, change))
    }

    /// Reads the marks of the secrets that a directory's server has.
    pub fn secret_marks(&self) -> Result<SecretMarks> {
        let stored: StoredMarks = match self {
            Self::Directory(directory, _) => state_file::read(&directory.join(MARKS_FILE))?,
            Self::Cluster(_) => StoredMarks::default(),
        };
        Ok(stored.marks)
    }

    /// Records the marks of the secrets that a directory's server has. In a cluster, the controller does.
    pub async fn record_secret_marks(&self, marks: &SecretMarks) -> Result<()> {
        let Self::Directory(directory, writers) = self else {
            return Ok(());
        };
        let _guard = writers.lock().await;
        let path = directory.join(MARKS_FILE);
        let replace = |stored: &mut StoredMarks| stored.marks.clone_from(marks);
        block_in_place(|| state_file::update(directory, &path, replace))
    }

    /// Reads when each machine was last seen.
    pub async fn last_seen(&self) -> Result<Vec<LastSeen>> {
        Ok(self.last_seen_list().await?.machines)
    }

    /// Records that machines have been seen.
    pub async fn record_last_seen(&self, new: &[LastSeen]) -> Result<()> {
        self.update_last_seen_list(|list| {
            list.machines = last_seen::merge(std::mem::take(&mut list.machines), new);
        })
        .await
    }

    /// Reads the names of the files that the server has for network boots.
    pub async fn assets(&self) -> Result<BTreeSet<String>> {
        Ok(self.last_seen_list().await?.assets)
    }

    pub async fn record_assets(&self, names: &BTreeSet<String>) -> Result<()> {
        self.update_last_seen_list(|list| list.assets.clone_from(names))
            .await
    }

    async fn last_seen_list(&self) -> Result<LastSeenList> {
        match self {
            Self::Directory(directory, _) => state_file::read(&directory.join(LAST_SEEN_FILE)),
            Self::Cluster(client) => {
                let (_, list) = LastSeenMap::new(client).get().await?;
                Ok(list)
            }
        }
    }

    async fn update_last_seen_list(&self, change: impl FnMut(&mut LastSeenList)) -> Result<()> {
        match self {
            Self::Directory(directory, writers) => {
                let _guard = writers.lock().await;
                let path = directory.join(LAST_SEEN_FILE);
                block_in_place(|| state_file::update(directory, &path, change))
            }
            Self::Cluster(client) => update_with_retry(&LastSeenMap::new(client), change).await,
        }
    }
}

/// Changes the state of a cluster's Host, if that has this resource version. Returns false if not.
pub(crate) async fn change_host_version(
    client: &Client,
    host: &str,
    version: u64,
    change: impl FnOnce(&mut HostState),
) -> Result<bool> {
    let status = HostStatus::new(client, host);
    let stored = status.read().await?;
    let Some(stored) = stored.filter(|stored| stored.has_version(version)) else {
        return Ok(false);
    };
    let mut state = stored.state.clone();
    change(&mut state);
    Ok(matches!(status.put(stored, state).await?, Put::Done))
}

/// Returns the path of a Host's state. The name is checked, since an invalid Host can have any.
fn host_file(directory: &Path, host: &str) -> Result<PathBuf> {
    ensure!(
        is_object_name(host),
        "cannot store state for a Host named {}",
        quoted(host)
    );
    Ok(directory.join(HOSTS_DIRECTORY).join(format!("{host}.json")))
}
