//! What a source knows at one moment, and the channel that carries it to the server.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::HostIndex;
use crate::api::core::bootstrap::Tokens;
use crate::api::{Dialect, McsCompat};
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::model::{
    Access, Policy, Pool, PoolContents, Provisioning, Rendered, UpdatePolicy, inherited_pools,
};

/// Everything that the server needs from its source to answer a request.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub pools: BTreeMap<String, PoolState>,
    /// Why a machine should wait if its pool is not in `pools`. None if such a pool does not exist.
    pub wait_for_unlisted: Option<&'static str>,
    /// The Hosts. The allocation stays the same until a Host changes.
    pub hosts: Arc<HostIndex>,
    /// The state of each Host that has an install or boot request. None for a directory, whose
    /// Hosts have their state in `--state-dir`.
    pub host_states: Option<Arc<HashMap<String, HostState>>>,
    /// The tokens with which new machines join the cluster.
    pub bootstrap_tokens: Arc<Tokens>,
    /// A directory's files, for the fleet page. Empty for a cluster.
    pub files: Arc<[Arc<ParsedFile>]>,
}

impl Snapshot {
    /// Sets each pool's `inherits_from`, according to the configs that the pools are served now.
    pub fn compute_inheritance(&mut self, dialect: Dialect) {
        let mut contents = Vec::new();
        for state in self.pools.values().filter(|state| state.rendered.is_some()) {
            if let Some(pool) = &state.pool {
                contents.push(PoolContents {
                    pool,
                    config_names: state.config_names.iter().map(String::as_str).collect(),
                });
            }
        }
        let mut inherited = inherited_pools(&contents, dialect.pool_label());
        for (name, state) in &mut self.pools {
            state.inherits_from = inherited.remove(name).unwrap_or_default();
        }
    }
}

/// What one pool is served, and to whom.
#[derive(Clone, Default)]
pub(crate) struct PoolState {
    /// The last good config. The allocation stays the same until the config changes.
    pub rendered: Option<Arc<Rendered>>,
    /// Why `rendered` is missing or out of date, in one line.
    pub error: Option<String>,
    /// True if the error is only that the pool has no config and is not waiting for one.
    pub is_absent: bool,
    /// The files to add when the server stands in for OpenShift's machine-config-server, which
    /// adds other files than pilotlight does.
    pub mcs_compat: Option<McsCompat>,
    /// How the pool's machines apply a change. None until that is known.
    pub update_policy: Option<(Dialect, UpdatePolicy)>,
    pub pool: Option<Arc<Pool>>,
    /// The names of the configs that `rendered` was merged from. Empty if they are unknown.
    pub config_names: Arc<BTreeSet<String>>,
    /// The other pools whose configs are part of this pool's.
    pub inherits_from: BTreeSet<String>,
    /// Who may fetch the pool's config.
    pub access: AccessMode,
    /// The last readable settings for new machines. None if the policy has never been readable.
    pub provisioning: Option<Arc<Provisioning>>,
}

/// What a pool's policy says about `access`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AccessMode {
    /// The pool has no policy, or its policy does not say.
    #[default]
    Unset,
    Set(Access),
    /// The policy cannot be read, and may require a token.
    Unknown,
}

impl AccessMode {
    /// Returns the mode to use once the policy that this mode came from is unreadable. Only the
    /// strictest mode is safe to keep.
    fn or_unknown(self) -> Self {
        match self {
            Self::Set(Access::Token) => self,
            _ => Self::Unknown,
        }
    }
}

/// What a pool's policy says about access and about new machines.
#[derive(Clone, Default)]
pub(super) struct PolicySettings {
    pub access: AccessMode,
    /// None if the policy has never been readable.
    pub provisioning: Option<Arc<Provisioning>>,
}

impl PolicySettings {
    /// Returns the settings of a readable policy, or those of a pool that is known to have none.
    pub fn new(policy: Option<&Policy>) -> Self {
        let access = match policy.and_then(|policy| policy.access) {
            Some(access) => AccessMode::Set(access),
            None => AccessMode::Unset,
        };
        let provisioning = policy.map(|policy| policy.provisioning.clone());
        Self {
            access,
            provisioning: Some(provisioning.unwrap_or_default()),
        }
    }

    /// Returns what still applies while the policy that these settings came from is unreadable.
    pub fn while_unreadable(&self) -> Self {
        Self {
            access: self.access.or_unknown(),
            provisioning: self.provisioning.clone(),
        }
    }
}

/// The source's end of the channel.
pub(crate) struct Publisher {
    snapshots: watch::Sender<Snapshot>,
    last_read: watch::Sender<Instant>,
}

/// The server's end of the channel.
#[derive(Clone)]
pub(crate) struct SnapshotReceiver {
    /// Holds a placeholder until it has changed once.
    pub snapshots: watch::Receiver<Snapshot>,
    last_read: watch::Receiver<Instant>,
}

impl Publisher {
    pub fn new() -> (Self, SnapshotReceiver) {
        let (snapshot_sender, snapshot_receiver) = watch::channel(Snapshot::default());
        let (time_sender, time_receiver) = watch::channel(Instant::now());
        let publisher = Self {
            snapshots: snapshot_sender,
            last_read: time_sender,
        };
        let receiver = SnapshotReceiver {
            snapshots: snapshot_receiver,
            last_read: time_receiver,
        };
        (publisher, receiver)
    }

    /// Returns a publisher whose snapshots go to the caller, who can edit them and publish them
    /// here. Its `mark_fresh` still reaches the server directly.
    pub(super) fn relay(&self) -> (Self, watch::Receiver<Snapshot>) {
        let (snapshots, receiver) = watch::channel(Snapshot::default());
        let relay = Self {
            snapshots,
            last_read: self.last_read.clone(),
        };
        (relay, receiver)
    }

    pub fn publish(&self, snapshot: Snapshot) {
        self.snapshots.send_replace(snapshot);
    }

    /// Records that the source's input could be read just now.
    pub(super) fn mark_fresh(&self) {
        self.last_read.send_replace(Instant::now());
    }

    /// Returns true once every receiver has been dropped.
    pub(super) fn is_closed(&self) -> bool {
        self.snapshots.is_closed()
    }
}

impl SnapshotReceiver {
    /// Returns a receiver that gets each snapshot after `edit` has changed it, and the future that
    /// has to run for them to arrive.
    pub fn edited(
        mut self,
        edit: impl Fn(&mut Snapshot),
    ) -> (Self, impl Future<Output = Result<()>>) {
        let (sender, snapshots) = watch::channel(Snapshot::default());
        let receiver = Self {
            snapshots,
            last_read: self.last_read.clone(),
        };
        let relay = async move {
            loop {
                let changed = self.snapshots.changed().await;
                changed.context("the watch on the source has stopped")?;
                let mut snapshot = self.snapshots.borrow_and_update().clone();
                edit(&mut snapshot);
                sender.send_replace(snapshot);
            }
        };
        (receiver, relay)
    }

    /// Returns the time since the source's input could last be read.
    pub fn age(&self) -> Duration {
        self.last_read.borrow().elapsed()
    }
}
