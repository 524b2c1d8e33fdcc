//! What a pool's rendered config leaves to be worked out for each Host: its templates, and the
//! settings of its policy that those depend on.
//!
//! All of it counts towards the rendered name. So a change to it goes through the pool's budget and
//! canary, and a revert brings the old templates and variables back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Location;
use super::PoolSecrets;
use super::network::Network;
use crate::ignition::schema::File;
use crate::ignition::{self, Entry};

/// The variables of a pool or a Host, by name.
pub(crate) type Vars = BTreeMap<String, Value>;

/// What rendering a pool needs besides its configs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolInputs {
    /// The defaults for the variables of the pool's Hosts.
    #[serde(skip_serializing_if = "Vars::is_empty")]
    pub vars: Vars,
    /// The defaults for the networks of the pool's Hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// The pool's machines run Flatcar. It is false while no Host's network depends on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_flatcar: bool,
}

/// The part of a rendered config from which each Host's overlay is built.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PerHost {
    pub inputs: PoolInputs,
    pub templates: Templates,
    /// The rendered config is not whole for a machine that has no Host.
    pub needs_host: bool,
    #[serde(skip_serializing_if = "PoolSecrets::is_empty")]
    pub secrets: PoolSecrets,
}

/// The templates that have been taken out of a merged config.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Templates {
    /// Sorted by their place.
    pub texts: Vec<Template>,
    /// Each file that has a template, with an empty resource in that place.
    pub files: Vec<File>,
    /// All of the config's kernel arguments, if any of them is a template. Their order matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_arguments: Option<KernelArguments>,
}

/// One text with Jinja syntax in it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Template {
    pub place: Place,
    pub text: String,
    /// Where it was written. A stored template does not know.
    #[serde(skip)]
    pub location: Option<Location>,
    /// It was written as a `|` block, which starts on the line after `location`.
    #[serde(skip)]
    pub is_block: bool,
}

/// Where the expansion of a template goes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Place {
    /// The contents of the file at this path.
    Contents(String),
    /// An item of a file's `append`, by the file's path and the item's index.
    Append(String, usize),
    Unit(String),
    /// A drop-in, by the unit's name and its own.
    Dropin(String, String),
    /// Each item of the lists of kernel arguments that has the template's text.
    KernelArgument,
}

/// The three lists of kernel arguments that a config has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KernelArguments {
    /// A MachineConfig's `kernelArguments`.
    pub appended: Vec<String>,
    pub should_exist: Vec<String>,
    pub should_not_exist: Vec<String>,
}

impl PerHost {
    /// Returns None if every machine of the pool gets the same config, whatever its Host says.
    pub fn unless_empty(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// Returns the references whose marks the rendered config does not have, as they were written.
    pub fn references_looked_up_later(&self) -> Vec<String> {
        let mut templated = ignition::Config::default();
        templated.files_mut().clone_from(&self.templates.files);
        let mut references = Vec::from_iter(self.secrets.shared.disk_keys.iter().cloned());
        for (_, reference) in templated.secret_references() {
            references.push(reference.to_owned());
        }
        for (_, reference) in &self.secrets.for_each_host {
            references.push(reference.clone());
        }
        references
    }

    /// Returns the form that the rendered name is a hash of. A new field must be left out of it
    /// while that field has its default.
    pub fn canonical(&self) -> Value {
        let Templates {
            texts,
            files,
            kernel_arguments,
        } = &self.templates;
        let mut config = ignition::Config::default();
        config.files_mut().clone_from(files);
        let mut canonical = json!({
            "inputs": self.inputs,
            "texts": texts,
            "files": config.canonical(),
            "kernelArguments": kernel_arguments,
        });
        if !self.secrets.is_empty() {
            canonical["secrets"] = json!(self.secrets);
        }
        canonical
    }
}

impl Place {
    /// Returns the file, unit or drop-in that the place is in.
    pub fn entry(&self) -> Option<Entry> {
        match self {
            Self::Contents(path) | Self::Append(path, _) => Some(Entry::Path(path.clone())),
            Self::Unit(name) => Some(Entry::Unit(name.clone())),
            Self::Dropin(unit, name) => Some(Entry::Dropin(unit.clone(), name.clone())),
            Self::KernelArgument => None,
        }
    }
}

/// Leaves out the texts, which are the contents of files.
impl std::fmt::Debug for Templates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let places = self.texts.iter().map(|template| &template.place);
        f.debug_list().entries(places).finish()
    }
}
