//! TODO-HEADER

pub(crate) mod disk;
pub(crate) mod glibc;
pub(crate) mod shutdown;
pub(crate) mod systemd;
pub(crate) mod warn_once;
