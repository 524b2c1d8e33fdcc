//! What the agent remembers. These types are a stored format, which `docs/formats.md` describes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ignition::Entry;
use crate::model::{Check, UnitJob, UpdatePolicy};
use crate::plan::declared::Revision;

pub(super) const FORMAT_VERSION: u32 = 1;

/// `state.json`: the machine as of the last update that was committed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    /// Rises with each commit, and so tells whether a journal has been committed.
    pub serial: u64,
    pub ledger: AppliedState,
    pub conduct: UpdatePolicy,
    /// The last reboot that an agent made.
    pub rebooted: Option<Timestamp>,
    /// It has failed after its reboot or lost its trial, and is not tried again, since each try disturbs the machine.
    #[serde(rename = "failedAfterReboot")]
    pub rejected: Option<Failed>,
    /// A revision whose failures may have been others' fault, and how much they weigh together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspect: Option<(String, u32)>,
    /// One that has been asked for, and not given back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failed {
    pub name: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// Set if it has lost a trial, which is then its pool's business.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tried_by: Option<Judge>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Judge {
    pub pool: String,
    pub checks: Vec<Check>,
}

/// The revision is to blame for a silence only if going back ends that by this second of this boot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Doubt {
    pub boot: Option<String>,
    pub until: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Slot {
    pub id: String,
    pub pool: String,
}

/// All that a revision has changed, and what was there before.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AppliedState {
    pub revision: Option<Revision>,
    pub arrears: Option<Arrears>,
    #[serde(flatten)]
    pub holdings: Managed,
    /// The SHA-256 of what each remote source gave, by that of its declaration.
    pub fetched: BTreeMap<String, String>,
    /// On ostree, the deployment whose `/etc` this describes.
    pub deployment: Option<String>,
    /// The other deployments that can still be booted, as they were left.
    pub left: BTreeMap<String, Managed>,
    /// By the `key` of its entry, each change of the revision that could not be made yet, and why.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owed: BTreeMap<String, String>,
}

