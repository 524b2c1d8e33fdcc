//! Sockets, TLS and certificates.

pub(crate) mod address;
pub(crate) mod admin;
pub(crate) mod authority;
mod ciphers;
mod connection;
pub(crate) mod identity;
pub(crate) mod listener;
pub(crate) mod peer;
pub(crate) mod pem;
pub(crate) mod shutdown;
pub(crate) mod systemd;
pub(crate) mod tls;
