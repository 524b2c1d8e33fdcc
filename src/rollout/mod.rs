//! Decides which node is updated next, and explains why the others wait. Nothing here does I/O.
//!
//! The controller owns a node's desired revision and its cordon. The agent owns the operating
//! system. Both keep all their state on the Node, so either can be killed and its successor
//! carries on.
//!
//! The controller feeds nodes and pool targets into a [`Fleet`], calls `Fleet::decide`, and writes
//! the resulting [`Change`]s. `step` picks the next step for one node, and `admit` and
//! `admit_outage` hand out the slots of a pool's `maxUnavailable` budget. `evaluate` updates the pool's stored
//! [`RolloutState`] as a canary passes or fails. `summary`, `view` and `waves` report progress.

mod admit;
mod admit_outage;
pub(crate) mod debounce;
pub(crate) mod drain;
mod evaluate;
mod fallback;
mod fleet;
mod health;
pub(crate) mod history;
mod lost_state;
mod node;
mod node_index;
mod outage;
mod pending_write;
mod pool;
mod quorum;
#[cfg(test)]
pub(crate) mod random;
#[cfg(test)]
mod simulation;
pub(crate) mod slots;
mod state;
mod step;
mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod view;
mod waiting;
mod waves;

pub(crate) use self::evaluate::RolloutPhase;
pub(crate) use self::fleet::{Fleet, Settings};
pub(crate) use self::node::{
    Agent, DRAIN, Desired, HostTarget, Node, OsUpdater, Phase, ScaleDownLock, UNCORDON, ZONE,
};
pub(crate) use self::node_index::Counts;
pub(crate) use self::outage::{HostOutage, Outage, OutageCause, WantedReboot};
pub(crate) use self::pending_write::WriteOutcome;
pub(crate) use self::pool::{Membership, PoolTarget};
pub(crate) use self::state::{HistoryEntry, RolloutState};
pub(crate) use self::step::{Change, Step};
pub(crate) use self::summary::{Summary, join_first};
