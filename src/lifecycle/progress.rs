//! A Host's state, and its requests for an install or a network boot.
//!
//! The state is stored in `--state-dir` or in the Host's status, as `docs/formats.md` describes.
//! A disk is written only while an install request is pending, and only on the machine and the disk
//! that the request names.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::power::PowerRecord;
use super::report::{Hardware, InstallFailure, InstallReport, Running};
use super::service::{OutageRequest, Parked};
use super::timeline::Timeline;
use crate::model::Identifier;
use crate::rollout::HostOutage;

/// An install request in format 1 has no expiry of its own, and lasts this long.
const FORMAT_1_INSTALL_TTL: SignedDuration = SignedDuration::from_hours(24);
/// After its request has expired, an installed machine still has this long for its first boot.
const FIRST_BOOT_GRACE: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HostState {
    pub install: Option<Install>,
    pub boot: Option<BootRequest>,
    pub running: Option<Running>,
    pub outage: Option<OutageRequest>,
    /// The `since` of the outage that the node is drained for. Only the controller writes this.
    #[serde(skip_serializing)]
    pub drained_for: Option<Timestamp>,
    /// The id of a reboot that has been requested. In a cluster, the Node has that instead.
    pub reboot: Option<String>,
    pub parked: Option<Parked>,
    pub claim: Option<Box<Claim>>,
    /// When the Host was retired.
    pub retired: Option<Timestamp>,
    pub power: Option<PowerRecord>,
    /// Identifies the credentials and the address of a login that the BMC has refused.
    pub refused_login: Option<String>,
    /// How often the machine has been switched on for an install, since the last that succeeded.
    pub starts: u32,
    pub hardware: Option<Box<Hardware>>,
    /// The id of the disk that the last install has written.
    pub installed_on: Option<String>,
    /// The install on that disk has been given up, so a new one may overwrite it.
    pub is_disk_released: bool,
    pub timeline: Timeline,
    /// Whether a request was cancelled on reading this state, because its file is a restored copy.
    #[serde(skip)]
    pub was_restored: bool,
}

/// A request for one network boot in memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BootRequest {
    /// Each request has a higher id than the one before.
    pub id: i64,
    pub stage: BootStage,
    pub expires: Timestamp,
    /// The Host's identifiers when the request was made.
    #[serde(rename = "machine")]
    pub identifiers: Vec<Identifier>,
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

/// A request to install a Host on its disk, and how far that has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Install {
    /// Each request has a higher id than the one before.
    pub id: i64,
    pub stage: InstallStage,
    /// When the stage began.
    pub since: Timestamp,
    /// None in format 1.
    #[serde(default)]
    expires: Option<Timestamp>,
    /// The Host's identifiers when the request was made.
    #[serde(rename = "machine")]
    pub identifiers: Vec<Identifier>,
    /// The text form of the Host's `installDisk` when the request was made.
    pub disk: String,
    /// Whether a disk that is not empty may be overwritten.
    pub wipe: bool,
    /// The id of the disk on which the installer began. A second try may overwrite what the first
    /// left on that disk.
    #[serde(default)]
    pub begun_on: String,
    /// A line about each of the machine's disks, if the installer has refused because `disk` is not
    /// exactly one of them.
    #[serde(default)]
    pub found_disks: Option<Vec<String>>,
    /// The disk is to be erased, and nothing is installed on it.
    #[serde(default)]
    pub erases: bool,
    /// When the machine was last switched on for the request, through its BMC.
    #[serde(default)]
    pub started: Option<Timestamp>,
    /// When the machine first got its boot script, since that start.
    #[serde(default)]
    pub fetched_script: Option<Timestamp>,
    #[serde(default)]
    pub failure: Option<InstallFailure>,
}

