//! Which node moves next, and why.
//!
//! The controller owns what a node should run, and its cordon; the agent owns the host. All that
//! either remembers is on the Node, so any process can be killed and the next one carries on.

mod admit;
pub(crate) mod debounce;
pub(crate) mod drain;
mod fallback;
mod fleet;
pub(crate) mod history;
mod node;
mod node_index;
mod quorum;
mod record;
#[cfg(test)]
mod simulation;
pub(crate) mod slots;
mod step;
mod summary;
#[cfg(test)]
mod tests;
mod verdict;
pub(crate) mod view;

pub(crate) use self::fleet::{Fleet, Membership, Outcome, PoolTarget, Settings};
pub(crate) use self::node::{
    Agent, DRAIN, Desired, HostTarget, Node, Phase, ScaleDownLock, UNCORDON,
};
pub(crate) use self::node_index::{Counts, ZONE};
pub(crate) use self::record::RolloutState;
pub(crate) use self::step::{Change, Step};
pub(crate) use self::summary::Summary;
pub(crate) use self::verdict::RolloutPhase;
