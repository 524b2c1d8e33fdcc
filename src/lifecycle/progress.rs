//! How far a Host has come. It is stored, in `--state-dir` or the Host's status; `docs/formats.md` describes it.
//!
//! A disk is written only while an install request stands, and only on the machine and the disk that it names.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::Identifier;

/// An install request in format 1 has no end of its own, and lasts this long.
const UNSTATED_INSTALL_TTL: SignedDuration = SignedDuration::from_hours(24);
/// After its request has expired, an installed machine still has this long for its first boot.
const FIRST_BOOT_GRACE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostState {
    pub install: Option<Install>,
    pub boot: Option<BootRequest>,
    pub running: Option<Running>,
    /// A request has been cancelled while this was read, because its file is a restored copy.
    #[serde(skip)]
    pub was_restored: bool,
}

/// A request for one network boot in memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootRequest {
    /// Rises with each request.
    pub id: i64,
    pub stage: BootStage,
    pub expires: Timestamp,
    pub machine: Vec<Identifier>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BootStage {
    Requested,
    /// The machine's Ignition has asked for its config, so the next network boot gets nothing.
    Started,
    Cancelled,
}

/// What a Host's next network boot does in place of booting its disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PendingRequest {
    Install,
    Boot,
}

impl PendingRequest {
    /// Why the machine must not be rebooted.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Install => "its Host has a pending install, which a reboot would start",
            Self::Boot => "its Host has a pending boot in memory, which a reboot would start",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Install {
    /// Rises with each time that the Host is armed.
    pub id: i64,
    pub stage: Stage,
    pub since: Timestamp,
    #[serde(default)]
    expires: Option<Timestamp>,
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
    pub fn expires(&self) -> Timestamp {
        self.expires.unwrap_or(
            self.since
                .saturating_add(UNSTATED_INSTALL_TTL)
                .unwrap_or(self.since),
        )
    }

    /// The end of the token that the machine is installed with.
    pub fn token_expires(&self) -> Timestamp {
        self.expires()
            .saturating_add(FIRST_BOOT_GRACE)
            .unwrap_or(self.expires())
    }

    /// Whether the disk has not been written yet, and nobody has cancelled the request.
    pub fn is_open(&self) -> bool {
        matches!(
            self.stage,
            Stage::Armed | Stage::Refused | Stage::Installing
        )
    }

    pub fn is_pending(&self, now: Timestamp) -> bool {
        self.is_open() && now < self.expires()
    }

    /// Whether the installer is due, for a Host that now has these identifiers and this disk.
    pub fn is_due(&self, machine: &[Identifier], disk: &str, now: Timestamp) -> bool {
        self.is_pending(now) && self.machine == machine && self.disk == disk
    }

    /// Whether the install's token still gets a config: for the installer, or for the installed system's first boot.
    pub fn accepts_its_token(&self, now: Timestamp) -> bool {
        self.is_pending(now) || self.stage == Stage::Installed && now < self.token_expires()
    }
}

impl BootRequest {
    pub fn is_pending(&self, now: Timestamp) -> bool {
        self.stage == BootStage::Requested && now < self.expires
    }

    /// Whether the boot is due, for a Host that now has these identifiers.
    pub fn is_due(&self, machine: &[Identifier], now: Timestamp) -> bool {
        self.is_pending(now) && self.machine == machine
    }
}

/// A request's id is its time in milliseconds, unless the clock is behind the last one's.
fn next_id(last_id: Option<i64>, now: Timestamp) -> i64 {
    now.as_millisecond()
        .max(last_id.map_or(0, |id| id.saturating_add(1)))
}

impl HostState {
    /// A request counts even if the Host has been edited since, because undoing the edit makes it due again.
    pub fn pending_request(&self, now: Timestamp) -> Option<PendingRequest> {
        if self
            .install
            .as_ref()
            .is_some_and(|install| install.is_pending(now))
        {
            return Some(PendingRequest::Install);
        }
        if self.boot.as_ref().is_some_and(|boot| boot.is_pending(now)) {
            return Some(PendingRequest::Boot);
        }
        None
    }

    /// An install that is due already stays the same one, since its machine may be at it and must be able to end it.
    pub fn arm(
        &mut self,
        machine: &[Identifier],
        disk: &str,
        wipe: bool,
        now: Timestamp,
        expires: Timestamp,
    ) {
        self.cancel_boot();
        if let Some(same) = self
            .install
            .as_mut()
            .filter(|last| last.is_due(machine, disk, now))
        {
            same.wipe = wipe;
            same.expires = Some(expires);
            if same.stage == Stage::Refused {
                same.stage = Stage::Armed;
                same.since = now;
            }
            return;
        }
        self.install = Some(Install {
            id: next_id(self.install.as_ref().map(|last| last.id), now),
            stage: Stage::Armed,
            since: now,
            expires: Some(expires),
            machine: machine.to_vec(),
            disk: disk.to_owned(),
            wipe,
            begun_on: String::new(),
        });
    }

    pub fn request_boot(&mut self, machine: &[Identifier], now: Timestamp, expires: Timestamp) {
        let id = next_id(self.boot.as_ref().map(|last| last.id), now);
        self.boot = Some(BootRequest {
            id,
            stage: BootStage::Requested,
            expires,
            machine: machine.to_vec(),
        });
    }

