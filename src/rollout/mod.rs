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
mod quorum;
mod record;
mod roster;
pub(crate) mod slots;
mod step;
mod summary;
mod verdict;
pub(crate) mod view;

pub(crate) use fleet::{Fleet, Goal, Outcome, Place, Settings};
pub(crate) use node::{Agent, DRAIN, Hold, Node, Orders, Phase, UNCORDON, Wish};
pub(crate) use record::Record;
pub(crate) use roster::{Counts, ZONE};
pub(crate) use step::{Change, Step};
pub(crate) use summary::Summary;
pub(crate) use verdict::Pace;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
