//! What a machine is given besides its rendered config.

pub(crate) mod additions;
pub(crate) mod fleet_lock;
pub(crate) mod hostname;
pub(crate) mod installer;
pub(crate) mod ipxe;
pub(crate) mod pointer;
pub(crate) mod provisioned;
pub(crate) mod quote;
pub(crate) mod token;