    /// Uses up the boot request with this id.
    pub fn start_boot(&mut self, id: i64) {
        if let Some(boot) = self
            .boot
            .as_mut()
            .filter(|boot| boot.id == id && boot.stage == BootStage::Requested)
        {
            boot.stage = BootStage::Started;
        }
    }

    /// Cancels the install. This also ends the token of a machine that is installed and has not booted yet.
    pub fn cancel(&mut self, now: Timestamp) {
        if let Some(install) = self
            .install
            .as_mut()
            .filter(|it| it.is_open() || it.stage == Stage::Installed)
        {
            install.stage = Stage::Cancelled;
            install.since = now;
        }
    }

    /// Cancels the boot request. This also ends the token of a boot that has started.
    pub fn cancel_boot(&mut self) {
        if let Some(boot) = &mut self.boot {
            boot.stage = BootStage::Cancelled;
        }
    }

    /// Cancels the requests that have not been carried out, for a Host that has been deleted.
    pub fn disarm(&mut self, now: Timestamp) {
        self.cancel_boot();
        if self.install.as_ref().is_some_and(Install::is_open) {
            self.cancel(now);
        }
    }

    /// Cancels what a restored copy of the state asks for, since that may have been carried out after the copy was made.
    pub fn distrust_restored(&mut self, now: Timestamp) {
        let has_live_install = self
            .install
            .as_ref()
            .is_some_and(|install| install.accepts_its_token(now));
        self.was_restored = has_live_install || self.pending_request(now).is_some();
        self.cancel(now);
        self.cancel_boot();
    }

    /// False if the machine must stop: it is not to be installed, or not any more. A report may come twice.
    pub fn advance(
        &mut self,
        report: &InstallReport,
        is_due: impl Fn(&Install) -> bool,
        now: Timestamp,
    ) -> bool {
        // The disk is written by now. With the state lost, the machine boots it anyway.
        let is_past = matches!(report.stage, Stage::Installed | Stage::Booted);
        let Some(install) = self
            .install
            .as_mut()
            .filter(|install| install.id == report.id)
        else {
            return is_past;
        };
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
            // A request in format 1 expires by `since`, and no report may move its end.
            install.expires = Some(install.expires());
            install.stage = stage;
            install.since = now;
            if stage == Stage::Installed {
                self.running = None;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    #[test]
    fn an_install_request_and_its_token_end_in_time() {
        let start = Timestamp::UNIX_EPOCH;
        let mut progress = HostState::default();
        progress.arm(&[], "/dev/sda", true, start, start + HOUR);
        let armed = progress.install.clone().unwrap();
        assert_eq!(
            [start, start + HOUR].map(|now| armed.is_due(&[], "/dev/sda", now)),
            [true, false]
        );
        assert_eq!(
            [start, start + HOUR].map(|now| armed.accepts_its_token(now)),
            [true, false]
        );

        let report = InstallReport {
            id: armed.id,
            stage: Stage::Installed,
            disk: String::new(),
        };
        assert!(progress.advance(&report, |_| false, start + HOUR * 2));
        let installed = progress.install.unwrap();
        assert_eq!(
            [7 * 24, 7 * 24 + 1].map(|hours| installed.accepts_its_token(start + HOUR * hours)),
            [true, false]
        );
    }

    #[test]
    fn reports_do_not_extend_a_request_in_format_1() {
        let mut progress: HostState =
            serde_json::from_str(include_str!("../../tests/fixtures/host-state-1.json")).unwrap();
        let Install { id, since, .. } = progress.install.clone().unwrap();
        let report = InstallReport {
            id,
            stage: Stage::Installing,
            disk: String::new(),
        };
        assert!(progress.advance(&report, |_| true, since + HOUR * 23));
        assert_eq!(
            progress.pending_request(since + HOUR * 23),
            Some(PendingRequest::Install)
        );
        assert_eq!(progress.pending_request(since + HOUR * 24), None);
    }

    #[test]
    fn only_an_open_install_of_the_same_id_may_begin_and_no_report_opens_one_again() {
        const STAGES: [Stage; 6] = [
            Stage::Armed,
            Stage::Refused,
            Stage::Installing,
            Stage::Installed,
            Stage::Booted,
            Stage::Cancelled,
        ];
        let now = Timestamp::UNIX_EPOCH;
        for (stored, reported) in STAGES
            .into_iter()
            .flat_map(|stored| STAGES.map(|reported| (stored, reported)))
        {
            for id in [0, 1] {
                let mut progress = HostState::default();
                progress.arm(&[], "/dev/sda", false, now, now + HOUR);
                progress.install.as_mut().unwrap().stage = stored;
                let was_open = progress.install.as_ref().unwrap().is_open();
                let report = InstallReport {
                    id,
                    stage: reported,
                    disk: String::new(),
                };
                let goes_on = progress.advance(&report, Install::is_open, now);
                let after = progress.install.unwrap();
                assert!(was_open || !after.is_open(), "{stored:?} {reported:?}");
                assert!(id == 0 || after.stage == stored, "{stored:?} {reported:?}");
                assert!(
                    reported != Stage::Installing || goes_on == (was_open && id == 0),
                    "{stored:?} {id}"
                );
            }
        }
    }
}