/// The stage of an install.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum InstallStage {
    /// The install has been requested, and the next network boot starts it.
    #[serde(rename = "armed")]
    Requested,
    /// The installer cannot tell which disk is meant, or it found data on the disk and the request
    /// has no `--wipe`.
    Refused,
    Installing,
    /// The installer has ended with an error. The next network boot tries again.
    Failed,
    /// The disk is written, and the installed system has not reported its first boot yet.
    Installed,
    Booted,
    Erased,
    Cancelled,
}

impl Install {
    /// When the request expires.
    pub fn expires(&self) -> Timestamp {
        let in_format_1 = self.since.saturating_add(FORMAT_1_INSTALL_TTL);
        self.expires.unwrap_or(in_format_1.unwrap_or(self.since))
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        self.expires = Some(now);
    }

    /// Says why the installer has refused or failed, if it has.
    pub fn describe_failure(&self) -> Option<String> {
        let disk = &self.disk;
        let reason = match (self.stage, &self.found_disks, &self.failure) {
            (InstallStage::Refused, Some(found), _) => {
                let found = if found.is_empty() {
                    "no disk".to_owned()
                } else {
                    found.join("; ")
                };
                format!(
                    "nothing was written, since its installDisk {disk} does not fit exactly one \
                     usable disk. The machine has {found}"
                )
            }
            (InstallStage::Refused, None, _) => {
                format!("{disk} holds a system or other data; `hosts install --wipe` overwrites it")
            }
            (InstallStage::Failed, _, Some(failure)) => {
                format!("the installer has failed: {}", failure.reason)
            }
            (InstallStage::Failed, _, None) => {
                format!("the install to {disk} failed, and the machine's console says why")
            }
            _ => return None,
        };
        Some(reason)
    }

    /// When the token that the machine is installed with expires.
    pub fn token_expires(&self) -> Timestamp {
        let with_grace = self.expires().saturating_add(FIRST_BOOT_GRACE);
        with_grace.unwrap_or(self.expires())
    }

    /// Whether the disk has not been written yet, and nobody has cancelled the request.
    pub fn is_open(&self) -> bool {
        matches!(
            self.stage,
            InstallStage::Requested
                | InstallStage::Refused
                | InstallStage::Installing
                | InstallStage::Failed
        )
    }

    /// Whether the request is open and has not expired.
    pub fn is_pending(&self, now: Timestamp) -> bool {
        self.is_open() && now < self.expires()
    }

    /// Whether the installer should run: the request is pending, and the Host still has the
    /// identifiers and the disk that it had when the request was made.
    pub fn is_due(&self, identifiers: &[Identifier], disk: &str, now: Timestamp) -> bool {
        self.is_pending(now) && self.identifiers == identifiers && self.disk == disk
    }

    /// Whether the install's token still gets a config: for the installer, or for the installed
    /// system's first boot.
    pub fn accepts_token(&self, now: Timestamp) -> bool {
        self.is_pending(now)
            || (self.stage == InstallStage::Installed && now < self.token_expires())
    }
}

impl BootRequest {
    pub fn is_pending(&self, now: Timestamp) -> bool {
        self.stage == BootStage::Requested && now < self.expires
    }

    /// Whether the request is pending, and the Host still has the identifiers that it names.
    pub fn is_due(&self, identifiers: &[Identifier], now: Timestamp) -> bool {
        self.is_pending(now) && self.identifiers == identifiers
    }
}

/// The id of a new request: the time in milliseconds, unless the clock is behind the last id.
fn next_id(last_id: Option<i64>, now: Timestamp) -> i64 {
    let lowest = last_id.map_or(0, |id| id.saturating_add(1));
    now.as_millisecond().max(lowest)
}

impl HostState {
    /// The request that the Host's next network boot would carry out.
    ///
    /// A request counts even if the Host has been edited since, because undoing the edit makes the
    /// request due again.
    pub fn pending_request(&self, now: Timestamp) -> Option<PendingRequest> {
        if let Some(install) = &self.install
            && install.is_pending(now)
        {
            return Some(PendingRequest::Install);
        }
        if self.boot.as_ref().is_some_and(|boot| boot.is_pending(now)) {
            return Some(PendingRequest::Boot);
        }
        None
    }

