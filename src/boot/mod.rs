//! What a machine is given besides its rendered config.

pub(crate) mod additions;
pub(crate) mod hostname;
pub(crate) mod installer;
pub(crate) mod ipxe;
pub(crate) mod lock;
pub(crate) mod pointer;
pub(crate) mod progress;
pub(crate) mod provisioned;
pub(crate) mod sightings;
pub(crate) mod token;
pub(crate) mod words;
