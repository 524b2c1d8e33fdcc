//! TODO-HEADER

pub(crate) mod describe;
pub(crate) mod grub;
mod owed;
mod pending;
pub(crate) mod prepare;
pub(crate) mod recover;
pub(crate) mod retry;
mod rollback;
pub(crate) mod system;
mod transaction;
pub(crate) mod trial;
pub(crate) mod updater;
