//! What the agent stores on disk: `state.json` and `journal.json`.
//!
//! These types are a stored format, which `docs/formats.md` describes. Where a name differs from
//! its stored spelling, `#[serde(rename)]` keeps the spelling.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ignition::Entry;
use crate::model::{Check, UnitJob, UpdatePolicy};
use crate::plan::desired_state::Revision;

pub(super) const FORMAT_VERSION: u32 = 1;

/// `state.json`: the machine as of the last update that was committed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct State {
    /// Rises with each commit, and so tells whether a journal has been committed.
    pub serial: u64,
    /// The committed revision, and what it has changed.
    #[serde(rename = "ledger")]
    pub applied: AppliedState,
    /// The pool's policy as it was last seen, so that it applies without a network.
    #[serde(rename = "conduct")]
    pub policy: UpdatePolicy,
    /// When an agent last rebooted the machine.
    #[serde(rename = "rebooted")]
    pub last_reboot: Option<Timestamp>,
    #[serde(rename = "failedAfterReboot")]
    pub rejected: Option<Rejection>,
    /// A revision's name, and the score of its failures that an outage may have caused.
    #[serde(rename = "suspect", default, skip_serializing_if = "Option::is_none")]
    pub failure_score: Option<(String, u32)>,
    /// The update slot that the machine has asked the server for, and has not released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot_request: Option<RebootRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_os_update: Option<FailedOsUpdate>,
}

/// The last reboot that someone has requested.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RebootRequest {
    pub id: String,
    /// The boot in which the agent first saw the request.
    pub boot: Option<String>,
}

/// An update by the OS's own updater that has failed after its reboot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FailedOsUpdate {
    pub id: String,
    pub reason: String,
}

/// A revision that failed after its reboot, or failed its trial. It is not tried again, since
/// each try disrupts the machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rejection {
    pub name: String,
    pub reason: String,
    #[serde(rename = "doubt", default, skip_serializing_if = "Option::is_none")]
    pub blame_deadline: Option<BlameDeadline>,
    /// Set if the revision failed a trial. Such a failure is reported to its pool.
    #[serde(rename = "triedBy", default, skip_serializing_if = "Option::is_none")]
    pub failed_trial: Option<FailedTrial>,
    /// What the rollback could not undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<String>,
}

/// The pool and the checks of a trial that failed. If the checks change, the revision gets
/// another try.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FailedTrial {
    pub pool: String,
    pub checks: Vec<Check>,
}

/// Set after a rollback caused by losing contact with the server. If contact returns by `until`,
/// the update broke the network and stays rejected. If not, it was an outage, and the update is
/// tried again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BlameDeadline {
    /// The boot that `until` refers to.
    pub boot: Option<String>,
    /// Seconds since that boot.
    pub until: u64,
}

/// One of the places that a server hands out to limit how many machines of a pool update at once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Slot {
    pub id: String,
    pub pool: String,
}

/// A revision, all that it has changed on the machine, and what was there before.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AppliedState {
    pub revision: Option<Revision>,
    #[serde(rename = "arrears")]
    pub catch_up: Option<CatchUp>,
    #[serde(flatten)]
    pub managed: Managed,
    /// The SHA-256 of each remote file's contents, by the SHA-256 of its declaration.
    pub fetched: BTreeMap<String, String>,
    /// On ostree, the deployment whose `/etc` this describes.
    pub deployment: Option<String>,
    /// What was managed in each other deployment that can still be booted, when it last ran.
    #[serde(rename = "left")]
    pub other_deployments: BTreeMap<String, Managed>,
    /// The changes of the revision that could not be made yet: the reason, by the entry's key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owed: BTreeMap<String, String>,
}

/// Why the machine has to catch up with its revision, although nothing has drifted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum CatchUp {
    /// Ignition has applied only the part of the revision that it supports.
    FirstBoot,
    /// Another ostree deployment has booted, with an `/etc` of its own.
    Deployment,
}