    /// Requests an install, and cancels any boot request.
    ///
    /// If the same install is due already it keeps its id, since its machine may be installing and
    /// must be able to report the end.
    pub fn request_install(
        &mut self,
        identifiers: &[Identifier],
        disk: &str,
        wipe: bool,
        now: Timestamp,
        expires: Timestamp,
    ) {
        self.cancel_boot();
        if let Some(existing) = &mut self.install
            && existing.is_due(identifiers, disk, now)
            && !existing.erases
        {
            existing.wipe = wipe;
            existing.expires = Some(expires);
            if matches!(existing.stage, InstallStage::Refused | InstallStage::Failed) {
                existing.stage = InstallStage::Requested;
                existing.since = now;
                existing.found_disks = None;
                existing.failure = None;
                existing.started = None;
                existing.fetched_script = None;
            }
            return;
        }
        self.install = Some(Install {
            wipe,
            ..self.new_install(identifiers, disk, now, expires)
        });
        let text = format!("an install to {disk} was requested");
        self.timeline.record(now, text);
    }

    /// Requests a network boot that erases the install disk.
    pub fn request_erasure(
        &mut self,
        identifiers: &[Identifier],
        disk: &str,
        now: Timestamp,
        expires: Timestamp,
    ) {
        self.install = Some(Install {
            erases: true,
            ..self.new_install(identifiers, disk, now, expires)
        });
        let text = format!("the erasure of {disk} was requested");
        self.timeline.record(now, text);
    }

    fn new_install(
        &self,
        identifiers: &[Identifier],
        disk: &str,
        now: Timestamp,
        expires: Timestamp,
    ) -> Install {
        Install {
            id: next_id(self.install.as_ref().map(|last| last.id), now),
            stage: InstallStage::Requested,
            since: now,
            expires: Some(expires),
            identifiers: identifiers.to_vec(),
            disk: disk.to_owned(),
            wipe: false,
            begun_on: String::new(),
            found_disks: None,
            erases: false,
            started: None,
            fetched_script: None,
            failure: None,
        }
    }

    /// Records that the machine has got the boot script of the install with this id.
    pub fn record_script(&mut self, id: i64, now: Timestamp) {
        if let Some(install) = &mut self.install
            && install.id == id
            && install.fetched_script.is_none()
        {
            install.fetched_script = Some(now);
            self.timeline.record(now, "it has fetched its boot script");
        }
    }

    /// Requests one network boot in memory.
    pub fn request_boot(&mut self, identifiers: &[Identifier], now: Timestamp, expires: Timestamp) {
        self.end_release();
        let id = next_id(self.boot.as_ref().map(|last| last.id), now);
        self.boot = Some(BootRequest {
            id,
            stage: BootStage::Requested,
            expires,
            identifiers: identifiers.to_vec(),
        });
    }

    /// Consumes the boot request with this id.
    pub fn start_boot(&mut self, id: i64) {
        if let Some(boot) = &mut self.boot
            && boot.id == id
            && boot.stage == BootStage::Requested
        {
            boot.stage = BootStage::Started;
        }
    }

    /// Cancels the install. This also ends the token of an installed machine that has not booted.
    pub fn cancel_install(&mut self, now: Timestamp) {
        if let Some(install) = &mut self.install
            && (install.is_open() || install.stage == InstallStage::Installed)
        {
            install.stage = InstallStage::Cancelled;
            install.since = now;
            self.timeline.record(now, "the install was cancelled");
        }
    }

    /// Cancels the boot request. This also ends the token of a boot that has started.
    pub fn cancel_boot(&mut self) {
        if let Some(boot) = &mut self.boot {
            boot.stage = BootStage::Cancelled;
        }
    }

    /// Cancels the requests that have not been carried out, for a Host that has been deleted.
    pub fn cancel_open_requests(&mut self, now: Timestamp) {
        self.cancel_boot();
        self.reboot = None;
        if self.install.as_ref().is_some_and(Install::is_open) {
            self.cancel_install(now);
        }
    }

