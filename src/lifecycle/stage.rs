//! The stage that a machine is shown at, and the rules that choose it.
//!
//! Several stages can apply at once. The first of these wins: an error, being retired or parked, a
//! boot request, an install request, an outage, the machine's Node, its agent's report, and its last request to the server.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::last_seen::{LastSeen, Step};
use super::power::MAX_STARTS;
use super::progress::{HostState, Install, InstallStage};
use super::report::Running;
use super::stuck::{self, SignOfLife, TimeLimits};
use crate::model::{AgentMode, Host, Manifests, Provisioning};
use crate::rollout::view::Versions;
use crate::rollout::{HostOutage, Node, Phase};

/// How far a machine has come. Its text and JSON forms are those of [`Self::as_str`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostStage {
    /// The Host is invalid, does not merge with its pool's config, or has unreadable state.
    Broken,
    Retired,
    /// Its starts have failed, or a health check has replaced it. It is not started again.
    Parked,
    /// A stage has run past its time limit.
    Stuck,
    /// The machine waits to be taken out of service, or its pods are leaving.
    Draining,
    Maintenance,
    /// The machine is out of service for a reinstall, a retirement or an OS update.
    Drained,
    /// A health check is having the machine switched off and on again.
    Repairing,
    /// The machine is on its way to the installer.
    Starting,
    Erasing,
    /// A request no longer applies: the Host was edited, or its state was restored from a copy.
    Disarmed,
    /// The next network boot runs in memory.
    MayBoot,
    /// The install request ran out before it was carried out.
    Expired,
    /// The next network boot installs the machine.
    Armed,
    /// The installer found data on the disk, and was not told to wipe it.
    Refused,
    Installing,
    /// The installer has ended with an error.
    Failed,
    Installed,
    /// The machine's Node is Ready.
    Ready,
    /// The machine has a Node that is not Ready.
    Joined,
    /// The installed system has booted, and no agent has reported.
    Booted,
    /// The agent could not apply a config.
    Failing,
    /// The agent has applied a config that needs a reboot.
    AwaitsReboot,
    /// The agent has reported the revision that the machine runs.
    Running,
    /// The machine has fetched its config.
    Configured,
    /// A Machine may claim the Host.
    Spare,
    /// The machine has asked the server for something other than its config.
    Seen,
    Unseen,
}

impl HostStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Broken => "broken",
            Self::Retired => "retired",
            Self::Parked => "parked",
            Self::Stuck => "stuck",
            Self::Draining => "draining",
            Self::Maintenance => "maintenance",
            Self::Drained => "drained",
            Self::Repairing => "repairing",
            Self::Starting => "starting",
            Self::Erasing => "erasing",
            Self::Disarmed => "disarmed",
            Self::MayBoot => "may-boot",
            Self::Expired => "expired",
            Self::Armed => "armed",
            Self::Refused => "refused",
            Self::Installing => "installing",
            Self::Failed => "failed",
            Self::Installed => "installed",
            Self::Ready => "ready",
            Self::Joined => "joined",
            Self::Booted => "booted",
            Self::Failing => "failing",
            Self::AwaitsReboot => "awaits-reboot",
            Self::Running => "running",
            Self::Configured => "configured",
            Self::Spare => "spare",
            Self::Seen => "seen",
            Self::Unseen => "unseen",
        }
    }

    /// Whether the machine goes no further until someone has looked at it.
    pub fn needs_attention(self) -> bool {
        matches!(
            self,
            Self::Parked | Self::Stuck | Self::Refused | Self::Failed | Self::Failing
        )
    }

    /// Whether the machine is between its start and its first sign of life.
    pub fn is_on_its_way(self) -> bool {
        matches!(
            self,
            Self::Starting | Self::Installing | Self::Installed | Self::Booted
        )
    }

    /// Returns the stage that follows from the machine's contact with the server alone.
    pub fn from_contact(last_seen: Option<&LastSeen>, running: Option<&Running>) -> Self {
        match (running, last_seen) {
            (Some(running), _) if running.failure().is_some() => Self::Failing,
            (Some(running), _) if running.awaits_reboot => Self::AwaitsReboot,
            (Some(_), _) => Self::Running,
            (None, Some(last_seen)) if last_seen.step == Step::Config => Self::Configured,
            (None, Some(_)) => Self::Seen,
            (None, None) => Self::Unseen,
        }
    }

    fn with_detail(self, detail: impl Into<String>) -> StageReport {
        StageReport {
            stage: self,
            detail: Some(detail.into()),
        }
    }

    fn without_detail(self) -> StageReport {
        StageReport {
            stage: self,
            detail: None,
        }
    }
}

