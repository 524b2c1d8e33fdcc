//! OpenShift's dialect, `machineconfiguration.openshift.io/v1`.
//!
//! Its configs hold all of Ignition and some settings of the operating system, and are merged field
//! by field. The names here are those of OpenShift's machine-config-operator.

pub(crate) mod config;
pub(crate) mod generator_kinds;
pub(crate) mod kubelet_fields;
pub(crate) mod mcs_compat;
mod metrics;
mod pool;
mod protocol;
mod status;

pub(crate) use self::config::{
    CONFIG, check_kernel_arguments, config_spec, is_rendered, is_rendered_name, read_config,
    rendered_object,
};
pub(crate) use self::pool::{POOL, built_in_pool, read_pool};
pub(crate) use self::protocol::PROTOCOL;

use super::Kind;
use crate::model::{Action, DialectRules, HashScheme, Overlap, Strategy};

const GROUP: &str = "machineconfiguration.openshift.io";
const VERSION: &str = "v1";
/// The label that says which pool a config is for.
pub(crate) const ROLE: &str = "machineconfiguration.openshift.io/role";

pub(crate) const KINDS: &[&Kind] = &[
    &CONFIG,
    &POOL,
    &generator_kinds::KUBELET,
    &generator_kinds::CONTAINER_RUNTIME,
];
pub(crate) const RULES: DialectRules = DialectRules {
    overlap: Overlap::Merged,
    hash: HashScheme::Canonical,
    name_digits: 32,
    supports_ignition: true,
    default_action: Action::Reboot,
    reboot_defaults: (Strategy::IfRequired, 0),
};
