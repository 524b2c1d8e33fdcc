//! How far each pool's rollout has come.
//!
//! `cluster` builds a [`PoolView`] from a cluster's pools and nodes. `directory` builds one from
//! what machines have reported to the server of a directory.

mod cluster;
mod directory;
mod fleet;
mod machines;
mod state;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::cluster::StatusWatcher;
pub(crate) use self::directory::{ServedPool, directory_pools};
pub(crate) use self::fleet::{build_fleet, unassigned_nodes_note};
pub(crate) use self::machines::MachineSupply;
pub(crate) use self::state::{PoolWithState, with_states};
use crate::api::finished_message;
use crate::rollout::RolloutState;
use crate::rollout::slots::Holder;
use crate::rollout::view::NodeView;

/// How the status message starts for a pool that has never had a config. A [`StatusWatcher`] does
/// not watch configs, so it recognises such a pool by this text.
pub(crate) const SELECTS_NO_CONFIG: &str = "the pool selects no MachineConfig";

/// One pool's status. It is also the JSON that `status` prints and that the fleet page reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolView {
    pub name: String,
    /// The last rendered config that the whole pool ran.
    pub config: Option<String>,
    /// The rendered config that the pool is moving to.
    pub target: Option<String>,
    /// True if no machine is waited for. A machine that has no agent may still run an older config.
    #[serde(skip)]
    pub is_finished: bool,
    pub updated: bool,
    pub updating: bool,
    pub degraded: bool,
    pub paused: bool,
    pub machine_count: usize,
    pub ready_machine_count: usize,
    pub updated_machine_count: usize,
    pub degraded_machine_count: usize,
    pub created: Option<Timestamp>,
    /// True if the pool's configs cannot become its target.
    pub is_refused: bool,
    /// When the next maintenance window opens, if none is open now.
    pub next_window: Option<Timestamp>,
    /// The machines that hold a rollout slot. Only a directory's pools have slots.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Holder>,
    /// The Hosts whose install has failed or is stuck. `nodes` says why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts_needing_attention: Vec<String>,
    #[serde(flatten)]
    pub supply: MachineSupply,
    /// What the pool is waiting for, in one sentence.
    pub message: String,
    #[serde(flatten)]
    pub record: RolloutState,
    pub nodes: Vec<NodeView>,
}

impl PoolView {
    /// Returns true if the message says only that all is well.
    pub fn has_routine_message(&self) -> bool {
        match &self.target {
            Some(target) => {
                self.message == finished_message(target) || self.message == served_message(target)
            }
            // A pool that has neither a config nor a node is not in use.
            None => self.is_finished && self.nodes.is_empty(),
        }
    }
}

/// The message of a directory's pool that has no problem.
fn served_message(target: &str) -> String {
    format!("{target} is served")
}
