//! TODO-HEADER

pub(crate) mod embedded;
pub(crate) mod file;
pub(crate) mod files;
pub(crate) mod hosts;
pub(crate) mod loaded;
mod raw_config;
pub(crate) mod references;

pub(crate) mod open_writers;
