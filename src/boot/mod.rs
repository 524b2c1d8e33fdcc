//! What a booting machine is given besides its rendered config: iPXE scripts, pointer configs, the
//! installer, tokens and first-boot files. All of it is pure; `server` decides who gets what.

pub(crate) mod additions;
pub(crate) mod arguments;
pub(crate) mod directives;
pub(crate) mod files;
pub(crate) mod fips;
pub(crate) mod fleet_lock;
pub(crate) mod grub;
pub(crate) mod hostname;
pub(crate) mod inputs;
pub(crate) mod installer;
pub(crate) mod ipxe;
pub(crate) mod network;
pub(crate) mod os_updates;
pub(crate) mod pointer;
pub(crate) mod provisioned;
pub(crate) mod quote;
pub(crate) mod releases;
pub(crate) mod token;
