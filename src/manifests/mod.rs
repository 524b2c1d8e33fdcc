//! TODO-HEADER

pub(crate) mod embedded;
pub(crate) mod file;
pub(crate) mod files;
pub(crate) mod hosts;
mod io_error;
pub(crate) mod loaded;
mod raw_config;
pub(crate) mod references;

pub(crate) mod open_writers;

pub(crate) use self::io_error::io_error_text;
