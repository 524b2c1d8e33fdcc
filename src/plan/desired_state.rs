//! The state that a rendered config asks of a node, with digests in place of contents.
//!
//! It is parsed from the config's canonical form, which is all that a node stores of a config. So
//! a plan can be made after the old rendered object has been deleted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ImmutableSettings;
use crate::ignition::Entry;
use crate::model::{KernelType, Rendered, UnitState};

/// A rendered config as a node stores it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub name: String,
    pub pool: String,
    /// The config's canonical form.
    pub content: Value,
    /// The paths and units whose configs ask for a reboot. None if that is not known.
    #[serde(default)]
    #[serde(rename = "flagged")]
    pub reboot_entries: Option<BTreeSet<String>>,
}

/// A revision's canonical form, parsed.
#[derive(Default)]
pub(crate) struct DesiredState {
    pub paths: BTreeMap<String, PathSpec>,
    pub units: BTreeMap<String, Unit>,
    /// The contents of each drop-in, by the unit's name and the drop-in's name.
    pub dropins: BTreeMap<(String, String), Digest>,
    /// Users and groups are in the config's order, which decides the IDs of new ones.
    pub users: Vec<User>,
    pub groups: Vec<Group>,
    pub system: System,
    pub immutable: ImmutableSettings,
    /// The other configs that Ignition fetches and merges.
    pub references: Value,
    /// Whether any of the merged configs asks for a reboot.
    pub(super) asks_for_reboot: bool,
    /// The paths and units of those configs, if that is known.
    reboot_entries: Option<BTreeSet<String>>,
}

/// What should be at a path.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PathSpec {
    /// If `contents` is None, an existing file keeps its contents.
    File {
        contents: Option<ContentPart>,
        append: Vec<ContentPart>,
        access: PathAttributes,
    },
    Directory {
        access: PathAttributes,
        overwrite: bool,
    },
    Link {
        target: String,
        is_hard: bool,
        access: PathAttributes,
    },
    Absent,
}

/// A file's contents, or something appended to them.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum ContentPart {
    Inline(Digest),
    /// An Ignition resource: the source, hash, compression and headers.
    Remote(Value),
}

/// Stands for contents, a password hash or an SSH key.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Digest {
    pub sha256: String,
    pub size: u64,
}

