//! The time limit of each stage between a power-on and a working machine, and what is most likely
//! wrong when one runs out. A limit only changes what is shown: a slow machine may still finish.

use jiff::{SignedDuration, Timestamp};

use super::progress::{Install, InstallStage};
use crate::model::Provisioning;

const DEFAULT_STAGE: SignedDuration = SignedDuration::from_mins(20);
/// Writing a system may take this many times as long as another stage.
const INSTALL_FACTOR: i32 = 3;
/// Erasing writes every block, which takes a large hard disk about a day.
const ERASE: SignedDuration = SignedDuration::from_hours(48);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimeLimits {
    stage: SignedDuration,
}

impl Default for TimeLimits {
    fn default() -> Self {
        Self {
            stage: DEFAULT_STAGE,
        }
    }
}

impl TimeLimits {
    pub fn of_pool(provisioning: Option<&Provisioning>) -> Self {
        match provisioning.and_then(|settings| settings.stage_timeout_seconds) {
            Some(seconds) => Self {
                stage: SignedDuration::from_secs(seconds.into()),
            },
            None => Self::default(),
        }
    }
}

/// What shows that an installed machine works.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignOfLife {
    Node,
    /// A report from `converge`.
    Report,
}

/// Says why an install that has not booted yet is stuck, if it is.
pub(crate) fn in_install(install: &Install, limits: TimeLimits, now: Timestamp) -> Option<String> {
    let (since, limit, symptom, cause) = match install.stage {
        InstallStage::Requested if let Some(since) = install.fetched_script => (
            since,
            limits.stage,
            "it has its boot script, and the installer has not reported",
            "it may lack a boot file, a network in the live system, or memory",
        ),
        InstallStage::Requested => (
            install.started?,
            limits.stage,
            "it was switched on, and has not asked for its boot script",
            "check DHCP, the cable, and that the card in `match` may boot from the network",
        ),
        InstallStage::Installing if install.erases => (
            install.since,
            ERASE,
            "the disk has not been erased",
            "the disk may be failing",
        ),
        InstallStage::Installing => (
            install.since,
            limits.stage * INSTALL_FACTOR,
            "the installer has not finished",
            "the machine may have lost its power or its network, or the disk may be failing",
        ),
        InstallStage::Installed => (
            install.since,
            limits.stage,
            "its disk is written, and the system has not reported its first boot",
            "the firmware may boot another disk, or Ignition may have failed; see the console",
        ),
        _ => return None,
    };
    describe(since, limit, symptom, cause, now)
}

/// Says why a machine that booted at `since`, and still lacks its sign of life, is stuck, if it is.
pub(super) fn after_boot(
    since: Timestamp,
    missing: SignOfLife,
    limits: TimeLimits,
    now: Timestamp,
) -> Option<String> {
    let (symptom, cause) = match missing {
        SignOfLife::Node => (
            "it has booted, and has no Node",
            "its kubelet may not start or reach the API server, or its certificate request may be \
             denied; see `kubectl get csr`",
        ),
        SignOfLife::Report => (
            "it has booted, and its agent has not reported",
            "the agent may not start or reach the server",
        ),
    };
    describe(since, limits.stage, symptom, cause, now)
}

fn describe(
    since: Timestamp,
    limit: SignedDuration,
    symptom: &str,
    cause: &str,
    now: Timestamp,
) -> Option<String> {
    let is_late = now.duration_since(since) > limit;
    is_late.then(|| format!("{symptom} within {limit:#}: {cause}"))
}
