//! TODO-HEADER

pub(crate) mod converge;
pub(crate) mod disruption;
pub(crate) mod host;
pub(crate) mod host_part;
pub(crate) mod join_record;
pub(crate) mod policy;
mod provisioning;
mod safety;
pub(crate) mod stored;
