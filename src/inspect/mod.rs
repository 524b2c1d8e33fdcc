//! The logic of `check`, `plan`, `explain` and `doctor`. It uses the same rendering, planning and
//! rollout code as the controller and the agent, so its answers are what they would do.
//!
//! Everything here returns data. `cli` prints it.

pub(crate) mod boot_files;
pub(crate) mod check;
pub(crate) mod cluster_preview;
mod diff;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod lints;
mod overridden;
pub(crate) mod preview;
pub(crate) mod schedule;
mod secrets;
pub(crate) mod snippets;

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::api::Revisions;
use crate::document::FieldPath;
use crate::ignition::Entry;
use crate::k8s::reader::ClusterReader;
use crate::model::Config;

/// Returns the field of the config's manifest that sets this entry.
fn field_of<'a>(config: &'a Config, entry: &Entry) -> Option<&'a FieldPath> {
    let (_, field) = config
        .entries
        .iter()
        .find(|(candidate, _)| candidate == entry)?;
    Some(field)
}

/// Returns the target and the rollout state of each pool object that can be read, by name.
fn pool_revisions(reader: &ClusterReader, pools: &[DynamicObject]) -> BTreeMap<String, Revisions> {
    let mut by_name = BTreeMap::new();
    for pool in pools {
        if let Ok(revisions) = reader.dialect.pool_revisions(pool) {
            by_name.insert(pool.name_any(), revisions);
        }
    }
    by_name
}