/// The parts of the machine that configs have changed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Managed {
    /// The keys are paths with their links resolved.
    pub paths: BTreeMap<String, ManagedPath>,
    pub accounts: Accounts,
    pub system: SystemChanges,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ManagedPath {
    /// What should be at the path.
    #[serde(rename = "node")]
    pub wanted: FsEntry,
    #[serde(rename = "care")]
    pub enforcement: Enforcement,
    /// The key of the config entry that asks for the path. Empty if the path is only implied, as
    /// a parent directory is.
    pub entry: String,
    /// What was at the path before. If unset, the vendor's copy is restored, or nothing.
    pub original: Option<FsEntry>,
}

/// How strictly a managed path is kept as the config has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Enforcement {
    /// Any difference is drift.
    #[serde(rename = "guarded")]
    Exact,
    /// The path only has to exist. It is written again when the config changes it.
    #[serde(rename = "loose")]
    Exists,
    /// The path belongs to a user, and is changed only until that user has changed it.
    #[serde(rename = "seed")]
    InitialOnly,
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum FsEntry {
    Absent,
    File {
        /// If unset, any contents will do.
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
    #[serde(rename = "hard")]
    HardLink(String),
    /// A device, a socket or a pipe, which is never opened or replaced.
    Special,
    /// One side of an edit to an `authorized_keys` file, whose other lines are not managed. Only a
    /// step has this.
    Keys {
        lines: KeyLines,
        access: Permissions,
    },
}

/// For some lines of an `authorized_keys` file, whether the file has each.
pub(super) type KeyLines = BTreeMap<String, bool>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Permissions {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// The users and groups that configs have added, changed or removed, by name.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Accounts {
    pub users: BTreeMap<String, Account>,
    pub groups: BTreeMap<String, Account>,
    /// The lines that configs have appended to files such as `/etc/group`, by `table:name`.
    #[serde(default)]
    pub appended: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Account {
    /// Whether a config created the account.
    #[serde(rename = "isOurs")]
    pub is_created_by_config: bool,
    /// The earlier value of each field that a config sets.
    pub replaced: BTreeMap<String, String>,
    /// If a config removes the account, the line that it had in each file.
    pub removed: BTreeMap<String, String>,
}

/// What configs have changed about the booted system: kernel arguments, image and packages.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SystemChanges {
    pub added_arguments: Vec<String>,
    pub removed_arguments: Vec<String>,
    /// The ostree origin that the machine followed before a config gave it an image.
    pub origin: Option<String>,
    pub packages: BTreeSet<String>,
}

/// `journal.json`: an update that has begun, and has been neither committed nor rolled back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Journal {
    /// The serial that the state gets when this update is committed.
    pub serial: u64,
    pub phase: Phase,
    /// The boot in which the phase began.
    pub boot: Option<String>,
    /// What the commit makes the applied state.
    pub next: AppliedState,
    /// The change to each path.
    pub steps: BTreeMap<String, Step>,
    pub lines: Vec<AccountLine>,
    pub system: Option<Staging>,
    /// The unit jobs that are still to run.
    pub jobs: Vec<UnitJob>,
    /// The unit jobs that a rollback runs.
    pub reverse_jobs: Vec<UnitJob>,
    /// Why a reboot is needed, if one is.
    pub reboot: Option<String>,
    /// The agent asked for the update's reboot, so it may reboot once more to roll back.
    pub has_asked_for_reboot: bool,
    /// A boot had begun with the update's files, and was started again once they were restored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_restarted_boot: bool,
    /// The units that must not have failed after the jobs, or after the reboot.
    pub units: BTreeSet<String>,
    /// Since when a failing program has kept the phase from ending.
    #[serde(default)]
    pub stuck_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// The update with a pending reboot that this one replaces. A failure before that reboot
    /// rolls back to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<Journal>>,
    /// The id of the update by the OS's own updater that the journal is for. It changes no config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os_update: Option<String>,
}

