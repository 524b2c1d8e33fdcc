//! Wire types, and their translation to and from the model.
//!
//! `openshift` and `lite` are the two dialects of the MachineConfig API, and the rest of the
//! program reaches them through [`Dialect`] and [`Protocol`]. `pilotlight` has our own kinds, which
//! work with either dialect. `machine` has the two machine APIs, and `core` has Kubernetes' built-in kinds. Nothing here does I/O.

pub(crate) mod core;
mod crd;
pub(crate) mod dialect;
mod kind;
mod lenient;
pub(crate) mod lite;
pub(crate) mod machine;
pub(crate) mod meta;
mod metrics;
pub(crate) mod openshift;
pub(crate) mod patch;
pub(crate) mod pilotlight;
mod protocol;
mod report;
mod revisions;
#[cfg(test)]
mod schema_check;
mod sources;
mod status;

pub(crate) use self::core::node::{JOINED, NodeObject};
pub(crate) use self::dialect::Dialect;
pub(crate) use self::kind::Kind;
pub(crate) use self::metrics::{Counters, Metrics, PoolMetrics, register_host_stages};
pub(crate) use self::openshift::mcs_compat::{self, McsCompat};
pub(crate) use self::pilotlight::disruption::MACHINE_CONFIGURATION;
pub(crate) use self::pilotlight::host::HOST;
pub(crate) use self::pilotlight::host_part::HOST_PART;
pub(crate) use self::pilotlight::policy::POLICY;
pub(crate) use self::protocol::{EventKind, Protocol};
pub(crate) use self::report::{AgentMetrics, AgentReport, AgentState};
pub(crate) use self::revisions::{Revisions, rollout_state_patch, too_large_error};
pub(crate) use self::sources::Sources;
pub(crate) use self::status::{PoolReport, Status, StoredStatus, finished_message};

/// The kinds that pilotlight defines. They are installed with either dialect.
pub(crate) const OWN_KINDS: [&Kind; 3] = [&POLICY, &HOST, &HOST_PART];

/// Cuts a text to at most `max_bytes`, between two characters.
fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
