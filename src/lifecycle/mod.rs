//! TODO-HEADER

pub(crate) mod last_seen;
pub(crate) mod progress;
