//! What a machine is given besides its rendered config.

pub(crate) mod pointer;
pub(crate) mod provisioned;
