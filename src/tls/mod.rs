//! TLS: pilotlight's own CA, the server's certificate and its reloading, and PEM files.

pub(crate) mod authority;
pub(crate) mod config;
pub(crate) mod peer;
pub(crate) mod pem;
pub(crate) mod server_cert;
