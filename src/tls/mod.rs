//! TODO-HEADER

pub(crate) mod authority;
pub(crate) mod config;
pub(crate) mod peer;
pub(crate) mod pem;
pub(crate) mod server_cert;
