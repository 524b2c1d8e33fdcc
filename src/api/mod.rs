//! The wire formats. Each dialect is translated here, at the edge, and nowhere else is it named.

mod bare;
mod budget;
mod butane;
pub(crate) mod converge;
mod crd;
mod dialect;
mod disruption;
mod file;
pub(crate) mod host;
pub(crate) mod host_part;
mod hosts;
pub(crate) mod install;
mod inventory;
pub(crate) mod join;
mod kind;
mod lite;
mod measures;
mod meta;
mod node;
mod openshift;
pub(crate) mod pod;
mod policy;
mod protocol;
mod provisioning;
mod references;
mod report;
mod revisions;
mod safety;
mod selector;
mod status;
pub(crate) mod stored;
pub(crate) mod user_data;

pub(crate) use dialect::Dialect;
pub(crate) use disruption::MACHINE_CONFIGURATION;
pub(crate) use file::FileReading;
pub(crate) use host::HOST;
pub(crate) use host_part::HOST_PART;
pub(crate) use hosts::Hosts;
pub(crate) use inventory::{GENERATED_FROM, Inventory, Product};
pub(crate) use kind::Kind;
pub(crate) use measures::{Measures, PoolMeasures, Totals};
pub(crate) use node::{JOINED, NodeObject};
pub(crate) use openshift::drop_in::{self, DropIn};
pub(crate) use policy::POLICY;
pub(crate) use protocol::{Happening, Protocol};
pub(crate) use references::access_conflict;
pub(crate) use report::{AgentMeasures, Report, Stance};
pub(crate) use revisions::{Revisions, Sources, oversize, record_patch};
pub(crate) use status::{PoolReport, Said, Status};

/// The kinds that go with either dialect.
pub(crate) const OWN_KINDS: [&Kind; 3] = [&POLICY, &HOST, &HOST_PART];
