//! MCO Lite's `mco.in-cloud.io/v1alpha1`.

mod config;
mod entries;
mod from_ignition;
mod pool;
mod protocol;
mod rendered;

pub(crate) use self::config::{CONFIG, read_config};
pub(crate) use self::from_ignition::{from_ignition, spec_of};
pub(crate) use self::pool::{POOL, built_in_pool, read_pool};
pub(crate) use self::protocol::PROTOCOL;
pub(crate) use self::rendered::{RENDERED, as_stored, read_rendered, rendered_object};

use super::Kind;
use crate::model::{Action, DialectRules, Overlap, Strategy};

const GROUP: &str = "mco.in-cloud.io";
const VERSION: &str = "v1alpha1";
pub(crate) const POOL_LABEL: &str = "mco.in-cloud.io/pool";

pub(crate) const KINDS: &[&Kind] = &[&CONFIG, &POOL, &RENDERED];
pub(crate) const RULES: DialectRules = DialectRules {
    overlap: Overlap::Replaced,
    hash: crate::model::HashScheme::FilesAndUnits,
    name_digits: 10,
    holds_ignition: false,
    otherwise: Action::None,
    rebooting: (Strategy::Never, 1800),
};
