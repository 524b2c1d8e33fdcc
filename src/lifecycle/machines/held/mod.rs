//! The life of a Host under a whole claim: `start`, use, `repair` and `release`.

mod release;
mod repair;
mod start;

use jiff::{SignedDuration, Timestamp};

use super::claims::delete_unhealthy;
use super::health::Verdict;
use super::partition::Connectivity;
use super::task::{Next, PowerCommand, Step};
use super::world::{Host, Machine, Node, PROVIDER_ID_PREFIX, World};
use crate::lifecycle::claim::{Claim, ClaimStage, HostChange};
use crate::lifecycle::power::PowerState;

/// The most power commands in one stage of a claim.
const MAX_COMMANDS: u32 = 3;
/// How long a command is given to take effect, before it is sent again.
const COMMAND_PAUSE: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct HeldHost<'a> {
    pub world: &'a World<'a>,
    pub machine: &'a Machine,
    pub host: &'a Host,
    pub claim: &'a Claim,
    pub node: Option<&'a Node>,
    pub verdict: &'a Verdict,
    pub connectivity: Connectivity,
    pub now: Timestamp,
}

impl HeldHost<'_> {
    pub fn next(&self) -> Next {
        if self.machine.is_leaving() || self.claim.stage == ClaimStage::Releasing {
            return self.release();
        }
        let core = self.machine.core.as_ref();
        if core.is_some_and(|core| !core.has_drain_hook) {
            return Next::step(Step::SetDrainHook(true));
        }
        // Until these two are stored, a health check cannot see the Node, and its verdict is wrong.
        if self.claim.stage == ClaimStage::Starting && self.has_booted() {
            return Next::change(HostChange::Enter(ClaimStage::InUse));
        }
        if self.claim.stage != ClaimStage::Starting && self.machine.provisioned_host.is_none() {
            return Next::step(Step::SetProviderId);
        }
        if let Some(next) = self.replacement() {
            return next;
        }
        match self.claim.stage {
            ClaimStage::Starting => self.start(),
            ClaimStage::InUse => self.keep_in_use(),
            ClaimStage::Fencing => self.fence(),
            ClaimStage::Restarting => self.restart(),
            ClaimStage::Releasing => self.release(),
        }
    }

    /// The reason is stored first, so that the Host is parked even if the controller is restarted.
    fn replacement(&self) -> Option<Next> {
        match (self.verdict, &self.claim.park_reason) {
            (Verdict::Replace(reason), None) => {
                let reason = format!("a health check has replaced it: {reason}");
                Some(Next::change(HostChange::SetParkReason(Some(reason))))
            }
            (Verdict::Replace(reason), Some(_)) => Some(delete_unhealthy(reason)),
            (_, Some(_)) => Some(Next::change(HostChange::SetParkReason(None))),
            (_, None) => None,
        }
    }

    fn keep_in_use(&self) -> Next {
        if let Verdict::PowerCycle(reason) = self.verdict {
            return self.begin_repair(reason);
        }
        let Some(node) = self.node else {
            let mut reason = format!("its Host {} has no Node", self.host.name);
            if self.claim.is_adopted && self.claim.ready.is_none() {
                reason += ", and has had none since this Machine took it up again. So no health \
                           check acts; restart its kubelet, or delete the Machine";
            }
            return Next::Wait(reason);
        };
        if node.is_ready() && node.is_fenced {
            return Next::step(Step::SetFenced(false));
        }
        if node.is_ready() && self.claim.ready.is_none() {
            return Next::change(HostChange::RecordReady);
        }
        if let Some(next) = self.guard_against_partition(node) {
            return next;
        }
        // This comes last, since the API server may refuse a label or a taint for ever.
        if !node.is_linked(&self.machine.node_settings) {
            return Next::step(Step::LinkNode);
        }
        let provider_id = node.provider_id.as_deref().unwrap_or_default();
        if provider_id.strip_prefix(PROVIDER_ID_PREFIX) != Some(&self.host.name) {
            let reason = "its Node has another providerID, which cannot be changed";
            return Next::Wait(reason.to_owned());
        }
        Next::Rest
    }

    /// Says what the Host's status shows.
    fn progress(&self) -> Next {
        let progress = self.host.progress.as_deref().unwrap_or("starting");
        Next::Wait(format!("its Host {}: {progress}", self.host.name))
    }

    /// Returns what the BMC has just said, or else what to do until it has.
    fn power(&self) -> Result<PowerState, Next> {
        let name = &self.host.name;
        let answer = self.world.last_answer(self.host);
        let is_recent = answer.is_some_and(|answer| answer.is_recent(self.now));
        let reason = match answer.map(|answer| &answer.power) {
            Some(Ok(power)) if is_recent => return Ok(*power),
            Some(Err(error)) => format!("the BMC of {name} cannot be used: {error}"),
            _ if self.has_run_out_of_commands() => self.describe_ignored_commands(),
            _ => format!("the BMC of {name} is being asked"),
        };
        if is_recent {
            Err(Next::Wait(reason))
        } else {
            Err(Next::Ask(reason))
        }
    }

    fn is_last_command_recent(&self) -> bool {
        let last = self.claim.last_command;
        last.is_some_and(|last| self.now.duration_since(last) < COMMAND_PAUSE)
    }

    fn has_run_out_of_commands(&self) -> bool {
        self.claim.commands >= MAX_COMMANDS && !self.is_last_command_recent()
    }

    fn describe_ignored_commands(&self) -> String {
        format!(
            "the BMC of {} has not carried out {MAX_COMMANDS} power commands, and is sent no more",
            self.host.name
        )
    }

    /// Says why no power command may be sent to the machine, whatever it is for.
    fn reason_to_leave_alone(&self) -> Option<String> {
        if self.world.own_node == Some(&self.host.name) {
            return Some("the controller runs on its node".to_owned());
        }
        self.describe_other_outage()
    }

    fn describe_other_outage(&self) -> Option<String> {
        let outage = self.host.state.other_outage()?;
        Some(format!("its Host is left alone: {}", outage.describe()))
    }

    /// Sends a command, unless one is still taking effect, or too many have been sent.
    fn command(&self, command: PowerCommand) -> Next {
        if let Some(reason) = self.reason_to_leave_alone() {
            return Next::Wait(reason);
        }
        if self.claim.commands > 0 && self.is_last_command_recent() {
            return Next::Wait(format!("the power of {} is changing", self.host.name));
        }
        if self.has_run_out_of_commands() {
            return Next::Wait(self.describe_ignored_commands());
        }
        Next::step(Step::Power(command))
    }
}
