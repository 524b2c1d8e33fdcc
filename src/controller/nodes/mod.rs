//! TODO-HEADER

pub(crate) mod cluster_api;
pub(crate) mod drain;
pub(crate) mod grants;
