//! What a config asks of a machine: Ignition, and the settings that Ignition does not have.
//!
//! A single config and a rendered config have the same kind of content.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ignition::{self, Entry, schema};

/// Everything that a config sets on a machine.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Content {
    pub ignition: ignition::Config,
    pub os: Os,
    /// The files to delete, by path. They keep their other fields, because MCO Lite's hash covers
    /// those.
    pub absent: BTreeMap<String, schema::File>,
    /// The state that each unit should be in, by unit name.
    pub unit_states: BTreeMap<String, UnitState>,
    pub reboot: Reboot,
}

/// The parts of the operating system that Ignition does not set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Os {
    /// The arguments as they were written. One item may contain several.
    pub kernel_arguments: Vec<String>,
    pub extensions: Vec<String>,
    pub fips: bool,
    pub kernel_type: KernelType,
    pub image: Option<String>,
    pub extensions_image: Option<String>,
}

/// Which build of the kernel a machine runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum KernelType {
    #[default]
    #[serde(rename = "default", alias = "")]
    Default,
    #[serde(rename = "realtime")]
    Realtime,
    #[serde(rename = "64k-pages")]
    LargePages,
}

/// What the agent does with a unit after it has applied a config.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UnitState {
    Started,
    Stopped,
    Restarted,
    Reloaded,
}

/// A config's declaration that changing it needs a reboot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reboot {
    pub required: bool,
    pub reasons: Vec<String>,
    /// The entries that came from a config with that declaration.
    pub entries: BTreeSet<Entry>,
}

impl Os {
    /// Splits text into kernel arguments, at white space outside double quotes.
    pub fn split_arguments(text: &str) -> impl Iterator<Item = &str> {
        let mut in_quotes = false;
        let pieces = text.split(move |c: char| {
            in_quotes ^= c == '"';
            c.is_ascii_whitespace() && !in_quotes
        });
        pieces.filter(|argument| !argument.is_empty())
    }
}

impl Content {
    /// Returns what the content means to a machine, in one fixed form and with digests in place of
    /// file contents.
    ///
    /// Rendered names are hashes of this form, so a new field must be left out of it while that
    /// field has its default.
    pub fn canonical(&self) -> Value {
        let Self {
            ignition,
            os,
            absent,
            unit_states,
            reboot,
        } = self;
        let Os {
            kernel_arguments,
            extensions,
            fips,
            kernel_type,
            image,
            extensions_image,
        } = os;
        let arguments: Vec<&str> = kernel_arguments
            .iter()
            .flat_map(|text| Os::split_arguments(text))
            .collect();
        let extensions: BTreeSet<&String> = extensions.iter().collect();
        let custom_kernel = (*kernel_type != KernelType::Default).then_some(kernel_type);
        let absent_paths: Vec<&String> = absent.keys().collect();
        let fields = [
            ("config", ignition.canonical()),
            ("kernelArguments", json!(arguments)),
            ("extensions", json!(extensions)),
            ("fips", json!(fips)),
            ("kernelType", json!(custom_kernel)),
            ("osImageURL", json!(image)),
            ("baseOSExtensionsContainerImage", json!(extensions_image)),
            ("absent", json!(absent_paths)),
            ("unitStates", json!(unit_states)),
            ("rebootRequired", json!(reboot.required)),
        ];
        let defaults = [Value::Null, json!(false), json!([]), json!({})];
        fields
            .into_iter()
            .filter(|(_, value)| !defaults.contains(value))
            .collect()
    }

    /// Returns the contents that the canonical form has digests for, by their SHA-256.
    pub fn inline_contents(&self) -> HashMap<String, Vec<u8>> {
        self.ignition
            .digested_contents()
            .map(|bytes| (ignition::sha256(&bytes), bytes))
            .collect()
    }

    /// Returns the settings in use that only the node agent can apply, named as in a manifest.
    pub fn agent_only_settings(&self) -> Vec<&'static str> {
        let is_enabled = |name: &str| {
            self.ignition
                .units()
                .iter()
                .any(|unit| unit.name == name && unit.enabled == Some(true))
        };
        // At boot, an enabled unit runs and any other does not. Only the agent can change that.
        let has_state_unlike_boot = self.unit_states.iter().any(|(name, state)| {
            let should_run = *state != UnitState::Stopped;
            should_run != is_enabled(name)
        });
        let settings = [
            ("kernelArguments", !self.os.kernel_arguments.is_empty()),
            ("osImageURL", self.os.image.is_some()),
            ("kernelType", self.os.kernel_type != KernelType::Default),
            ("extensions", !self.os.extensions.is_empty()),
            ("fips", self.os.fips),
            ("files with `state: absent`", !self.absent.is_empty()),
            ("a unit's `state`", has_state_unlike_boot),
        ];
        settings
            .into_iter()
            .filter_map(|(name, is_set)| is_set.then_some(name))
            .collect()
    }
}

/// Leaves out the contents of files, which may be secret.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Content")
            .field("ignition", &self.ignition)
            .field("os", &self.os)
            .finish_non_exhaustive()
    }
}
