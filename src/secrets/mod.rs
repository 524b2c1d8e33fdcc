//! Reads the values that `secret:NAME/KEY` refers to, from `--secrets-dir` or from a cluster.
//!
//! Each value is known by its mark, which `key` computes. No type here has `Debug` or `Display`,
//! so that a value cannot slip into a message.

pub(crate) mod bmc;
pub(crate) mod cluster;
pub(crate) mod directory;
mod key;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use self::key::MarkKey;
use crate::ignition::secret;
use crate::model::SecretMarks;

/// The secrets that are available at one moment.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Secrets {
    /// The mark of each secret's present value.
    pub marks: Arc<SecretMarks>,
    /// By mark. A cluster also keeps the earlier values that some revision still needs.
    values: Arc<HashMap<String, Arc<[u8]>>>,
    /// The bootstrap data of the Machines whose Hosts are being installed, by each Machine's UID.
    bootstrap_data: Arc<HashMap<String, Arc<[u8]>>>,
}

impl Secrets {
    /// Takes each NAME/KEY with its value.
    fn new<'a>(key: &MarkKey, all: impl Iterator<Item = (&'a String, &'a Arc<[u8]>)>) -> Self {
        let mut marks = SecretMarks::new();
        let mut values = HashMap::new();
        for (reference, value) in all {
            let mark = key.mark(reference, value);
            marks.insert(reference.clone(), mark.clone());
            values.insert(mark, value.clone());
        }
        Self {
            marks: Arc::new(marks),
            values: Arc::new(values),
            bootstrap_data: Arc::default(),
        }
    }

    pub fn bootstrap_data(&self, machine_uid: &str) -> Option<&[u8]> {
        self.bootstrap_data.get(machine_uid).map(Arc::as_ref)
    }

    /// Returns the value that a mark stands for.
    pub fn value(&self, mark: &str) -> Option<&[u8]> {
        self.values.get(mark).map(Arc::as_ref)
    }

    /// Returns the present value of a NAME/KEY.
    pub fn present_value(&self, reference: &str) -> Option<&[u8]> {
        self.value(self.marks.get(reference)?)
    }

    /// Leaves out the secrets with these names.
    pub fn without(&self, names: &HashSet<String>) -> Self {
        let mut rest = self.clone();
        if !names.is_empty() {
            let marks = Arc::make_mut(&mut rest.marks);
            marks.retain(|reference, _| !names.contains(secret::name_of(reference)));
        }
        rest
    }
}
