//! The rules for power commands: whose BMC it is, what is recorded, and when a Host is parked.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::{HostState, Install, InstallStage};
use super::service::Parked;
use super::stuck::{self, TimeLimits};
use crate::model::Identifier;

/// A Host is parked when this many starts in a row have failed.
pub(super) const MAX_STARTS: u32 = 2;

/// What a BMC says of its machine. Only `Off` means that the machine has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PowerState {
    On,
    Off,
    PoweringOn,
    PoweringOff,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for PowerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The last state that a BMC has reported. Nothing ever brings a machine back to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PowerRecord {
    pub state: PowerState,
    /// When the state was first seen.
    pub since: Timestamp,
}

/// Why a BMC is taken to be another machine's.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WrongMachine {
    #[error("the BMC's machine has {0}, and the Host's `match` has none of those")]
    NoMatch(String),
    #[error("the BMC's machine is in the `match` of the Host {0}")]
    OtherHost(String),
}

/// Checks that a BMC which reports `identifiers` belongs to `host`. `matching` names each Host that
/// has one of them in its `match`.
pub(crate) fn check_identity<'a>(
    host: &str,
    identifiers: &[Identifier],
    matching: impl Iterator<Item = &'a str>,
) -> Result<(), WrongMachine> {
    let mut is_matched = false;
    for name in matching {
        if name != host {
            return Err(WrongMachine::OtherHost(name.to_owned()));
        }
        is_matched = true;
    }
    if is_matched {
        return Ok(());
    }
    let found: Vec<String> = identifiers.iter().map(Identifier::to_string).collect();
    if found.is_empty() {
        return Err(WrongMachine::NoMatch("no identifier".to_owned()));
    }
    Err(WrongMachine::NoMatch(found.join(" ")))
}

/// How the last start of a Host's machine, for an install or an erasure, stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Start {
    /// No start is under way, and none has just ended.
    NotMade,
    /// The machine is on its way, and must be left alone.
    UnderWay,
    Succeeded,
    /// Another start may be tried. The text says why this one has failed.
    Failed(String),
    /// No other start may be tried until the Host is unparked.
    Parked(String),
}

impl Install {
    /// Whether the machine has been switched on for this request, or has come by itself.
    pub(super) fn has_begun(&self) -> bool {
        self.started.is_some()
            || self.fetched_script.is_some()
            || self.stage != InstallStage::Requested
    }
}

impl HostState {
    /// Records what the BMC has just said. It has taken the login, too.
    pub fn record_power(&mut self, state: PowerState, now: Timestamp) {
        self.refused_login = None;
        if self.power.is_none_or(|known| known.state != state) {
            self.power = Some(PowerRecord { state, since: now });
        }
    }

    /// Counts a start for the install request, before the machine is switched on.
    pub fn record_start(&mut self, now: Timestamp) {
        self.starts += 1;
        if let Some(install) = &mut self.install {
            install.started = Some(now);
            install.fetched_script = None;
        }
    }

    /// Returns how the last start stands, and parks the Host if that was the last one allowed.
    pub fn review_start(&mut self, limits: TimeLimits, now: Timestamp) -> Start {
        if let Some(parked) = &self.parked {
            return Start::Parked(parked.reason.clone());
        }
        let Some(install) = self.install.as_ref().filter(|install| install.has_begun()) else {
            return Start::NotMade;
        };
        let failure = match install.stage {
            InstallStage::Cancelled => return Start::NotMade,
            InstallStage::Booted | InstallStage::Erased => return Start::Succeeded,
            InstallStage::Refused | InstallStage::Failed => install.describe_failure(),
            _ if install.is_open() && !install.is_pending(now) => {
                Some("the request has expired".to_owned())
            }
            _ => stuck::in_install(install, limits, now),
        };
        let Some(reason) = failure else {
            return Start::UnderWay;
        };
        if self.park_after_last_start(&reason, now) {
            return Start::Parked(reason);
        }
        Start::Failed(reason)
    }

    /// Parks the Host if the start that has just failed was the last one allowed. Returns true if so.
    pub(super) fn park_after_last_start(&mut self, reason: &str, now: Timestamp) -> bool {
        if self.starts < MAX_STARTS || self.parked.is_some() {
            return false;
        }
        self.parked = Some(Parked {
            reason: reason.to_owned(),
            since: now,
            failed_start: None,
        });
        if let Some(install) = &mut self.install {
            install.expire(now);
        }
        let text = format!("parked after {} failed starts", self.starts);
        self.timeline.record(now, text);
        true
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_bmc_must_match_its_host_and_no_other() {
        let found = [Identifier::Serial("abc".to_owned())];
        let check = |matching: &[&str]| check_identity("a", &found, matching.iter().copied());
        assert_eq!(check(&["a"]), Ok(()));
        let none = WrongMachine::NoMatch("serial=abc".to_owned());
        assert_eq!(check(&[]), Err(none));
        for matching in [&["b"][..], &["a", "b"]] {
            assert_eq!(check(matching), Err(WrongMachine::OtherHost("b".into())));
        }
    }

    #[test]
    fn a_slow_start_is_left_alone_and_the_second_that_times_out_parks_the_host() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let limits = TimeLimits::default();
        let mut state = HostState::default();
        state.request_install(&[], "/dev/sda", false, at(0), at(1000));
        assert_eq!(state.review_start(limits, at(100)), Start::NotMade);

        state.record_start(at(100));
        assert_eq!(state.review_start(limits, at(119)), Start::UnderWay);
        let first = state.review_start(limits, at(121));
        assert!(matches!(first, Start::Failed(_)), "{first:?}");

        state.record_start(at(121));
        assert_eq!(state.review_start(limits, at(122)), Start::UnderWay);
        let second = state.review_start(limits, at(142));
        assert!(matches!(second, Start::Parked(_)), "{second:?}");
        assert_eq!(state.pending_request(at(142)), None);

        assert!(state.unpark(at(143)));
        assert_eq!(state.review_start(limits, at(143)), Start::NotMade);
        assert_eq!(state.starts, 0);
    }
}