impl fmt::Display for HostStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for HostStage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

pub(crate) struct StageReport {
    pub stage: HostStage,
    /// A sentence that explains the stage, or says what to do.
    pub detail: Option<String>,
}

/// Everything that decides the stage of a machine that has a Host.
#[derive(Clone, Copy)]
pub(crate) struct HostFacts<'a> {
    pub host: &'a Host,
    /// The settings of the Host's pool.
    pub provisioning: Option<&'a Provisioning>,
    /// Nodes can be seen, and a machine is drained before it leaves service.
    pub is_in_cluster: bool,
    pub error: Option<&'a str>,
    pub state: &'a HostState,
    pub node: Option<&'a Node>,
    pub last_seen: Option<&'a LastSeen>,
}

impl<'a> HostFacts<'a> {
    /// Returns the facts about a Host in a cluster, which has no error and has not been seen.
    pub fn in_cluster(
        host: &'a Host,
        manifests: &'a Manifests,
        state: &'a HostState,
        node: Option<&'a Node>,
    ) -> Self {
        Self {
            host,
            provisioning: manifests.provisioning(&host.pool),
            is_in_cluster: true,
            error: None,
            state,
            node,
            last_seen: None,
        }
    }

    pub fn stage(&self, now: Timestamp) -> StageReport {
        if let Some(error) = self.error {
            return HostStage::Broken.with_detail(error);
        }
        if let Some(since) = self.state.retired {
            return HostStage::Retired.with_detail(format!("it was retired at {since:.0}"));
        }
        if let Some(parked) = &self.state.parked {
            let reason = &parked.reason;
            return HostStage::Parked.with_detail(if self.state.starts >= MAX_STARTS {
                format!("it waits for `hosts unpark`, since two starts have failed; last, {reason}")
            } else {
                format!("it waits for `hosts unpark`: {reason}")
            });
        }
        if let Some(claim) = &self.state.claim
            && claim.is_being_repaired()
        {
            return HostStage::Repairing.without_detail();
        }
        if self.state.was_restored {
            return HostStage::Disarmed.with_detail(
                "its state was restored from a copy, so its request may already have been carried out; make the request again",
            );
        }
        if let Some(boot) = &self.state.boot
            && boot.is_due(&self.host.identifiers, now)
        {
            return HostStage::MayBoot.with_detail(format!(
                "its next network boot runs in memory, until {:.0}",
                boot.expires
            ));
        }
        if let Some(install) = &self.state.install
            && let Some(report) = self.install_stage(install, now)
        {
            return report;
        }
        if self.is_spare(now) {
            return HostStage::Spare.without_detail();
        }
        match self.state.outage_cause() {
            Some(cause) => self.outage_stage(cause),
            None => self.stage_without_request(now),
        }
    }

    /// Whether a Machine may claim the Host, once its BMC says that it is off.
    pub fn is_spare(&self, now: Timestamp) -> bool {
        self.is_in_cluster
            && self.host.is_claimable
            && self.error.is_none()
            && self.node.is_none()
            && self.state.claim.is_none()
            && self.state.reason_not_to_start(now).is_none()
    }

    /// Returns the machine's OS and kubelet, from its Node or else from its agent's report.
    pub fn versions(&self) -> Versions {
        let mut versions = self.node.map(Node::versions).unwrap_or_default();
        if let Some(running) = &self.state.running {
            versions.os = versions.os.or(running.os.clone());
        }
        versions
    }

