//! Describes a custom kind: its names, its schema, and how `kubectl get` shows it.
//!
//! One `Kind` serves both to read manifests and to generate the CRD.

use super::POLICY;
use crate::document::{Field, Refuse, Schema, Validator};

#[derive(Debug)]
pub(crate) struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    /// The description in the CRD.
    pub description: &'static str,
    /// The schema of the whole manifest, usually built by `meta::manifest`.
    pub schema: Schema,
    /// The fields of `status`. Empty for a kind that has no status.
    pub status: &'static [Field],
    pub columns: &'static [Column],
}

/// A column of `kubectl get`: its heading, its type and its JSON path.
type Column = (&'static str, &'static str, &'static str);

impl Kind {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }

    /// Returns true for pools and our own kinds. Those decide who gets a config and when machines
    /// reboot, so every unknown key in them is an error.
    pub(super) fn refuses_every_unknown_key(&self) -> bool {
        self.group == POLICY.group || self.name == "MachineConfigPool"
    }

    /// Returns the reader that checks a manifest of this kind against its schema.
    pub(crate) fn reader(&'static self) -> Validator {
        let refuse = if self.refuses_every_unknown_key() {
            Refuse::All
        } else {
            Refuse::Mistakes
        };
        Validator::new(&self.schema).refusing(refuse)
    }

    /// Returns the name of the kind's CustomResourceDefinition.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}