/// Why the machine differs from its revision, although nothing has drifted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Arrears {
    /// Ignition has done what it can.
    FirstBoot,
    /// Another deployment has booted, with an `/etc` of its own.
    Deployment,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Managed {
    /// By the path with its links resolved.
    pub paths: BTreeMap<String, ManagedPath>,
    pub accounts: Accounts,
    pub system: SystemChanges,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ManagedPath {
    pub node: FsEntry,
    pub care: Enforcement,
    /// The `key` of the entry that asks for it; empty if it only follows from others.
    pub entry: String,
    /// What was there before. Unset, the vendor's copy stands for it, or nothing.
    pub original: Option<FsEntry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Enforcement {
    /// Any difference is drift.
    Guarded,
    /// It only has to exist. It is written again when the config changes it.
    Loose,
    /// It is its user's, and is touched only while they have not.
    Seed,
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum FsEntry {
    Absent,
    File {
        /// Unset, any contents will do.
        sha256: Option<String>,
        access: Permissions,
        /// ACLs, capabilities and the like, in hex. They are restored, and never compared.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        attributes: BTreeMap<String, String>,
    },
    Directory(Permissions),
    Link {
        target: String,
        access: Permissions,
    },
    /// A hard link to this path.
    Hard(String),
    /// A device, a socket or a pipe, which is never opened or replaced.
    Special,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Permissions {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Accounts {
    pub users: BTreeMap<String, Account>,
    pub groups: BTreeMap<String, Account>,
    /// By `table:name`, the lines that configs have appended to the tables.
    #[serde(default)]
    pub appended: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Account {
    /// A config made it.
    pub is_ours: bool,
    /// The earlier value of each field that a config sets.
    pub replaced: BTreeMap<String, String>,
    /// By file, the lines of an account that a config removes.
    pub removed: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SystemChanges {
    pub added_arguments: Vec<String>,
    pub removed_arguments: Vec<String>,
    /// What the machine followed before it was given an image.
    pub origin: Option<String>,
    pub packages: BTreeSet<String>,
}

/// `journal.json`: an update that has begun and has not been committed or undone.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Journal {
    /// That of the state once this is committed.
    pub serial: u64,
    pub phase: Phase,
    /// The boot in which the phase began.
    pub boot: Option<String>,
    pub next: AppliedState,
    pub steps: BTreeMap<String, Step>,
    pub lines: Vec<AccountLine>,
    pub system: Option<Staging>,
    /// Those that are still to run.
    pub jobs: Vec<UnitJob>,
    pub reverse_jobs: Vec<UnitJob>,
    /// Why a reboot is needed.
    pub reboot: Option<String>,
    /// The reboot is the agent's doing, so one more is allowed to go back.
    pub has_asked_for_reboot: bool,
    /// After the reboot, none of these may have failed.
    pub units: BTreeSet<String>,
    /// Since when a program's failure has kept the phase from ending.
    #[serde(default)]
    pub stuck_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// The update with a pending reboot that this one replaces. A failure before that reboot goes back to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<Journal>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Trial {
    pub checks: Vec<Check>,
    pub seconds: u32,
    pub proof: Proof,
    /// Where no process stays to reach the server, the early unit does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// To a revision that the pool has proved, so a failure on the way is tried again.
    pub is_way_back: bool,
    /// Nothing but the proof is missing.
    pub is_waiting: bool,
    /// The update's reboot has been made and verified.
    pub has_rebooted: bool,
    /// It has run out, for which the revision may not be to blame.
    pub is_in_doubt: bool,
    /// The last that it has seen, and how many have begun during it.
    pub boot: Option<String>,
    pub boots: u32,
    /// The second of that boot after which the update is undone.
    pub until: Option<u64>,
    /// The pool is not guarded, so only a loss of contact loses the trial. Other failures are tried again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_contact_only: bool,
    /// The deadline has passed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_expired: bool,
    /// The pending reboot is an earlier update's. This one is in effect already, and has to prove itself now too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_effect: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Probe {
    pub url: String,
    /// In PEM. Unset, those that the machine trusts.
    pub authorities: Option<String>,
}

/// What ends a trial. Each comes on top of those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Proof {
    #[default]
    Checks,
    /// The server that gave the config answers.
    Contact,
    Readiness,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Phase {
    /// Found after a crash, it is undone.
    Switching,
    /// All is written. Found after a crash, it is finished.
    Switched {
        has_rerun_jobs: bool,
    },
    Undoing {
        reason: String,
        has_rebooted: bool,
    },
    /// All is undone, but the machine still runs what it booted.
    Returning {
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Step {
    pub before: FsEntry,
    pub after: FsEntry,
}

/// One account's line in a file such as `/etc/passwd`, whose other lines are not ours.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AccountLine {
    pub file: String,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A change to what the machine boots. Each command starts with its program.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Staging {
    pub commands: Vec<Vec<String>>,
    /// These take it back, until the reboot.
    pub reverse_commands: Vec<Vec<String>>,
    /// On ostree, the deployment that was booted.
    pub from: Option<String>,
    /// The one that the commands made. Unset, it has to be made again.
    pub to: Option<String>,
    /// How often the staged deployment was lost before it booted.
    pub losses: u32,
}

/// How an entry is known in the state.
pub(super) fn key(entry: &Entry) -> String {
    match entry {
        Entry::Path(name) | Entry::Unit(name) | Entry::Setting(name) => name.clone(),
        Entry::Dropin(unit, name) => format!("{unit}.d/{name}"),
        Entry::User(name) => format!("user:{name}"),
        Entry::Group(name) => format!("group:{name}"),
        _ => String::new(),
    }
}

impl Permissions {
    pub const fn roots(mode: u32) -> Self {
        Self {
            mode,
            uid: 0,
            gid: 0,
        }
    }
}

impl FsEntry {
    pub fn file(sha256: String, access: Permissions) -> Self {
        Self::File {
            sha256: Some(sha256),
            access,
            attributes: BTreeMap::new(),
        }
    }

    pub fn link(target: &str) -> Self {
        Self::Link {
            target: target.to_owned(),
            access: Permissions::roots(0o777),
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory(_))
    }

    pub fn sha256(&self) -> Option<&str> {
        if let Self::File { sha256, .. } = self {
            sha256.as_deref()
        } else {
            None
        }
    }

    pub fn target(&self) -> Option<&str> {
        if let Self::Link { target, .. } = self {
            Some(target)
        } else {
            None
        }
    }

    /// Whether this, found on a disk, is what `wanted` asks for. Only the disk can tell that of a hard link.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (
                Self::File {
                    sha256: found,
                    access,
                    ..
                },
                Self::File {
                    sha256,
                    access: wanted,
                    ..
                },
            ) => access == wanted && (sha256.is_none() || found == sha256),
            _ => self == wanted,
        }
    }
}

impl AppliedState {
    pub fn name(&self) -> Option<&str> {
        self.revision
            .as_ref()
            .map(|revision| revision.name.as_str())
    }

    /// Takes account of the deployment that is booted now. `system` is what had been changed in the one before.
    pub fn move_to(&mut self, booted: &str, system: SystemChanges, bootable: &[String]) {
        let is_in_etc = |path: &str| path.starts_with("/etc/");
        if let Some(before) = self.deployment.replace(booted.to_owned()) {
            let mut holdings = Managed {
                system,
                ..self.holdings.clone()
            };
            holdings.paths.retain(|path, _| is_in_etc(path));
            self.left.insert(before, holdings);
        }
        if let Some(mut as_left) = self.left.remove(booted) {
            as_left.paths.extend(
                std::mem::take(&mut self.holdings.paths)
                    .into_iter()
                    .filter(|(path, _)| !is_in_etc(path)),
            );
            self.holdings = as_left;
        }
        self.left
            .retain(|deployment, _| bootable.contains(deployment));
    }
}

impl Journal {
    pub fn name(&self) -> &str {
        self.next.name().unwrap_or_default()
    }

    pub fn writes_nothing(&self) -> bool {
        self.steps.is_empty() && self.lines.is_empty() && self.system.is_none()
    }

    /// Whether the changes of this update take effect only with its reboot.
    pub fn needs_its_reboot(&self) -> bool {
        self.reboot.is_some() && !self.trial.as_ref().is_some_and(|trial| trial.is_in_effect)
    }

    /// Until the next boot.
    pub fn stop_the_clock(&mut self) {
        self.trial
            .iter_mut()
            .for_each(|trial| (trial.is_waiting, trial.until) = (false, None));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn opens_whole<T: Serialize + serde::de::DeserializeOwned>(stored: &str) {
        let mut again = json!(serde_json::from_str::<T>(stored).unwrap());
        again["version"] = FORMAT_VERSION.into();
        assert_eq!(again, serde_json::from_str::<Value>(stored).unwrap());
    }

    #[test]
    fn format_1_keeps_a_trial_a_doubt_and_a_slot() {
        opens_whole::<Journal>(include_str!("../../tests/fixtures/trial-1/journal.json"));
        opens_whole::<State>(include_str!("../../tests/fixtures/trial-1/state.json"));
    }

    #[test]
    fn format_1_keeps_a_default_trial_a_replaced_update_and_an_owed_change() {
        opens_whole::<Journal>(include_str!("../../tests/fixtures/later-edit-1.json"));
    }
}
