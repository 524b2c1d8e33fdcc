//! Takes a Host out of service and back: maintenance, a reinstall, parking and retirement.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::FailedStart;
use super::progress::{HostState, InstallStage};
use crate::rollout::HostOutage;

/// A request to take the Host's machine out of service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OutageRequest {
    pub cause: HostOutage,
    /// This also tells the request from an earlier one.
    pub since: Timestamp,
    /// The Host was released before its maintenance, and so is again afterwards.
    #[serde(default)]
    pub follows_release: bool,
}

/// A parked Host keeps its disk, and is not started again until someone unparks it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Parked {
    pub reason: String,
    pub since: Timestamp,
    #[serde(default)]
    pub failed_start: Option<FailedStart>,
}

impl HostState {
    pub fn outage_cause(&self) -> Option<HostOutage> {
        self.outage.map(|request| request.cause)
    }

    /// Whether the controller has drained the Host's node for the present request.
    pub fn is_drained(&self) -> bool {
        self.outage
            .is_some_and(|request| Some(request.since) == self.drained_for)
    }

    /// Requests an outage in place of any other. A request for the same cause stays as it is.
    pub fn request_outage(&mut self, cause: HostOutage, now: Timestamp) {
        if self.outage_cause() == Some(cause) {
            return;
        }
        self.outage = Some(OutageRequest {
            cause,
            since: now,
            follows_release: cause == HostOutage::Maintenance && self.is_released(),
        });
        let text = format!("{} was requested", cause.noun());
        self.timeline.record(now, text);
    }

    /// Ends the outage if it has this cause. Returns true if it had.
    pub fn end_outage(&mut self, cause: HostOutage, now: Timestamp) -> bool {
        if self.outage_cause() != Some(cause) {
            return false;
        }
        let ended = self.outage.take();
        self.timeline.record(now, "its outage has ended");
        if ended.is_some_and(|request| request.follows_release) {
            self.request_outage(HostOutage::Release, now);
        }
        true
    }

    /// Whether a machine with no Node is known to run a system of ours.
    pub fn runs_our_system(&self) -> bool {
        let stage = self.install.as_ref().map(|install| install.stage);
        self.retired.is_none() && (self.running.is_some() || stage == Some(InstallStage::Booted))
    }

    /// Says why the Host may be neither installed nor booted from the network, if so.
    pub fn reason_to_stay_off(&self) -> Option<&'static str> {
        if self.retired.is_some() {
            Some("it is retired")
        } else if self.parked.is_some() {
            Some("it is parked")
        } else if self.outage_cause() == Some(HostOutage::Retirement) {
            Some(HostOutage::Retirement.describe())
        } else {
            None
        }
    }

    /// Cancels whatever could start or reboot the machine, and forgets its failed starts.
    pub fn cancel_all_requests(&mut self, now: Timestamp) {
        self.cancel_install(now);
        self.cancel_boot();
        self.reboot = None;
        self.parked = None;
        self.starts = 0;
    }

    /// Requests a reboot with this id, or with None cancels the request.
    pub fn set_reboot_request(&mut self, id: Option<&str>, now: Timestamp) {
        self.reboot = id.map(str::to_owned);
        let text = match id {
            Some(_) => "a reboot was requested",
            None => "the reboot was cancelled",
        };
        self.timeline.record(now, text);
    }

    /// Records that the machine is off, and has no Node and no valid token. The outage stays, so a
    /// Node that the old disk registers again is cordoned.
    pub fn finish_retirement(&mut self, now: Timestamp) {
        self.request_outage(HostOutage::Retirement, now);
        self.cancel_install(now);
        self.running = None;
        self.parked = None;
        self.claim = None;
        if self.retired.is_none() {
            self.retired = Some(now);
            self.timeline.record(now, "retired");
        }
    }

    /// Whether the install disk has been erased since the last install.
    pub fn is_erased(&self) -> bool {
        let install = self.install.as_ref();
        install.is_some_and(|install| install.stage == InstallStage::Erased)
    }

    /// Makes a parked or retired Host a spare again. Returns false if it was neither.
    pub fn unpark(&mut self, now: Timestamp) -> bool {
        if self.reason_to_stay_off().is_none() {
            return false;
        }
        if self.retired.take().is_some() {
            self.is_disk_released = true;
        }
        self.cancel_install(now);
        // The last install is no longer awaited to give a Node or a report.
        if let Some(install) = &mut self.install {
            install.stage = InstallStage::Cancelled;
        }
        self.outage
            .take_if(|request| request.cause == HostOutage::Retirement);
        self.parked = None;
        self.starts = 0;
        self.timeline.record(now, "unparked");
        true
    }
}

/// What is known of a retirement at one moment.
pub(crate) struct Retirement<'a> {
    pub state: &'a HostState,
    pub must_erase: bool,
    /// The Host's Node exists.
    pub has_node: bool,
    /// The node's pods have left, or the machine has the pool's slot.
    pub is_out_of_service: bool,
    /// The BMC has said `Off` in this run, or a person has vouched for that.
    pub is_off: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RetirementStep {
    LeaveService,
    Erase,
    SwitchOff,
    DeleteNode,
    /// Revoke the Host's tokens, and record that it is retired.
    Finish,
}

impl Retirement<'_> {
    pub fn next_step(&self) -> RetirementStep {
        if !self.is_out_of_service {
            RetirementStep::LeaveService
        } else if self.must_erase && !self.state.is_erased() {
            RetirementStep::Erase
        } else if !self.is_off {
            RetirementStep::SwitchOff
        } else if self.has_node {
            RetirementStep::DeleteNode
        } else {
            RetirementStep::Finish
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_deleted_only_when_its_machine_is_drained_erased_and_off() {
        let state = HostState::default();
        for bits in 0..16 {
            let [must_erase, has_node, is_out_of_service, is_off] =
                [1, 2, 4, 8].map(|bit| bits & bit != 0);
            let retirement = Retirement {
                state: &state,
                must_erase,
                has_node,
                is_out_of_service,
                is_off,
            };
            let step = retirement.next_step();
            let is_safe = is_out_of_service && is_off && !must_erase;
            assert_eq!(step == RetirementStep::DeleteNode, is_safe && has_node);
            assert_eq!(step == RetirementStep::Finish, is_safe && !has_node);
            assert_eq!(step == RetirementStep::LeaveService, !is_out_of_service);
        }
    }

    #[test]
    fn a_drain_for_an_earlier_request_does_not_count() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut state = HostState::default();
        state.request_outage(HostOutage::Reinstall, at(1));
        state.drained_for = Some(at(1));
        state.request_outage(HostOutage::Reinstall, at(2));
        assert!(state.is_drained());
        state.end_outage(HostOutage::Reinstall, at(3));
        state.request_outage(HostOutage::Reinstall, at(4));
        assert!(!state.is_drained());
    }
}
