//! TODO-HEADER

pub(crate) mod hosts;
pub(crate) mod pools;
