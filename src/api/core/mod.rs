//! TODO-HEADER

pub(crate) mod bootstrap;
pub(crate) mod budget;
pub(crate) mod certificate_request;
pub(crate) mod grants;
pub(crate) mod node;
pub(crate) mod pod;
pub(crate) mod selector;
pub(crate) mod user_data;
