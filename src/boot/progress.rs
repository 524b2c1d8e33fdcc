//! How far a Host has come. It is stored, in `--state-dir` or the Host's status; `docs/formats.md` describes it.
//!
//! A disk is written only while an install is open, and only on the machine and the disk that it was asked for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Identifier;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub install: Option<Install>,
    pub running: Option<Running>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Install {
    /// Rises with each time that the Host is armed.
    pub id: i64,
    pub stage: Stage,
    pub since: Timestamp,
    pub machine: Vec<Identifier>,
    pub disk: String,
    pub wipe: bool,
    /// What told the disk from others when the installer began on it. A second try may overwrite what the first left.
    #[serde(default)]
    pub begun_on: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Stage {
    Armed,
    /// The disk holds something, and nobody has said `--wipe`.
    Refused,
    Installing,
    Installed,
    Booted,
    Cancelled,
}

/// What `converge` says of its machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Running {
    pub revision: String,
    pub awaits_reboot: bool,
    /// Why is in the machine's own journal, since anyone may read this.
    pub has_failed: bool,
}

/// The body of `POST /report`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<InstallReport>,
    pub running: Option<Running>,
    pub hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InstallReport {
    pub id: i64,
    pub stage: Stage,
    #[serde(default)]
    pub disk: String,
}

impl Install {
    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Armed | Stage::Refused | Stage::Installing)
    }

    /// Whether the installer is due, for a Host that now has these identifiers and this disk.
    pub fn is_due(&self, machine: &[Identifier], disk: &str) -> bool {
        self.is_open() && self.machine == machine && self.disk == disk
    }

    /// Whether the token of the install with this id is of no more use.
    pub fn ends(&self, id: i64) -> bool {
        self.id > id || self.id == id && matches!(self.stage, Stage::Booted | Stage::Cancelled)
    }
}

impl Progress {
    /// An install that is due already stays the same one, since its machine may be at it and must be able to end it.
    pub fn arm(&mut self, machine: &[Identifier], disk: &str, wipe: bool, now: Timestamp) {
        if let Some(same) = self.install.as_mut().filter(|last| last.is_due(machine, disk)) {
            same.wipe = wipe;
            if same.stage == Stage::Refused {
                (same.stage, same.since) = (Stage::Armed, now);
            }
            return;
        }
        let id = now.as_millisecond().max(self.install.as_ref().map_or(0, |last| last.id.saturating_add(1)));
        let (machine, disk) = (machine.to_vec(), disk.to_owned());
        self.install =
            Some(Install { id, stage: Stage::Armed, since: now, machine, disk, wipe, begun_on: String::new() });
    }

    /// This also ends the token of a machine that is installed and has not booted yet.
    pub fn cancel(&mut self, now: Timestamp) {
        if let Some(install) = self.install.as_mut().filter(|install| !install.ends(install.id)) {
            (install.stage, install.since) = (Stage::Cancelled, now);
        }
    }

    pub fn disarm(&mut self, now: Timestamp) {
        if self.install.as_ref().is_some_and(Install::is_open) {
            self.cancel(now);
        }
    }

    /// False if the machine must stop: it is not to be installed, or not any more. A report may come twice.
    pub fn advance(&mut self, report: &InstallReport, is_due: impl Fn(&Install) -> bool, now: Timestamp) -> bool {
        // The disk is written by now. With the state lost, the machine boots it anyway.
        let is_past = matches!(report.stage, Stage::Installed | Stage::Booted);
        let Some(install) = self.install.as_mut().filter(|install| install.id == report.id) else { return is_past };
        let stage = match (install.stage, report.stage) {
            (_, Stage::Refused | Stage::Installing) if is_due(install) => report.stage,
            (Stage::Booted | Stage::Cancelled, _) if is_past => install.stage,
            _ if is_past => report.stage,
            _ => return false,
        };
        if report.stage == Stage::Installing {
            install.begun_on.clone_from(&report.disk);
        }
        if install.stage != stage {
            (install.stage, install.since) = (stage, now);
            self.running.take_if(|_| stage == Stage::Installed);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_install_of_the_same_id_may_begin_and_no_report_opens_one_again() {
        const STAGES: [Stage; 6] =
            [Stage::Armed, Stage::Refused, Stage::Installing, Stage::Installed, Stage::Booted, Stage::Cancelled];
        let now = Timestamp::UNIX_EPOCH;
        for (stored, reported) in STAGES.into_iter().flat_map(|stored| STAGES.map(|reported| (stored, reported))) {
            for id in [0, 1] {
                let mut progress = Progress::default();
                progress.arm(&[], "/dev/sda", false, now);
                progress.install.as_mut().unwrap().stage = stored;
                let was_open = progress.install.as_ref().unwrap().is_open();
                let report = InstallReport { id, stage: reported, disk: String::new() };
                let goes_on = progress.advance(&report, Install::is_open, now);
                let after = progress.install.unwrap();
                assert!(was_open || !after.is_open(), "{stored:?} {reported:?}");
                assert!(id == 0 || after.stage == stored, "{stored:?} {reported:?}");
                assert!(reported != Stage::Installing || goes_on == (was_open && id == 0), "{stored:?} {id}");
            }
        }
    }
}
