//! Releases a Host: drains its node within the pool's budget, switches the machine off, deletes
//! the Node, and ends the claim, in that order.

use super::HeldHost;
use crate::lifecycle::claim::{ClaimStage, HostChange};
use crate::lifecycle::machines::claims::wait_for_hooks;
use crate::lifecycle::machines::task::{Event, Next, PowerCommand, Step};
use crate::lifecycle::power::PowerState;
use crate::rollout::HostOutage;

impl HeldHost<'_> {
    pub(super) fn release(&self) -> Next {
        if self.claim.is_untouched() {
            return Next::change(HostChange::Abandon { park_reason: None });
        }
        let before_power_off = self.leave_service().or_else(|| self.wait_for_others());
        before_power_off.unwrap_or_else(|| self.switch_off())
    }

    /// Returns None once the node may go down.
    fn leave_service(&self) -> Option<Next> {
        let state = &self.host.state;
        if let Some(reason) = self.describe_other_outage() {
            return Some(Next::Wait(reason));
        }
        let core = self.machine.core.as_ref();
        let is_replaced_by_core = core.is_some_and(|core| core.is_unhealthy);
        let is_replaced = is_replaced_by_core || self.claim.park_reason.is_some();
        if is_replaced && self.connectivity.is_partitioned && self.node.is_some() {
            let reason = "most nodes are not Ready, which looks like a network partition";
            return Some(Next::Wait(reason.to_owned()));
        }
        let has_begun = self.claim.stage == ClaimStage::Releasing;
        if !has_begun
            && !self.machine.skips_drain
            && self.node.is_some()
            && let Some(wait) = wait_for_hooks("preDrain", &self.machine.pre_drain_hooks)
        {
            return Some(wait);
        }
        let outage = if self.machine.skips_drain {
            HostOutage::UndrainedRelease
        } else {
            HostOutage::Release
        };
        if !has_begun || state.outage_cause() != Some(outage) {
            let reason = "a health check of Cluster API has replaced it";
            return Some(Next::change(HostChange::BeginRelease {
                outage,
                park_reason: is_replaced_by_core.then(|| reason.to_owned()),
            }));
        }
        let is_draining = self.node.is_some_and(|node| !node.is_drained_for_release);
        is_draining.then(|| self.progress())
    }

    /// Returns None once nobody else needs the machine to run.
    fn wait_for_others(&self) -> Option<Next> {
        let machine = self.machine;
        if machine.is_leaving() {
            if machine
                .core
                .as_ref()
                .is_some_and(|core| core.has_drain_hook)
            {
                return Some(Next::step(Step::SetDrainHook(false)));
            }
            if machine.deleted.is_none() {
                return Some(Next::Wait("Cluster API is deleting its Machine".to_owned()));
            }
            if let Some(wait) = wait_for_hooks("preTerminate", &machine.pre_terminate_hooks) {
                return Some(wait);
            }
        }
        if self.world.own_node != Some(&self.host.name) {
            return None;
        }
        let mut nodes = self.world.nodes.values();
        if nodes.any(|node| node.is_ready() && !node.is_cordoned && !node.is_drained_for_release) {
            return Some(Next::step(Step::EvictController));
        }
        let reason = "the controller runs on its node, and no other node could take it";
        Some(Next::Wait(reason.to_owned()))
    }

    fn switch_off(&self) -> Next {
        let name = &self.host.name;
        let power = self.power();
        if matches!(power, Ok(PowerState::Off)) {
            if self.node.is_some() {
                return Next::step(Step::DeleteNode);
            }
            let event = Event::normal("HostReleased", format!("its Host {name} is off"));
            return Next::change(HostChange::Release).with_event(event);
        }
        // A machine that has never done work holds nothing up. If it joins later, it is cordoned.
        let has_worked = self.node.is_some() || self.claim.ready.is_some() || self.claim.is_adopted;
        let has_bmc_failed = self.world.bmc_error(self.host).is_some();
        if !has_worked && (has_bmc_failed || self.has_run_out_of_commands()) {
            let reason = match &self.claim.park_reason {
                Some(reason) => format!("{reason}. It could not be switched off"),
                None => "it could not be switched off".to_owned(),
            };
            let park_reason = Some(reason);
            return Next::change(HostChange::Abandon { park_reason });
        }
        let is_responsive = self.node.is_some_and(|node| node.is_ready());
        let next = match power {
            Ok(_) if is_responsive && self.claim.commands == 0 => {
                self.command(PowerCommand::ShutDown)
            }
            Ok(_) => self.command(PowerCommand::CutPower),
            Err(next) => next,
        };
        if !has_bmc_failed && !self.has_run_out_of_commands() {
            return next;
        }
        let with_way_out = |reason: String| {
            format!(
                "{reason}. Its Node stays until the machine is off: switch it off by hand, and run \
                 `pilotlight hosts retire {name} --assume-off`"
            )
        };
        match next {
            Next::Wait(reason) => Next::Wait(with_way_out(reason)),
            Next::Ask(reason) => Next::Ask(with_way_out(reason)),
            other => other,
        }
    }
}
