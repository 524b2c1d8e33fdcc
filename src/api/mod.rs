//! The wire formats. Each dialect is translated here, at the edge, and nowhere else is it named.

pub(crate) mod core;
mod crd;
pub(crate) mod dialect;
mod kind;
pub(crate) mod lite;
pub(crate) mod meta;
mod metrics;
pub(crate) mod openshift;
pub(crate) mod pilotlight;
mod protocol;
mod report;
mod revisions;
mod status;

pub(crate) use self::core::node::{JOINED, NodeObject};
pub(crate) use self::dialect::Dialect;
pub(crate) use self::kind::Kind;
pub(crate) use self::metrics::{Counters, Metrics, PoolMetrics};
pub(crate) use self::openshift::mcs_compat::{self, McsCompat};
pub(crate) use self::pilotlight::disruption::MACHINE_CONFIGURATION;
pub(crate) use self::pilotlight::host::HOST;
pub(crate) use self::pilotlight::host_part::HOST_PART;
pub(crate) use self::pilotlight::policy::POLICY;
pub(crate) use self::protocol::{EventKind, Protocol};
pub(crate) use self::report::{AgentMetrics, AgentState, Report};
pub(crate) use self::revisions::{Revisions, Sources, oversize, record_patch};
pub(crate) use self::status::{PoolReport, Status, StoredStatus};

/// The kinds that go with either dialect.
pub(crate) const OWN_KINDS: [&Kind; 3] = [&POLICY, &HOST, &HOST_PART];
