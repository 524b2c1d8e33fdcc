//! OpenShift's `machineconfiguration.openshift.io/v1`.

pub(crate) mod config;
pub(crate) mod generator_kinds;
pub(crate) mod kubelet_fields;
pub(crate) mod mcs_compat;
mod pool;
mod protocol;

pub(crate) use self::config::{
    CONFIG, check_kernel_arguments, is_rendered, read_config, rendered_object, spec_of,
};
pub(crate) use self::pool::{POOL, built_in_pool, read_pool};
pub(crate) use self::protocol::PROTOCOL;

use super::Kind;
use crate::model::{Action, DialectRules, Overlap, Strategy};

const GROUP: &str = "machineconfiguration.openshift.io";
const VERSION: &str = "v1";
pub(crate) const ROLE: &str = "machineconfiguration.openshift.io/role";

pub(crate) const KINDS: &[&Kind] = &[
    &CONFIG,
    &POOL,
    &generator_kinds::KUBELET,
    &generator_kinds::CONTAINER_RUNTIME,
];
pub(crate) const RULES: DialectRules = DialectRules {
    overlap: Overlap::Merged,
    hash: crate::model::HashScheme::Canonical,
    name_digits: 32,
    holds_ignition: true,
    otherwise: Action::Reboot,
    rebooting: (Strategy::IfRequired, 0),
};
