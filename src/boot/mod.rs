//! What a machine is given besides its rendered config.

pub(crate) mod ipxe;
pub(crate) mod pointer;
pub(crate) mod provisioned;
pub(crate) mod token;