    /// Returns the stage of an install, or None if it is over.
    fn install_stage(&self, install: &Install, now: Timestamp) -> Option<StageReport> {
        let disk = &install.disk;
        let expires = install.expires();
        if install.is_open() && !install.is_pending(now) {
            return Some(HostStage::Expired.with_detail(format!(
                "its install request expired at {expires:.0}; \
                 `hosts install` renews it, and `--cancel` removes it"
            )));
        }
        if install.is_open() && !install.is_due(&self.host.identifiers, &self.disk(), now) {
            let detail = "its `match` or its disk has changed since it was armed";
            return Some(HostStage::Disarmed.with_detail(detail));
        }
        if let Some(cause) = stuck::in_install(install, self.time_limits(), now) {
            return Some(HostStage::Stuck.with_detail(cause));
        }
        let has_begun = install.started.is_some() || install.fetched_script.is_some();
        let report = match install.stage {
            InstallStage::Requested if has_begun => HostStage::Starting.without_detail(),
            InstallStage::Requested => {
                let effect = if install.erases {
                    "will be erased"
                } else if install.wipe {
                    "will be wiped"
                } else {
                    "is installed to if it is empty"
                };
                let detail = format!("{disk} {effect}; the request is valid until {expires:.0}");
                HostStage::Armed.with_detail(detail)
            }
            InstallStage::Refused => HostStage::Refused.with_detail(install.describe_failure()?),
            InstallStage::Failed => HostStage::Failed.with_detail(format!(
                "{}; its next network boot tries again",
                install.describe_failure()?
            )),
            InstallStage::Installing if install.erases => HostStage::Erasing.without_detail(),
            InstallStage::Installing => HostStage::Installing.without_detail(),
            InstallStage::Installed => HostStage::Installed.without_detail(),
            InstallStage::Booted | InstallStage::Erased | InstallStage::Cancelled => return None,
        };
        Some(report)
    }

    /// The text form of the disk that the Host is installed to.
    fn disk(&self) -> String {
        let pool_boot = self.provisioning.and_then(|pool| pool.boot.as_ref());
        let boot = self.host.merged_boot(pool_boot);
        let disk = boot.and_then(|boot| boot.install_disk);
        disk.map(|disk| disk.to_string()).unwrap_or_default()
    }

    fn time_limits(&self) -> TimeLimits {
        TimeLimits::of_pool(self.provisioning)
    }

    fn outage_stage(&self, cause: HostOutage) -> StageReport {
        if self.node.is_some() && !self.state.is_drained() {
            return HostStage::Draining.with_detail(format!("it is due for {}", cause.noun()));
        }
        match cause {
            HostOutage::Maintenance => HostStage::Maintenance.without_detail(),
            HostOutage::OsUpdate => HostStage::Drained.with_detail(cause.describe()),
            HostOutage::Reinstall => HostStage::Drained.with_detail(
                "it is out of service for a reinstall; `hosts install --now` goes on with that, \
                 and `--cancel` ends it",
            ),
            HostOutage::Release | HostOutage::UndrainedRelease => {
                let detail = match (&self.state.claim, self.node) {
                    (Some(_), _) => "it is out of service, and is about to be switched off",
                    (None, Some(_)) => {
                        "its Machine is gone, and its old system has a Node; `hosts retire` and \
                         `hosts unpark` make it a spare"
                    }
                    (None, None) => "its Machine is gone",
                };
                HostStage::Drained.with_detail(detail)
            }
            HostOutage::Retirement => HostStage::Drained
                .with_detail("it is out of service; `hosts retire` finishes its retirement"),
        }
    }

    fn stage_without_request(&self, now: Timestamp) -> StageReport {
        if let Some(node) = self.node {
            let stage = if node.is_ready {
                HostStage::Ready
            } else {
                HostStage::Joined
            };
            let has_failed = node.agent.phase == Phase::Failed;
            let failure = has_failed.then(|| node.agent.reason.clone());
            let detail = failure.or(node.agent.failed_os_update.clone());
            return StageReport { stage, detail };
        }
        let running = self.state.running.as_ref();
        if let Some(install) = &self.state.install
            && install.stage == InstallStage::Booted
            && running.is_none()
        {
            let missing = self.expected_sign_of_life();
            let cause = missing.and_then(|missing| {
                stuck::after_boot(install.since, missing, self.time_limits(), now)
            });
            return match cause {
                Some(cause) => HostStage::Stuck.with_detail(cause),
                None => HostStage::Booted.without_detail(),
            };
        }
        StageReport {
            stage: HostStage::from_contact(self.last_seen, running),
            detail: running.and_then(Running::failure).map(str::to_owned),
        }
    }

    fn expected_sign_of_life(&self) -> Option<SignOfLife> {
        let agent = self.provisioning.map(|pool| pool.agent);
        if agent == Some(AgentMode::Converge) {
            Some(SignOfLife::Report)
        } else {
            self.is_in_cluster.then_some(SignOfLife::Node)
        }
    }
}