/// The mode and owners of a path.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct PathAttributes {
    pub mode: Option<u32>,
    pub user: Owner,
    pub group: Owner,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct Owner {
    pub id: Option<u32>,
    pub name: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub(crate) struct Unit {
    pub contents: Option<Digest>,
    pub enabled: Option<bool>,
    pub mask: Option<bool>,
    #[serde(skip)]
    pub state: Option<UnitState>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct User {
    pub name: String,
    pub uid: Option<u32>,
    pub gecos: Option<String>,
    pub home_dir: Option<String>,
    pub shell: Option<String>,
    pub primary_group: Option<String>,
    pub groups: Vec<String>,
    pub password_hash: Option<Digest>,
    pub ssh_authorized_keys: Vec<Digest>,
    pub no_create_home: bool,
    pub no_user_group: bool,
    pub system: bool,
    pub should_exist: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Group {
    pub name: String,
    pub gid: Option<u32>,
    pub password_hash: Option<Digest>,
    pub system: bool,
    pub should_exist: Option<bool>,
}

/// The settings that take effect only at boot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct System {
    /// The arguments from the Ignition config, followed by those from the MachineConfigs.
    pub kernel_arguments: Vec<String>,
    /// How many of `kernel_arguments` come from the Ignition config.
    #[serde(skip)]
    pub ignition_argument_count: usize,
    /// The Ignition config's `shouldNotExist`.
    #[serde(skip)]
    pub unwanted_arguments: Vec<String>,
    pub extensions: BTreeSet<String>,
    pub kernel_type: KernelType,
    #[serde(rename = "osImageURL")]
    pub image: Option<String>,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: Option<String>,
    pub fips: bool,
}

/// A file, a directory or a link, as the canonical form has it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PathItem {
    path: String,
    contents: Option<ContentPart>,
    append: Vec<ContentPart>,
    target: String,
    hard: bool,
    overwrite: bool,
    #[serde(flatten)]
    access: PathAttributes,
}

/// A unit or a drop-in, as the canonical form has it.
#[derive(Deserialize)]
struct UnitItem {
    name: String,
    #[serde(default)]
    dropins: Vec<UnitItem>,
    #[serde(flatten)]
    unit: Unit,
}

impl Revision {
    pub fn from_rendered(rendered: &Rendered) -> Self {
        let reboot_entries = rendered.content.reboot.entries.iter();
        let reboot_keys = reboot_entries.filter_map(reboot_key).map(str::to_owned);
        Self {
            name: rendered.name.clone(),
            pool: rendered.pool.clone(),
            content: rendered.content.canonical(),
            reboot_entries: Some(reboot_keys.collect()),
        }
    }

    /// Parses the canonical form. Fails if a value is out of range, such as a negative UID.
    pub fn desired_state(&self) -> Result<DesiredState, String> {
        let system = self.parse_system()?;
        let mut state = DesiredState {
            paths: self.parse_paths()?,
            units: BTreeMap::new(),
            dropins: BTreeMap::new(),
            users: self.parse_at("/config/passwd/users")?,
            groups: self.parse_at("/config/passwd/groups")?,
            system,
            immutable: ImmutableSettings::from_canonical(&self.content),
            references: self.parse_at("/config/ignition/config")?,
            asks_for_reboot: self.parse_at("/rebootRequired")?,
            reboot_entries: self.reboot_entries.clone(),
        };
        self.add_units(&mut state)?;
        Ok(state)
    }

    fn parse_system(&self) -> Result<System, String> {
        let mut system: System = self.parse_at("")?;
        let from_ignition: Vec<String> = self.parse_at("/config/kernelArguments/shouldExist")?;
        system.ignition_argument_count = from_ignition.len();
        system.kernel_arguments.splice(..0, from_ignition);
        system.unwanted_arguments = self.parse_at("/config/kernelArguments/shouldNotExist")?;
        Ok(system)
    }

    /// Adds the units and drop-ins. Those that set nothing are left out.
    fn add_units(&self, state: &mut DesiredState) -> Result<(), String> {
        let unit_states: BTreeMap<String, UnitState> = self.parse_at("/unitStates")?;
        let items: Vec<UnitItem> = self.parse_at("/config/systemd/units")?;
        for item in items {
            for dropin in item.dropins {
                if let Some(contents) = dropin.unit.contents {
                    state
                        .dropins
                        .insert((item.name.clone(), dropin.name), contents);
                }
            }
            let mut unit = item.unit;
            unit.contents.take_if(|contents| contents.size == 0);
            unit.state = unit_states.get(&item.name).copied();
            if unit != Unit::default() {
                state.units.insert(item.name, unit);
            }
        }
        Ok(())
    }

    fn parse_paths(&self) -> Result<BTreeMap<String, PathSpec>, String> {
        let mut paths = BTreeMap::new();
        for item in self.parse_at::<Vec<PathItem>>("/config/storage/files")? {
            paths.insert(item.path.clone(), item.into_file());
        }
        for item in self.parse_at::<Vec<PathItem>>("/config/storage/directories")? {
            paths.insert(item.path.clone(), item.into_directory());
        }
        for item in self.parse_at::<Vec<PathItem>>("/config/storage/links")? {
            paths.insert(item.path.clone(), item.into_link());
        }
        for path in self.parse_at::<Vec<String>>("/absent")? {
            paths.insert(path, PathSpec::Absent);
        }
        Ok(paths)
    }

    /// Parses the value at a JSON pointer. A missing value gives the default.
    fn parse_at<'a, T: Deserialize<'a> + Default>(&'a self, pointer: &str) -> Result<T, String> {
        let Some(value) = self.content.pointer(pointer) else {
            return Ok(T::default());
        };
        // serde's message would quote the value, which may be secret.
        T::deserialize(value).map_err(|_| {
            let field = pointer.replace('/', ".");
            format!("{}: a value in spec{field} is out of range", self.name)
        })
    }
}

impl PathItem {
    fn into_file(self) -> PathSpec {
        let contents = match self.contents {
            Some(ContentPart::Remote(resource)) if resource["source"].is_null() => None,
            contents => contents,
        };
        let access = if contents.is_some() {
            self.access.with_defaults(0o644)
        } else {
            self.access
        };
        PathSpec::File {
            contents,
            append: self.append,
            access,
        }
    }

    fn into_directory(self) -> PathSpec {
        let access = if self.overwrite {
            self.access.with_defaults(0o755)
        } else {
            self.access
        };
        PathSpec::Directory {
            access,
            overwrite: self.overwrite,
        }
    }

    fn into_link(self) -> PathSpec {
        PathSpec::Link {
            target: self.target,
            is_hard: self.hard,
            access: self.access.with_defaults(0o777),
        }
    }
}

impl PathAttributes {
    /// Fills in Ignition's defaults, so that writing a default in a config is not a change.
    fn with_defaults(self, default_mode: u32) -> Self {
        Self {
            mode: self.mode.or(Some(default_mode)),
            user: self.user.or_root(),
            group: self.group.or_root(),
        }
    }
}

impl Owner {
    /// Turns both an unset owner and the name `root` into ID 0.
    fn or_root(self) -> Self {
        if self.id.is_none() && matches!(self.name.as_deref(), None | Some("root")) {
            return Self {
                id: Some(0),
                name: None,
            };
        }
        self
    }
}

impl DesiredState {
    /// Whether the config that sets this entry asks for a reboot when it changes.
    pub(super) fn asks_for_reboot_on(&self, entry: &Entry) -> bool {
        match &self.reboot_entries {
            Some(keys) => reboot_key(entry).is_some_and(|key| keys.contains(key)),
            None => self.asks_for_reboot,
        }
    }
}

/// Returns the path or unit name under which an entry is recorded as needing a reboot.
fn reboot_key(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Path(key) | Entry::Unit(key) => Some(key),
        _ => None,
    }
}
