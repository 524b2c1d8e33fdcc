//! `/etc/passwd` and its kin, in memory.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use crate::agent::os::{Root, find_setting};
use crate::agent::state::{AccountLine, Permissions};
use crate::document::quoted;

pub(super) const NAMES: [&str; 6] = ["passwd", "shadow", "group", "gshadow", "subuid", "subgid"];

/// The columns of `passwd`, `group` and `shadow`.
pub(in crate::agent) mod column {
    pub const PASSWORD: usize = 1;
    pub const ID: usize = 2;
    pub const LAST_CHANGE: usize = 2;
    pub const GID: usize = 3;
    pub const MEMBERS: usize = 3;
    pub const GECOS: usize = 4;
    pub const HOME: usize = 5;
    pub const SHELL: usize = 6;
}

#[derive(Clone, Default)]
pub(in crate::agent) struct Table {
    /// With its links resolved.
    pub path: String,
    pub exists: bool,
    rows: Vec<Vec<String>>,
}

#[derive(Clone)]
pub(in crate::agent) struct Tables {
    own: BTreeMap<&'static str, Table>,
    /// On ostree, the accounts that come with the image are in `/usr/lib`.
    images: BTreeMap<&'static str, Table>,
    /// `login.defs` and `default/useradd`.
    settings: String,
    /// The owners of homes that have no user. Their ids go to an account of the same name, and to no other.
    pub(super) orphaned: BTreeMap<String, Permissions>,
}

impl Table {
    fn read(root: &Root, path: &str) -> Result<Self> {
        let table = root
            .bytes(path)?
            .map(|bytes| Self::of(&String::from_utf8_lossy(&bytes)));
        Ok(Self {
            path: root.resolve(path)?,
            ..table.unwrap_or_default()
        })
    }

    pub fn of(text: &str) -> Self {
        Self {
            path: String::new(),
            exists: true,
            rows: text.lines().map(fields).collect(),
        }
    }

    /// Of a table of groups.
    pub fn groups_of(&self, user: &str) -> BTreeSet<String> {
        let has = |row: &&[String]| {
            row.get(column::MEMBERS)
                .is_some_and(|members| members.split(',').any(|member| member == user))
        };
        self.rows().filter(has).map(|row| row[0].clone()).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = &[String]> {
        self.rows.iter().map(Vec::as_slice)
    }

    pub fn line(&self, name: &str) -> Option<String> {
        self.rows()
            .find(|row| row[0] == name)
            .map(|row| row.join(":"))
    }

    pub fn get(&self, name: &str, column: usize) -> Option<&str> {
        self.rows()
            .find(|row| row[0] == name)
            .map(|row| row.get(column).map_or("", String::as_str))
    }

    /// Does nothing if there is no such row.
    pub fn set(&mut self, name: &str, column: usize, value: &str) {
        if let Some(row) = self.rows.iter_mut().find(|row| row[0] == name) {
            row.resize(row.len().max(column + 1), String::new());
            value.clone_into(&mut row[column]);
        }
    }

    pub fn put(&mut self, name: &str, line: Option<&str>) {
        match (self.rows.iter().position(|row| row[0] == name), line) {
            (Some(place), Some(line)) => self.rows[place] = fields(line),
            (Some(place), None) => _ = self.rows.remove(place),
            (None, line) => self.rows.extend(line.map(fields)),
        }
    }
}

fn fields(line: &str) -> Vec<String> {
    line.split(':').map(str::to_owned).collect()
}

impl Tables {
    pub fn read(root: &Root) -> Result<Self> {
        let read = |directory: &str, names: &[&'static str]| {
            names
                .iter()
                .map(|name| Ok((*name, Table::read(root, &format!("{directory}/{name}"))?)))
                .collect::<Result<_>>()
        };
        let settings = ["/etc/login.defs", "/etc/default/useradd"]
            .map(|file| root.text(file).unwrap_or_default());
        Ok(Self {
            own: read("/etc", &NAMES)?,
            images: read("/usr/lib", &["passwd", "group"])?,
            settings: settings.join("\n"),
            orphaned: BTreeMap::new(),
        })
    }

    pub fn is_one(path: &str) -> bool {
        path.strip_prefix("/etc/")
            .is_some_and(|name| NAMES.contains(&name))
    }

    pub fn table(&self, name: &str) -> &Table {
        &self.own[name]
    }

    pub(super) fn table_mut(&mut self, name: &'static str) -> &mut Table {
        self.own.entry(name).or_default()
    }

    /// A field of `passwd` or `group`, wherever the account is.
    pub fn field(&self, table: &str, name: &str, column: usize) -> Option<&str> {
        self.own[table]
            .get(name, column)
            .or_else(|| self.images[table].get(name, column))
    }

    pub fn home(&self, user: &str) -> Option<&str> {
        self.field("passwd", user, column::HOME)
    }

    pub fn uid(&self, name: &str) -> Result<u32> {
        self.id("passwd", name)
            .with_context(|| format!("the machine has no user {}", quoted(name)))
    }

    pub fn gid(&self, name: &str) -> Result<u32> {
        self.id("group", name)
            .with_context(|| format!("the machine has no group {}", quoted(name)))
    }

