//! Small helpers for the process and the operating system: files, signals, systemd and the log.

pub(crate) mod disk;
pub(crate) mod glibc;
pub(crate) mod shutdown;
pub(crate) mod systemd;
pub(crate) mod warn_once;
