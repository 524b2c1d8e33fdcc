//! The tables that `pilotlight status`, `pilotlight hosts` and the fleet page show.
//!
//! `pools` says how far each pool's rollout has come, and `hosts` says which stage each machine is
//! at. Both work from a cluster or from a directory, and only read.

pub(crate) mod hosts;
pub(crate) mod pools;
