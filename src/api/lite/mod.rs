//! MCO Lite's dialect, `mco.in-cloud.io/v1alpha1`.
//!
//! Its configs hold only text files and the states of units, and a config of higher priority
//! replaces another's entry. A cluster that ran Lite's Go implementation keeps its objects.

mod config;
mod entries;
mod from_ignition;
mod metrics;
mod pool;
mod protocol;
mod rendered;
mod status;

pub(crate) use self::config::{CONFIG, config_spec, read_config};
pub(crate) use self::from_ignition::from_ignition;
pub(crate) use self::pool::{POOL, built_in_pool, read_pool};
pub(crate) use self::protocol::PROTOCOL;
pub(crate) use self::rendered::{RENDERED, as_stored, read_rendered, rendered_object};

use super::Kind;
use crate::model::{Action, DialectRules, HashScheme, Overlap, Strategy};

const GROUP: &str = "mco.in-cloud.io";
const VERSION: &str = "v1alpha1";
/// The label that says which pool a config, or a rendered config, is for.
pub(crate) const POOL_LABEL: &str = "mco.in-cloud.io/pool";

pub(crate) const KINDS: &[&Kind] = &[&CONFIG, &POOL, &RENDERED];
pub(crate) const RULES: DialectRules = DialectRules {
    overlap: Overlap::Replaced,
    hash: HashScheme::FilesAndUnits,
    name_digits: 10,
    supports_ignition: false,
    default_action: Action::None,
    reboot_defaults: (Strategy::Never, 1800),
};