/// The time in which an update must show that the machine still works, or be rolled back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Trial {
    pub checks: Vec<Check>,
    /// How long the trial waits for its condition.
    pub seconds: u32,
    #[serde(rename = "proof")]
    pub condition: CommitCondition,
    /// How `pilotlight-recover.service` reaches the server, if no agent stays running to do so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// The pool is rolling back to a revision that has worked, so a failure is tried again.
    #[serde(rename = "isWayBack")]
    pub is_rollback: bool,
    /// The jobs and checks have passed, and only the condition is still to be met.
    pub is_waiting: bool,
    /// The update's reboot has been made and verified.
    pub has_rebooted: bool,
    /// The trial has run out with no contact, which an outage may have caused.
    #[serde(rename = "isInDoubt")]
    pub may_be_outage: bool,
    /// The last boot that the trial has seen.
    pub boot: Option<String>,
    /// How many boots have begun during the trial.
    pub boots: u32,
    /// The deadline, in seconds since `boot` began. Unset while the clock is stopped.
    pub until: Option<u64>,
    /// The pool is not guarded, so only lost contact fails the trial. Other failures are tried
    /// again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_contact_only: bool,
    /// The deadline has passed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_expired: bool,
    /// The pending reboot is an earlier update's. This update is in effect already, so it is on
    /// trial before that reboot too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_effect: bool,
}

/// A request whose answer shows that the machine can reach its server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Probe {
    pub url: String,
    /// The certificate authorities to trust, in PEM. If unset, those that the machine trusts.
    pub authorities: Option<String>,
}

/// What a trial needs before its update is committed. Each includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum CommitCondition {
    /// The pool's checks pass.
    #[default]
    Checks,
    /// The server that gave the config answers.
    Contact,
    /// The Node is Ready, and its kubelet renews its Lease.
    Readiness,
}

/// How far a journal's update has come. `update::progress` derives the full state from this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Phase {
    /// The changes are being written. After a crash, the update is rolled back.
    Switching,
    /// All changes are written. After a crash, the update is finished.
    Switched { has_rerun_jobs: bool },
    #[serde(rename = "undoing")]
    RollingBack { reason: String, has_rebooted: bool },
    /// All is rolled back, but the machine still runs the system that the update booted.
    #[serde(rename = "returning")]
    AwaitingRollbackReboot { reason: String },
}

/// The change to one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Step {
    pub before: FsEntry,
    pub after: FsEntry,
}

/// The change to one account's line in a file such as `/etc/passwd`, whose other lines are not
/// managed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AccountLine {
    pub file: String,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A change to what the machine boots. Each command is a program followed by its arguments.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Staging {
    pub commands: Vec<Vec<String>>,
    /// The commands that roll the change back. On ostree, the deployment is discarded instead.
    pub reverse_commands: Vec<Vec<String>>,
    /// What was booted: an ostree deployment, or else the hash of the kernel's command line.
    pub from: Option<String>,
    /// The ostree deployment that the commands staged. If unset, it has to be staged again.
    pub to: Option<String>,
    /// How often the staged deployment was lost before it booted.
    pub losses: u32,
    /// The arguments that the kernel ran with before the update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_arguments: Option<Vec<String>>,
}

/// Returns the key by which the state refers to a config entry.
pub(super) fn entry_key(entry: &Entry) -> String {
    match entry {
        Entry::Path(name) | Entry::Unit(name) | Entry::Setting(name) => name.clone(),
        Entry::Dropin(unit, name) => format!("{unit}.d/{name}"),
        Entry::User(name) => format!("user:{name}"),
        Entry::Group(name) => format!("group:{name}"),
        _ => String::new(),
    }
}

