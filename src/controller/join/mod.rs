//! TODO-HEADER

pub(crate) mod approver;
pub(crate) mod bootstrap_tokens;
pub(crate) mod records;
pub(crate) mod registration;
