//! TODO-HEADER

pub(crate) mod calls;
pub(crate) mod conflict;
pub(crate) mod events;
mod kubeconfig;
pub(crate) mod kubernetes;
pub(crate) mod lease;
pub(crate) mod reader;

mod error;
mod request;

pub(crate) use self::error::{ApiError, root_cause};
pub(crate) use self::request::{
    FIELD_MANAGER, TIMEOUT, apply_params, custom_api, delete_if_uid, delete_if_version, list,
    patch_params, post_params, resource, send, send_optional,
};
