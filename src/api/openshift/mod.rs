//! OpenShift's `machineconfiguration.openshift.io/v1`.

mod config;
pub(crate) mod drop_in;
mod generators;
mod pool;
mod protocol;

pub(super) use config::{CONFIG, check_kernel_arguments, is_rendered, read_config, rendered_object, spec_of};
pub(crate) use generators::{GENERATED_FROM, Generated, GeneratorOutcome, Product};
pub(super) use generators::{Generator, Memory, generate, is_from_a_controller, literal, read_generator};
pub(super) use pool::{POOL, built_in_pool, read_pool};
pub(super) use protocol::PROTOCOL;

use super::Kind;
use crate::model::{Action, Overlap, Rules, Strategy};
use crate::render;

const GROUP: &str = "machineconfiguration.openshift.io";
const VERSION: &str = "v1";
pub(super) const ROLE: &str = "machineconfiguration.openshift.io/role";

pub(super) const KINDS: &[&Kind] = &[&CONFIG, &POOL, &generators::KUBELET, &generators::CONTAINER_RUNTIME];
pub(super) const RULES: Rules = Rules {
    overlap: Overlap::Merged,
    hash: render::canonical_hash,
    name_digits: 32,
    holds_ignition: true,
    otherwise: Action::Reboot,
    rebooting: (Strategy::IfRequired, 0),
};
