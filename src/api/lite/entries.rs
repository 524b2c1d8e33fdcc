//! Lite's files and units, to and from the model. Nothing that its hash covers is lost on the way.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::document::{Field as F, FieldPath, Report, Schema, quoted};
use crate::ignition::schema::{self, File, NodeGroup, NodeUser, Unit};
use crate::ignition::{self, Entry, inline, list};
use crate::model::{Content, UnitState};

const MAX_CONTENT_CHARACTERS: usize = 1 << 20;
const UNIT_TYPES: [&str; 5] = ["service", "socket", "timer", "mount", "target"];

pub(crate) const FILES: F = F::list(
    "files",
    &Schema::Object(&[
        F::text("path").required().keywords(r#"{"pattern": "^/"}"#),
        F::text("content")
            .keywords(r#"{"maxLength": 1048576}"#)
            .about("Required unless the state is absent."),
        F::new("mode", Schema::Mode)
            .default("420")
            .about("Permission bits, in decimal: 420 is 0644."),
        F::text("owner")
            .default(r#""root:root""#)
            .keywords(r#"{"pattern": "^[a-zA-Z0-9_-]+:[a-zA-Z0-9_-]+$"}"#),
        F::new("state", Schema::Choice(&["present", "absent"])).default(r#""present""#),
    ]),
);

pub(crate) const SYSTEMD: F = F::object(
    "systemd",
    &[F::list(
        "units",
        &Schema::Object(&[
            F::text("name").required().keywords(
                r#"{"pattern": "^[a-zA-Z0-9@._-]+\\.(service|socket|timer|mount|target)$"}"#,
            ),
            F::boolean("enabled")
                .about("Whether the unit starts at boot. Unset leaves that as it is."),
            F::new(
                "state",
                Schema::Choice(&["started", "stopped", "restarted", "reloaded"]),
            ),
            F::boolean("mask").default("false"),
        ]),
    )],
);

pub(crate) const REBOOT: F = F::object(
    "reboot",
    &[F::boolean("required").default("false"), F::text("reason")],
);

/// Fields are in alphabetical order here and below, because the hash is taken of them as written.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entries {
    pub files: Option<Vec<FileSpec>>,
    pub reboot: RebootSpec,
    pub systemd: SystemdSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RebootSpec {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub required: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SystemdSpec {
    pub units: Option<Vec<UnitSpec>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileSpec {
    pub content: Option<String>,
    mode: i64,
    owner: String,
    pub path: String,
    pub state: FileState,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FileState {
    Present,
    Absent,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct UnitSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    mask: bool,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<UnitState>,
}

impl Entries {
    /// The content, and the field of each entry. Of repeated entries the last counts.
    pub fn to_model(&self, report: &mut Report) -> (Content, Vec<(Entry, FieldPath)>) {
        let mut content = Content {
            ignition: ignition::Config::from_schema(schema::Config::default()),
            ..Content::default()
        };
        let mut fields = HashMap::new();
        let mut note = |entry: Entry, report: &mut Report| {
            if let Some(earlier) = fields.insert(entry.clone(), report.here.clone()) {
                report
                    .warn(
                        "",
                        format!("{entry} is given again, and replaces the earlier entry"),
                        "keep one",
                    )
                    .other = Some(earlier);
            }
        };
        let mut files = BTreeMap::new();
        report.each("files", &self.files, |report, spec| {
            note(Entry::Path(spec.path.clone()), report);
            files.insert(&spec.path, (spec.to_model(report), spec.state));
        });
        let mut units = BTreeMap::new();
        report.within("systemd", |report| {
            report.each("units", &self.systemd.units, |report, spec| {
                note(Entry::Unit(spec.name.clone()), report);
                units.insert(&spec.name, (spec.to_model(report), spec.state));
            });
        });
        for (file, state) in files.into_values() {
            match state {
                FileState::Present => content.ignition.files_mut().push(file),
                FileState::Absent => _ = content.absent.insert(file.path.clone(), file),
            }
        }
        for (unit, state) in units.into_values() {
            content
                .unit_states
                .extend(state.map(|state| (unit.name.clone(), state)));
            content.ignition.units_mut().push(unit);
        }
        if self.reboot.required {
            content.reboot.required = true;
            content
                .reboot
                .reasons
                .extend(Some(self.reboot.reason.clone()).filter(|reason| !reason.is_empty()));
            content.reboot.entries = fields.keys().cloned().collect();
        }
        (content, fields.into_iter().collect())
    }

    /// Sorted by path and by name.
    pub fn of(content: &Content) -> Self {
        let present = content
            .ignition
            .files()
            .iter()
            .map(|file| FileSpec::of(file, FileState::Present));
        let mut files: Vec<_> = present
            .chain(
                content
                    .absent
                    .values()
                    .map(|file| FileSpec::of(file, FileState::Absent)),
            )
            .collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        let unit = |unit: &Unit| UnitSpec {
            enabled: unit.enabled,
            mask: unit.mask == Some(true),
            name: unit.name.clone(),
            state: content.unit_states.get(&unit.name).copied(),
        };
        let mut units: Vec<_> = content.ignition.units().iter().map(unit).collect();
        units.sort_by(|a, b| a.name.cmp(&b.name));
        let reboot = RebootSpec {
            reason: content.reboot.reasons.join("; "),
            required: content.reboot.required,
        };
        Self {
            files: Some(files),
            reboot,
            systemd: SystemdSpec { units: Some(units) },
        }
    }

    /// The entry that a field below `files` or `systemd.units` belongs to.
    pub fn entry_at(&self, field: &[crate::document::Step]) -> Option<Entry> {
        use crate::document::Step::{Index, Key};
        field.array_windows().find_map(|steps| match steps {
            [Key(key), Index(index)] if key == "files" => {
                Some(Entry::Path(list(&self.files).get(*index)?.path.clone()))
            }
            [_, Index(index)] => Some(Entry::Unit(
                list(&self.systemd.units).get(*index)?.name.clone(),
            )),
            _ => None,
        })
    }
}

impl FileSpec {
    fn to_model(&self, report: &mut Report) -> File {
        ignition::clean_path("path", &self.path, report);
        let content = self.content.as_deref().unwrap_or_default();
        if content.len() > MAX_CONTENT_CHARACTERS
            && content.chars().count() > MAX_CONTENT_CHARACTERS
        {
            report.error(
                "content",
                format!("the content is longer than {MAX_CONTENT_CHARACTERS} characters"),
                "split the file",
            );
        }
        let is_account = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let (user, group) = self
            .owner
            .split_once(':')
            .filter(|(user, group)| is_account(user) && is_account(group))
            .unwrap_or_else(|| {
                report.error(
                    "owner",
                    format!("{} is not an owner", quoted(&self.owner)),
                    "write USER:GROUP, by name or number",
                );
                ("root", "root")
            });
        let (user_id, user_name) = account(user);
        let (group_id, group_name) = account(group);
        File {
            // Lite reads mode 0 as the default.
            mode: Some(self.mode).filter(|&mode| mode != 0),
            user: Some(NodeUser {
                id: user_id,
                name: user_name,
            }),
            group: Some(NodeGroup {
                id: group_id,
                name: group_name,
            }),
            ..inline::file(&self.path, self.mode, inline::resource(content.as_bytes()))
        }
    }

    fn of(file: &File, state: FileState) -> Self {
        let bytes = file
            .contents
            .as_ref()
            .and_then(inline::contents)
            .unwrap_or_default();
        let user = file
            .user
            .as_ref()
            .and_then(|user| user.name.clone().or(user.id.map(|id| id.to_string())));
        let group = file
            .group
            .as_ref()
            .and_then(|group| group.name.clone().or(group.id.map(|id| id.to_string())));
        Self {
            content: Some(String::from_utf8_lossy(&bytes).into_owned()),
            mode: file.mode.unwrap_or(0),
            owner: [user, group]
                .map(|name| name.unwrap_or_else(|| "root".to_owned()))
                .join(":"),
            path: file.path.clone(),
            state,
        }
    }
}

/// An id or a name.
fn account(text: &str) -> (Option<i64>, Option<String>) {
    match text.parse::<u32>() {
        Ok(id) => (Some(id.into()), None),
        Err(_) => (None, Some(text.to_owned())),
    }
}

impl UnitSpec {
    fn to_model(&self, report: &mut Report) -> Unit {
        let is_stem = |stem: &str| {
            !stem.is_empty()
                && stem
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "@._-".contains(c))
        };
        if !self
            .name
            .rsplit_once('.')
            .is_some_and(|(stem, suffix)| is_stem(stem) && UNIT_TYPES.contains(&suffix))
        {
            let help = format!(
                "use letters, digits and `@._-`, and end in .{}",
                UNIT_TYPES.join(", .")
            );
            report.error(
                "name",
                format!("{} is not a unit's name", quoted(&self.name)),
                help,
            );
        }
        Unit {
            enabled: self.enabled,
            mask: Some(self.mask),
            ..Unit::new(self.name.clone())
        }
    }
}
