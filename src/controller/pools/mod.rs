//! TODO-HEADER

pub(crate) mod default_pools;
pub(crate) mod findings;
pub(crate) mod generated;
pub(crate) mod retention;
pub(crate) mod targets;
pub(crate) mod user_data;