    fn id(&self, table: &str, name: &str) -> Option<u32> {
        self.field(table, name, column::ID)
            .map_or((name == "root").then_some(0), |id| id.parse().ok())
    }

    pub(super) fn rows<'a>(&'a self, table: &str) -> impl Iterator<Item = &'a [String]> + use<'a> {
        self.own[table].rows().chain(self.images[table].rows())
    }

    pub(super) fn holder(&self, table: &str, id: u32) -> Option<&str> {
        self.rows(table)
            .find(|row| row.get(column::ID) == Some(&id.to_string()))
            .map(|row| row[0].as_str())
    }

    pub(super) fn setting(&self, key: &str) -> Option<&str> {
        find_setting(&self.settings, key)
    }

    pub(super) fn number(&self, key: &str, default: u32) -> u32 {
        let radix = |text: &str| if text.starts_with('0') { 8 } else { 10 };
        self.setting(key)
            .and_then(|text| u32::from_str_radix(text, radix(text)).ok())
            .unwrap_or(default)
    }

    /// As the shadow tools choose: up from the highest in use, or for a system account down from the lowest.
    pub(super) fn free_id(
        &self,
        table: &str,
        name: &str,
        is_system: bool,
        preferred: Option<u32>,
    ) -> Result<u32> {
        let kind = if table == "passwd" { "UID" } else { "GID" };
        let id_of = |owner: &Permissions| {
            if table == "passwd" {
                owner.uid
            } else {
                owner.gid
            }
        };
        if let Some(own) = self
            .orphaned
            .get(name)
            .map(id_of)
            .filter(|id| self.holder(table, *id).is_none())
        {
            return Ok(own);
        }
        let first = self.number(&format!("{kind}_MIN"), 1000);
        let range = match is_system {
            true => {
                self.number(&format!("SYS_{kind}_MIN"), 101)
                    ..=self.number(&format!("SYS_{kind}_MAX"), first.saturating_sub(1))
            }
            false => first..=self.number(&format!("{kind}_MAX"), 60000),
        };
        let used: BTreeSet<u32> = self
            .rows(table)
            .filter_map(|row| row.get(column::ID)?.parse().ok())
            .chain(self.orphaned.values().map(id_of))
            .filter(|id| range.contains(id))
            .collect();
        let next = match is_system {
            true => used
                .first()
                .map_or(Some(*range.end()), |lowest| lowest.checked_sub(1)),
            false => used
                .last()
                .map_or(Some(first), |highest| highest.checked_add(1)),
        };
        let mut candidates = preferred.into_iter().chain(next).chain(range.clone());
        candidates
            .find(|id| range.contains(id) && !used.contains(id))
            .with_context(|| format!("there is no free {kind}"))
    }

    pub fn groups_of(&self, user: &str) -> BTreeSet<String> {
        self.own["group"].groups_of(user)
    }

    /// Groups that the machine does not have are passed over.
    pub(super) fn set_groups(&mut self, user: &str, groups: &BTreeSet<String>) {
        for group in &self.groups_of(user) ^ groups {
            // A group of the image's gets members through a line of its own in /etc.
            if let (None, Some(gid)) = (self.own["group"].line(&group), self.id("group", &group)) {
                self.table_mut("group")
                    .put(&group, Some(&format!("{group}:x:{gid}:")));
            }
            for table in ["group", "gshadow"] {
                let members = self.own[table]
                    .get(&group, column::MEMBERS)
                    .unwrap_or_default()
                    .split(',');
                let members = members
                    .filter(|member| !member.is_empty() && *member != user)
                    .chain(groups.contains(&group).then_some(user));
                let members = members.collect::<Vec<_>>().join(",");
                self.table_mut(table).set(&group, column::MEMBERS, &members);
            }
        }
    }

    /// Takes each line to one of its sides.
    pub(super) fn apply(&mut self, lines: &[AccountLine], side: fn(&AccountLine) -> Option<&str>) {
        for line in lines {
            self.own
                .values_mut()
                .filter(|table| table.path == line.file)
                .for_each(|table| table.put(&line.name, side(line)));
        }
    }

    pub(super) fn lines_to(&self, wanted: &Self) -> Vec<AccountLine> {
        let mut lines = Vec::new();
        for (old, new) in self
            .own
            .values()
            .zip(wanted.own.values())
            .filter(|(old, new)| old.rows != new.rows)
        {
            let [old_rows, new_rows] =
                [old, new].map(|table| table.rows().collect::<BTreeSet<_>>());
            let differing = new
                .rows()
                .filter(|row| !old_rows.contains(row))
                .chain(old.rows().filter(|row| !new_rows.contains(row)));
            let mut seen = BTreeSet::new();
            let line = |name: &str| AccountLine {
                file: old.path.clone(),
                name: name.to_owned(),
                before: old.line(name),
                after: new.line(name),
            };
            lines.extend(
                differing
                    .map(|row| row[0].as_str())
                    .filter(|name| seen.insert(*name))
                    .map(line),
            );
        }
        lines
    }
}
