//! What a source knows at one moment, and the channel that carries it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::HostIndex;
use crate::api::core::bootstrap::Tokens;
use crate::api::{Dialect, McsCompat};
use crate::lifecycle::progress::HostState;
use crate::model::{
    Access, Policy, Pool, PoolContents, Provisioning, Rendered, UpdatePolicy, inherited_pools,
};

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub pools: BTreeMap<String, PoolState>,
    /// Why a machine should wait for a pool that is not listed. With no reason, there is no such pool.
    pub wait_for_unlisted: Option<&'static str>,
    /// It is the same allocation for as long as no Host changes.
    pub roll: Arc<HostIndex>,
    /// The Hosts' install and boot requests, where the source holds these too.
    pub installs: Option<Arc<HashMap<String, HostState>>>,
    pub bootstrap_tokens: Arc<Tokens>,
}

impl Snapshot {
    /// Fills in each pool's `inherits_from`, by what the pools are served now.
    pub fn note_inheritance(&mut self, dialect: Dialect) {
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

#[derive(Clone, Default)]
pub(crate) struct PoolState {
    /// The last good one. It is the same allocation for as long as it does not change.
    pub rendered: Option<Arc<Rendered>>,
    /// Why it is not up to date, in one line.
    pub fault: Option<String>,
    /// The fault is that the pool has no config and is not waiting for one.
    pub is_absent: bool,
    /// Set where the server stands in for OpenShift's, which adds other files than ours.
    pub drop_in: Option<McsCompat>,
    /// How its machines take a change, once that is known.
    pub conduct: Option<(Dialect, UpdatePolicy)>,
    pub pool: Option<Arc<Pool>>,
    /// The names of the configs in `rendered`, where they are known.
    pub config_names: Arc<BTreeSet<String>>,
    /// The other pools whose configs this one hands out too.
    pub inherits_from: BTreeSet<String>,
    pub gate: AccessMode,
    /// The last that its policy said. None if that has never been readable.
    pub provisioning: Option<Arc<Provisioning>>,
}

/// What a pool's policy says about `access`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AccessMode {
    /// The pool has no policy, or its policy does not say.
    #[default]
    Unset,
    Set(Access),
    /// The policy cannot be read, and may ask for a token.
    Unknown,
}

impl AccessMode {
    pub fn of(policy: Option<&Policy>) -> Self {
        policy
            .and_then(|policy| policy.access)
            .map_or(Self::Unset, Self::Set)
    }

    /// When the policy that this came from can no longer be read.
    pub fn in_doubt(self) -> Self {
        if self == Self::Set(Access::Token) {
            self
        } else {
            Self::Unknown
        }
    }
}

/// The source's end.
pub(crate) struct Publisher {
    snapshots: watch::Sender<Snapshot>,
    confirmed: watch::Sender<Instant>,
}

/// The server's end. The snapshot in it means nothing until it has changed once.
#[derive(Clone)]
pub(crate) struct SnapshotReceiver {
    pub snapshots: watch::Receiver<Snapshot>,
    confirmed: watch::Receiver<Instant>,
}

impl Publisher {
    pub fn new() -> (Self, SnapshotReceiver) {
        let snapshots = watch::channel(Snapshot::default());
        let confirmed = watch::channel(Instant::now());
        (
            Self {
                snapshots: snapshots.0,
                confirmed: confirmed.0,
            },
            SnapshotReceiver {
                snapshots: snapshots.1,
                confirmed: confirmed.1,
            },
        )
    }

    /// A publisher whose snapshots go to the caller, to be added to and passed on.
    pub fn relay(&self) -> (Self, watch::Receiver<Snapshot>) {
        let (snapshots, relayed) = watch::channel(Snapshot::default());
        (
            Self {
                snapshots,
                confirmed: self.confirmed.clone(),
            },
            relayed,
        )
    }

    pub fn publish(&self, snapshot: Snapshot) {
        self.snapshots.send_replace(snapshot);
    }

    /// Says that the source could be read just now.
    pub fn confirm(&self) {
        self.confirmed.send_replace(Instant::now());
    }

    pub fn is_abandoned(&self) -> bool {
        self.snapshots.is_closed()
    }
}

impl SnapshotReceiver {
    /// How long it is since the source could last be read.
    pub fn age(&self) -> Duration {
        self.confirmed.borrow().elapsed()
    }
}
