//! Repairs a machine by a power cycle. Its Node is marked as out of service only once it is off.

use super::HeldHost;
use crate::lifecycle::claim::{ClaimStage, HostChange};
use crate::lifecycle::machines::health::Verdict;
use crate::lifecycle::machines::task::{Event, Next, PowerCommand, Step};
use crate::lifecycle::machines::world::{Node, RemediationGuard};
use crate::lifecycle::power::PowerState;

impl HeldHost<'_> {
    pub(super) fn begin_repair(&self, reason: &str) -> Next {
        let message = format!("it is switched off and on again: {reason}");
        let event = Event::normal("ExternalAnnotationAdded", message);
        Next::change(HostChange::Enter(ClaimStage::Fencing)).with_event(event)
    }

    pub(super) fn fence(&self) -> Next {
        let cancel = Next::change(HostChange::Enter(ClaimStage::InUse));
        let is_due = matches!(self.verdict, Verdict::PowerCycle(_));
        if self.claim.commands == 0 && *self.verdict == Verdict::Healthy {
            return cancel;
        }
        if self.claim.commands == 0 && !is_due {
            // It keeps its place. Its BMC is still asked, since that decides whose turn it is.
            return self.power().err().unwrap_or_else(|| self.progress());
        }
        // A machine that has been switched off is started again, whatever its check says by now.
        match self.power() {
            Ok(PowerState::Off) if self.node.is_some_and(|node| !node.is_fenced) => {
                Next::step(Step::SetFenced(true))
            }
            Ok(PowerState::Off) => Next::change(HostChange::Enter(ClaimStage::Restarting)),
            Ok(_) if is_due => self.command(PowerCommand::CutPower),
            Ok(_) if self.has_recovered() && !self.is_last_command_recent() => cancel,
            Ok(_) => self.progress(),
            Err(next) => next,
        }
    }

    pub(super) fn restart(&self) -> Next {
        let power = self.host.state.power.map(|power| power.state);
        if power == Some(PowerState::On) {
            if !self.has_recovered() {
                let name = &self.host.name;
                return Next::Wait(format!("{name} has been restarted, and is not healthy yet"));
            }
            let event = Event::normal("Repaired", "its Node is healthy again".to_owned());
            return Next::change(HostChange::Enter(ClaimStage::InUse)).with_event(event);
        }
        match self.power() {
            Ok(PowerState::Off) => self.command(PowerCommand::SwitchOn),
            Ok(_) => self.progress(),
            Err(next) => next,
        }
    }

    /// Keeps Cluster API's health checks off a Machine whose node is only cut off. They cannot take
    /// a deletion back.
    pub(super) fn guard_against_partition(&self, node: &Node) -> Option<Next> {
        let guard = self.machine.core.as_ref()?.remediation_guard;
        let is_cut_off = !node.is_ready() && self.connectivity.is_partitioned;
        let may_return = !node.is_ready() && self.connectivity.is_healing(self.now);
        match guard {
            RemediationGuard::None if is_cut_off => Some(Next::step(Step::SetPartitionGuard(true))),
            RemediationGuard::ForPartition if !is_cut_off && !may_return => {
                Some(Next::step(Step::SetPartitionGuard(false)))
            }
            _ => None,
        }
    }

    fn has_recovered(&self) -> bool {
        *self.verdict == Verdict::Healthy && self.node.is_some_and(|node| node.is_ready())
    }
}