impl Permissions {
    pub const fn root_owned(mode: u32) -> Self {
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
            access: Permissions::root_owned(0o777),
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory(_))
    }

    /// The hash of a regular file's contents, if they are known.
    pub fn sha256(&self) -> Option<&str> {
        match self {
            Self::File { sha256, .. } => sha256.as_deref(),
            _ => None,
        }
    }

    /// The mode and the owner, for a kind of entry that has its own.
    pub fn permissions(&self) -> Option<Permissions> {
        match self {
            Self::File { access, .. }
            | Self::Directory(access)
            | Self::Link { access, .. }
            | Self::Keys { access, .. } => Some(*access),
            Self::Absent | Self::HardLink(_) | Self::Special => None,
        }
    }

    /// Where a symbolic link points.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::Link { target, .. } => Some(target),
            _ => None,
        }
    }

    /// Whether this entry, found on the disk, is what `wanted` asks for. Hard links cannot be
    /// compared this way: only the disk can tell.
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
    /// The revision's name.
    pub fn name(&self) -> Option<&str> {
        let revision = self.revision.as_ref()?;
        Some(&revision.name)
    }

    /// Switches to the `/etc` of the deployment that is booted now, and remembers that of the
    /// previous one. `previous_system` is what configs had changed in the previous deployment.
    pub fn move_to(&mut self, booted: &str, previous_system: SystemChanges, bootable: &[String]) {
        let is_in_etc = |path: &str| path.starts_with("/etc/");
        if let Some(previous) = self.deployment.replace(booted.to_owned()) {
            let mut managed = Managed {
                system: previous_system,
                ..self.managed.clone()
            };
            managed.paths.retain(|path, _| is_in_etc(path));
            self.other_deployments.insert(previous, managed);
        }
        if let Some(mut remembered) = self.other_deployments.remove(booted) {
            let mut shared_paths = std::mem::take(&mut self.managed.paths);
            shared_paths.retain(|path, _| !is_in_etc(path));
            remembered.paths.extend(shared_paths);
            self.managed = remembered;
        }
        self.other_deployments
            .retain(|deployment, _| bootable.contains(deployment));
    }
}

impl Journal {
    /// The name of the revision that the update applies.
    pub fn name(&self) -> &str {
        self.next.name().unwrap_or_default()
    }

    pub fn writes_nothing(&self) -> bool {
        self.steps.is_empty() && self.lines.is_empty() && self.system.is_none()
    }

    /// What messages call the update.
    pub fn subject(&self) -> String {
        match &self.os_update {
            Some(id) => format!("the OS update {id}"),
            None => self.name().to_owned(),
        }
    }

    /// Whether all changes are written, and no rollback has begun.
    pub fn is_switched(&self) -> bool {
        matches!(self.phase, Phase::Switched { .. })
    }

    /// Whether the update has a trial that waits only for its condition.
    pub fn is_waiting(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.is_waiting)
    }

    /// Whether the changes of this update take effect only with its reboot.
    pub fn needs_its_reboot(&self) -> bool {
        let is_in_effect = self.trial.as_ref().is_some_and(|trial| trial.is_in_effect);
        self.reboot.is_some() && !is_in_effect
    }

    /// Whether the update changes the booted system, and no deployment is staged for that. This
    /// has a meaning only on ostree.
    pub fn lacks_deployment(&self) -> bool {
        self.system
            .as_ref()
            .is_some_and(|staging| staging.from.is_some() && staging.to.is_none())
    }

    /// Stops the trial's clock until the next boot.
    pub fn stop_trial_clock(&mut self) {
        if let Some(trial) = &mut self.trial {
            trial.is_waiting = false;
            trial.until = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn assert_round_trips<T: Serialize + DeserializeOwned>(stored: &str) {
        let mut written = json!(serde_json::from_str::<T>(stored).unwrap());
        written["version"] = FORMAT_VERSION.into();
        assert_eq!(written, serde_json::from_str::<Value>(stored).unwrap());
    }

    #[test]
    fn format_1_keeps_a_trial_a_blame_deadline_and_a_slot() {
        assert_round_trips::<Journal>(include_str!("../../tests/fixtures/trial-1/journal.json"));
        assert_round_trips::<State>(include_str!("../../tests/fixtures/trial-1/state.json"));
    }

    #[test]
    fn format_1_keeps_a_default_trial_a_replaced_update_and_an_owed_change() {
        assert_round_trips::<Journal>(include_str!("../../tests/fixtures/later-edit-1.json"));
    }
}
