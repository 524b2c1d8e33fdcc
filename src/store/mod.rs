//! TODO-HEADER

pub(crate) mod hosts;
pub(crate) mod keys;
pub(crate) mod shared_ca;
pub(crate) mod state_dir;
