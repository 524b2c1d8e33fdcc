//! What a config asks of a machine. A rendered config asks the same kinds of things.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ignition::{self, Entry, schema};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Content {
    pub ignition: ignition::Config,
    pub os: Os,
    /// Files to delete, by path. They keep their other fields, which Lite's hash covers.
    pub absent: BTreeMap<String, schema::File>,
    pub unit_states: BTreeMap<String, UnitState>,
    pub reboot: Reboot,
}

/// The parts of the operating system that Ignition does not set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Os {
    /// As written: one item may hold several arguments.
    pub kernel_arguments: Vec<String>,
    pub extensions: Vec<String>,
    pub fips: bool,
    pub kernel_type: KernelType,
    pub image: Option<String>,
    pub extensions_image: Option<String>,
}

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UnitState {
    Started,
    Stopped,
    Restarted,
    Reloaded,
}

/// A config's own word that changing it needs a reboot.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reboot {
    pub required: bool,
    pub reasons: Vec<String>,
    /// The entries that came from such a config.
    pub entries: BTreeSet<Entry>,
}

impl Os {
    /// The arguments one by one: split at white space outside double quotes.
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
    /// What this means to a machine, in one spelling and with digests for contents.
    ///
    /// Names are hashes of it, so a new field must stay out of it while it has its default.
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
        let fields = [
            ("config", ignition.canonical()),
            ("kernelArguments", json!(arguments)),
            (
                "extensions",
                json!(extensions.iter().collect::<BTreeSet<_>>()),
            ),
            ("fips", json!(fips)),
            (
                "kernelType",
                json!(Some(kernel_type).filter(|kernel| **kernel != KernelType::Default)),
            ),
            ("osImageURL", json!(image)),
            ("baseOSExtensionsContainerImage", json!(extensions_image)),
            ("absent", json!(absent.keys().collect::<Vec<_>>())),
            ("unitStates", json!(unit_states)),
            ("rebootRequired", json!(reboot.required)),
        ];
        let defaults = [Value::Null, json!(false), json!([]), json!({})];
        fields
            .into_iter()
            .filter(|(_, value)| !defaults.contains(value))
            .collect()
    }

    /// The texts and files that the canonical form has digests for, by their SHA-256.
    pub fn inline_contents(&self) -> HashMap<String, Vec<u8>> {
        self.ignition
            .digested()
            .map(|bytes| (ignition::sha256(&bytes), bytes))
            .collect()
    }

    /// The settings that take effect only through the node agent, by their names in a manifest.
    pub fn beyond_ignition(&self) -> Vec<&'static str> {
        let is_enabled = |name: &str| {
            self.ignition
                .units()
                .iter()
                .any(|unit| unit.name == name && unit.enabled == Some(true))
        };
        let boot_gives = |(name, state): (&String, &UnitState)| {
            (*state != UnitState::Stopped) == is_enabled(name)
        };
        let settings = [
            ("kernelArguments", !self.os.kernel_arguments.is_empty()),
            ("osImageURL", self.os.image.is_some()),
            ("kernelType", self.os.kernel_type != KernelType::Default),
            ("extensions", !self.os.extensions.is_empty()),
            ("fips", self.os.fips),
            ("files with `state: absent`", !self.absent.is_empty()),
            ("a unit's `state`", !self.unit_states.iter().all(boot_gives)),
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
