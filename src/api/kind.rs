//! A kind of object: its names, its fields, and how `kubectl get` shows it.

use super::POLICY;
use crate::document::{Field, Reader, Refuse, Schema};

#[derive(Debug)]
pub(crate) struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub about: &'static str,
    /// The whole manifest; see `meta::manifest`.
    pub shape: Schema,
    /// Empty for a kind with no status.
    pub status: &'static [Field],
    pub columns: &'static [Column],
}

/// Heading, type and JSON path.
pub(crate) type Column = (&'static str, &'static str, &'static str);

impl Kind {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// Pools and our own kinds decide who gets a config and when machines reboot, so they take no unknown key.
    pub(crate) fn refuses_every_unknown_key(&self) -> bool {
        self.group == POLICY.group || self.name == "MachineConfigPool"
    }

    pub(crate) fn reader(&'static self) -> Reader {
        let refuse = if self.refuses_every_unknown_key() {
            Refuse::All
        } else {
            Refuse::Mistakes
        };
        Reader::of(&self.shape).refusing(refuse)
    }

    /// The name of its CustomResourceDefinition.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}