    /// Cancels the requests in a restored copy of the state, since they may have been carried out
    /// after the copy was made.
    pub fn cancel_restored_requests(&mut self, now: Timestamp) {
        let has_live_install = self
            .install
            .as_ref()
            .is_some_and(|install| install.accepts_token(now));
        self.was_restored = has_live_install || self.pending_request(now).is_some();
        self.cancel_install(now);
        self.cancel_boot();
        self.reboot = None;
    }

    /// Stores what `converge` has reported.
    pub fn apply_running(&mut self, running: &Running, now: Timestamp) {
        let before = self.running.replace(running.clone()).unwrap_or_default();
        if self.reboot.is_some() && self.reboot == running.rebooted_for {
            self.reboot = None;
            self.timeline.record(now, "it has rebooted as requested");
        }
        if running.revision != before.revision {
            let text = format!("it runs {}", running.revision);
            self.timeline.record(now, text);
        }
        if let Some(reason) = running.failure()
            && before.failure().is_none()
        {
            self.timeline
                .record(now, format!("it has failed: {reason}"));
        }
    }

    /// Moves the install to the reported stage. The same report may arrive twice.
    ///
    /// Returns false if the machine must stop, because it is not to be installed, or not any more.
    pub fn apply_report(
        &mut self,
        report: &InstallReport,
        is_due: impl Fn(&Install) -> bool,
        now: Timestamp,
    ) -> bool {
        let disk_is_written =
            matches!(report.stage, InstallStage::Installed | InstallStage::Booted);
        let install = match &mut self.install {
            Some(install) if install.id == report.id => install,
            // The request is lost or replaced. A machine whose disk is written boots it anyway.
            _ => return disk_is_written,
        };
        let stage = match (install.stage, report.stage) {
            // A refusal also fails the installer's unit, and says more than that failure does.
            (InstallStage::Refused, InstallStage::Failed) => InstallStage::Refused,
            (_, InstallStage::Refused | InstallStage::Installing | InstallStage::Failed)
                if is_due(install) =>
            {
                report.stage
            }
            (_, InstallStage::Erased) if install.erases => InstallStage::Erased,
            _ if install.erases => return false,
            (InstallStage::Booted | InstallStage::Cancelled, _) if disk_is_written => install.stage,
            _ if disk_is_written => report.stage,
            _ => return false,
        };
        if report.stage == InstallStage::Installing {
            install.begun_on.clone_from(&report.disk);
        }
        if report.stage == InstallStage::Refused {
            install.found_disks.clone_from(&report.found_disks);
        } else if stage != InstallStage::Refused {
            install.found_disks = None;
        }
        install.failure = match stage {
            InstallStage::Failed => report.failure.clone().or(install.failure.take()),
            _ => None,
        };
        if let Some(hardware) = &report.hardware {
            self.hardware = Some(Box::new(hardware.clone()));
        }
        if install.stage != stage {
            // A request in format 1 expires by `since`, and no report may move its expiry.
            install.expires = Some(install.expires());
            install.stage = stage;
            install.since = now;
            let install = install.clone();
            self.follow_new_stage(&install, now);
        }
        true
    }

