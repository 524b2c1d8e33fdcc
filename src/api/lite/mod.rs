//! MCO Lite's `mco.in-cloud.io/v1alpha1`.

mod adoption;
mod config;
mod entries;
mod pool;
mod protocol;
mod rendered;

pub(super) use adoption::{from_ignition, spec_of};
pub(super) use config::{CONFIG, read_config};
pub(super) use pool::{POOL, built_in_pool, read_pool};
pub(super) use protocol::PROTOCOL;
pub(super) use rendered::{RENDERED, as_stored, read_rendered, rendered_object};

use super::Kind;
use crate::model::{Action, Overlap, Rules, Strategy};

const GROUP: &str = "mco.in-cloud.io";
const VERSION: &str = "v1alpha1";
pub(super) const POOL_LABEL: &str = "mco.in-cloud.io/pool";

pub(super) const KINDS: &[&Kind] = &[&CONFIG, &POOL, &RENDERED];
pub(super) const RULES: Rules = Rules {
    overlap: Overlap::Replaced,
    hash: rendered::hash,
    name_digits: 10,
    holds_ignition: false,
    otherwise: Action::None,
    rebooting: (Strategy::Never, 1800),
};
