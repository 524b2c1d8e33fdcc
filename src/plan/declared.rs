//! What a rendered config asks of a machine, with digests in place of contents.
//!
//! It is read from the canonical form, which is all that a machine keeps of a config. So a plan
//! needs no old rendered object.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ImmutableSettings;
use crate::ignition::Entry;
use crate::model::{KernelType, Rendered, UnitState};

/// A rendered config as a machine stores it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub name: String,
    pub pool: String,
    /// The canonical form.
    pub content: Value,
    /// The paths and units of configs that ask for a reboot. Unset, that is not known.
    #[serde(default)]
    pub flagged: Option<BTreeSet<String>>,
}

#[derive(Default)]
pub(crate) struct DesiredState {
    pub paths: BTreeMap<String, PathSpec>,
    pub units: BTreeMap<String, Unit>,
    /// By the unit's name and their own.
    pub dropins: BTreeMap<(String, String), Digest>,
    /// In the config's order, which decides the ids of new ones.
    pub users: Vec<User>,
    pub groups: Vec<Group>,
    pub system: System,
    pub foundation: ImmutableSettings,
    /// The other configs that Ignition fetches and merges.
    pub references: Value,
    pub(super) asks_for_reboot: bool,
    pub(super) flagged: Option<BTreeSet<String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PathSpec {
    /// With no contents, the machine's own are kept.
    File {
        contents: Option<Part>,
        append: Vec<Part>,
        access: Access,
    },
    Directory {
        access: Access,
        overwrite: bool,
    },
    Link {
        target: String,
        is_hard: bool,
        access: Access,
    },
    Absent,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum Part {
    Inline(Digest),
    /// Its source, hash, compression and headers.
    Remote(Value),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Digest {
    pub sha256: String,
    pub size: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Access {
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

/// What only a reboot changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct System {
    /// Ignition's own come first.
    pub kernel_arguments: Vec<String>,
    /// How many those are.
    #[serde(skip)]
    pub ignitions_arguments: usize,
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
    contents: Option<Part>,
    append: Vec<Part>,
    target: String,
    hard: bool,
    overwrite: bool,
    #[serde(flatten)]
    access: Access,
}

#[derive(Deserialize)]
struct UnitItem {
    name: String,
    #[serde(default)]
    dropins: Vec<UnitItem>,
    #[serde(flatten)]
    unit: Unit,
}

impl Revision {
    pub fn of(rendered: &Rendered) -> Self {
        let flagged = rendered
            .content
            .reboot
            .entries
            .iter()
            .filter_map(flag_of)
            .map(str::to_owned)
            .collect();
        let name = rendered.name.clone();
        let pool = rendered.pool.clone();
        Self {
            name,
            pool,
            content: rendered.content.canonical(),
            flagged: Some(flagged),
        }
    }

    pub fn declared(&self) -> Result<DesiredState, String> {
        let mut system: System = self.read("")?;
        let early: Vec<String> = self.read("/config/kernelArguments/shouldExist")?;
        system.ignitions_arguments = early.len();
        system.kernel_arguments.splice(..0, early);
        system.unwanted_arguments = self.read("/config/kernelArguments/shouldNotExist")?;
        let mut declared = DesiredState {
            paths: self.paths()?,
            users: self.read("/config/passwd/users")?,
            groups: self.read("/config/passwd/groups")?,
            system,
            foundation: ImmutableSettings::of_canonical(&self.content),
            references: self.read("/config/ignition/config")?,
            asks_for_reboot: self.read("/rebootRequired")?,
            flagged: self.flagged.clone(),
            ..DesiredState::default()
        };
        let states: BTreeMap<String, UnitState> = self.read("/unitStates")?;
        for UnitItem {
            name,
            dropins,
            mut unit,
        } in self.read::<Vec<_>>("/config/systemd/units")?
        {
            let dropin =
                |dropin: UnitItem| Some(((name.clone(), dropin.name), dropin.unit.contents?));
            declared
                .dropins
                .extend(dropins.into_iter().filter_map(dropin));
            unit.contents.take_if(|contents| contents.size == 0);
            unit.state = states.get(&name).copied();
            if unit != Unit::default() {
                declared.units.insert(name, unit);
            }
        }
        Ok(declared)
    }

    fn paths(&self) -> Result<BTreeMap<String, PathSpec>, String> {
        let items = |list: &str| self.read::<Vec<PathItem>>(&format!("/config/storage/{list}"));
        let mut paths = BTreeMap::new();
        for PathItem {
            path,
            mut contents,
            append,
            access,
            ..
        } in items("files")?
        {
            contents.take_if(
                |part| matches!(part, Part::Remote(resource) if resource["source"].is_null()),
            );
            let access = if contents.is_some() {
                access.or_roots(0o644)
            } else {
                access
            };
            paths.insert(
                path,
                PathSpec::File {
                    contents,
                    append,
                    access,
                },
            );
        }
        for PathItem {
            path,
            overwrite,
            access,
            ..
        } in items("directories")?
        {
            let access = if overwrite {
                access.or_roots(0o755)
            } else {
                access
            };
            paths.insert(path, PathSpec::Directory { access, overwrite });
        }
        for PathItem {
            path,
            target,
            hard,
            access,
            ..
        } in items("links")?
        {
            paths.insert(
                path,
                PathSpec::Link {
                    target,
                    is_hard: hard,
                    access: access.or_roots(0o777),
                },
            );
        }
        paths.extend(
            self.read::<Vec<String>>("/absent")?
                .into_iter()
                .map(|path| (path, PathSpec::Absent)),
        );
        Ok(paths)
    }

    fn read<'a, T: Deserialize<'a> + Default>(&'a self, pointer: &str) -> Result<T, String> {
        let value = self
            .content
            .pointer(pointer)
            .map_or_else(|| Ok(T::default()), T::deserialize);
        // serde's message would quote the value.
        value.map_err(|_| {
            format!(
                "{}: a value in spec{} is out of range",
                self.name,
                pointer.replace('/', ".")
            )
        })
    }
}

impl Access {
    /// With Ignition's defaults spelt out, so that spelling them out is no change.
    fn or_roots(self, mode: u32) -> Self {
        let or_root = |owner: Owner| match (owner.id, owner.name.as_deref()) {
            (None, None | Some("root")) => Owner {
                id: Some(0),
                name: None,
            },
            _ => owner,
        };
        Self {
            mode: self.mode.or(Some(mode)),
            user: or_root(self.user),
            group: or_root(self.group),
        }
    }
}

impl DesiredState {
    /// Whether the entry's config says that changing it needs a reboot.
    pub(super) fn flags(&self, entry: &Entry) -> bool {
        match &self.flagged {
            Some(flagged) => flag_of(entry).is_some_and(|key| flagged.contains(key)),
            None => self.asks_for_reboot,
        }
    }
}

fn flag_of(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Path(key) | Entry::Unit(key) => Some(key),
        _ => None,
    }
}