    /// Records all that follows from the stage that an install has just reached.
    fn follow_new_stage(&mut self, install: &Install, now: Timestamp) {
        if let Some(reason) = install.describe_failure() {
            self.timeline.record(now, reason.as_str());
            self.park_after_last_start(&reason, now);
            return;
        }
        let text = match install.stage {
            InstallStage::Installing if install.erases => "its disk is being erased",
            InstallStage::Installing => "the installer has begun",
            InstallStage::Installed => {
                self.running = None;
                self.installed_on = Some(install.begun_on.clone()).filter(|id| !id.is_empty());
                self.is_disk_released = false;
                self.end_release();
                "its disk is written"
            }
            InstallStage::Booted => {
                self.starts = 0;
                self.parked = None;
                self.outage
                    .take_if(|request| request.cause == HostOutage::Reinstall);
                "the installed system has booted"
            }
            InstallStage::Erased => {
                self.starts = 0;
                self.running = None;
                "its disk is erased"
            }
            _ => return,
        };
        self.timeline.record(now, text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    #[test]
    fn an_install_request_and_its_token_expire() {
        let start = Timestamp::UNIX_EPOCH;
        let mut state = HostState::default();
        state.request_install(&[], "/dev/sda", true, start, start + HOUR);
        let requested = state.install.clone().unwrap();
        assert!(requested.is_due(&[], "/dev/sda", start));
        assert!(!requested.is_due(&[], "/dev/sda", start + HOUR));
        assert!(requested.accepts_token(start));
        assert!(!requested.accepts_token(start + HOUR));

        let report = InstallReport {
            id: requested.id,
            stage: InstallStage::Installed,
            disk: String::new(),
            found_disks: None,
            hardware: None,
            failure: None,
        };
        assert!(state.apply_report(&report, |_| false, start + HOUR * 2));
        let installed = state.install.unwrap();
        assert!(installed.accepts_token(start + HOUR * (7 * 24)));
        assert!(!installed.accepts_token(start + HOUR * (7 * 24 + 1)));
    }

    #[test]
    fn reports_do_not_extend_a_request_in_format_1() {
        let mut state: HostState =
            serde_json::from_str(include_str!("../../tests/fixtures/host-state-1.json")).unwrap();
        let Install { id, since, .. } = state.install.clone().unwrap();
        let report = InstallReport {
            id,
            stage: InstallStage::Installing,
            disk: String::new(),
            found_disks: None,
            hardware: None,
            failure: None,
        };
        assert!(state.apply_report(&report, |_| true, since + HOUR * 23));
        assert_eq!(
            state.pending_request(since + HOUR * 23),
            Some(PendingRequest::Install)
        );
        assert_eq!(state.pending_request(since + HOUR * 24), None);
    }

    #[test]
    fn only_an_open_install_with_the_reported_id_begins_and_no_report_reopens_one() {
        const STAGES: [InstallStage; 8] = [
            InstallStage::Requested,
            InstallStage::Refused,
            InstallStage::Installing,
            InstallStage::Failed,
            InstallStage::Installed,
            InstallStage::Booted,
            InstallStage::Erased,
            InstallStage::Cancelled,
        ];
        let now = Timestamp::UNIX_EPOCH;
        for (stored, reported) in STAGES
            .into_iter()
            .flat_map(|stored| STAGES.map(|reported| (stored, reported)))
        {
            for id in [0, 1] {
                let mut state = HostState::default();
                state.request_install(&[], "/dev/sda", false, now, now + HOUR);
                state.install.as_mut().unwrap().stage = stored;
                let was_open = state.install.as_ref().unwrap().is_open();
                let report = InstallReport {
                    id,
                    stage: reported,
                    disk: String::new(),
                    found_disks: None,
                    hardware: None,
                    failure: None,
                };
                let may_continue = state.apply_report(&report, Install::is_open, now);
                let after = state.install.unwrap();
                assert!(was_open || !after.is_open(), "{stored:?} {reported:?}");
                assert!(id == 0 || after.stage == stored, "{stored:?} {reported:?}");
                assert!(
                    reported != InstallStage::Installing || may_continue == (was_open && id == 0),
                    "{stored:?} {id}"
                );
            }
        }
    }

    #[test]
    fn every_stored_field_of_a_machines_life_is_read_and_written_back() {
        let text = include_str!("../../tests/fixtures/host-life-1.json");
        let mut stored: serde_json::Value = serde_json::from_str(text).unwrap();
        stored.as_object_mut().unwrap().remove("version");
        let state = HostState::deserialize(&stored).unwrap();
        assert_eq!(serde_json::to_value(state).unwrap(), stored);
    }
}
