//! The Kubernetes client that every program shares.
//!
//! `client` connects, `request` and `error` make single requests, `watch` follows objects, and
//! `discovery` finds out which CRDs are installed. Their items are exported from here. The public
//! submodules build on them.

pub(crate) mod conflict;
pub(crate) mod events;
pub(crate) mod lease;
pub(crate) mod reader;

mod client;
mod discovery;
mod error;
mod kubeconfig;
mod request;
mod watch;

pub(crate) use self::client::ClientOptions;
pub(crate) use self::discovery::{
    DISCOVERY_INTERVAL, api_server_version, detect_dialect, is_installed, wait_for_dialect,
};
pub(crate) use self::error::{ApiError, root_cause};
pub(crate) use self::kubeconfig::NoKubeconfig;
pub(crate) use self::request::{
    FIELD_MANAGER, TIMEOUT, apply_params, custom_api, delete_if_uid, delete_if_version,
    input_digest, list, parse_spec, patch_params, post_params, resource, send, send_optional,
};
pub(crate) use self::watch::{
    Cache, Crd, RETRY, select_name, watch, watch_custom, watch_with_retry,
};
