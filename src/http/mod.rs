//! TODO-HEADER

pub(crate) mod address;
pub(crate) mod admin;
mod connection;
pub(crate) mod listener;
