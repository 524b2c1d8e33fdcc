//! Starts and installs a claimed Host, twice at most.

use super::HeldHost;
use crate::lifecycle::claim::{HostChange, InstallOrder};
use crate::lifecycle::machines::spares::{Readiness, readiness};
use crate::lifecycle::machines::task::{Event, Next, PowerCommand, Step};
use crate::lifecycle::power::{MAX_STARTS, PowerState, Start};
use crate::lifecycle::progress::{Install, InstallStage};
use crate::rollout::HostOutage;

impl HeldHost<'_> {
    pub(super) fn start(&self) -> Next {
        if self.claim.is_untouched() {
            return self.first_start();
        }
        let state = &self.host.state;
        let Some(install) = state.claimed_install() else {
            // A person has made a request of their own, and the machine is theirs now.
            return Next::change(HostChange::Abandon { park_reason: None });
        };
        if self.node.is_some() && install.is_open() && !state.is_released() {
            let reason = "a Node with its name has appeared, so it runs another system";
            let park_reason = Some(reason.to_owned());
            return Next::change(HostChange::Abandon { park_reason });
        }
        if let Some(reason) = self.describe_other_outage() {
            return Next::Wait(reason);
        }
        let pool = self.world.pools.get(&self.host.pool);
        let limits = pool.map(|pool| pool.limits).unwrap_or_default();
        match state.clone().review_start(limits, self.now) {
            Start::NotMade => self.give_up("its install was cancelled"),
            Start::Parked(reason) => self.give_up(&reason),
            // The disk would be refused again.
            Start::Failed(reason) if install.stage == InstallStage::Refused => {
                self.give_up(&reason)
            }
            Start::Failed(reason) => self.start_again(&reason),
            Start::UnderWay | Start::Succeeded => self.follow(install),
        }
    }

    /// A machine that is on may be doing work, so only one that is off is ever started.
    fn first_start(&self) -> Next {
        match (readiness(self.host, self.world, self.now), self.order()) {
            (Readiness::Off, Some(order)) => self.send_start(order),
            (Readiness::Unknown, _) => self.power().err().unwrap_or_else(|| self.progress()),
            _ => Next::change(HostChange::Abandon { park_reason: None }),
        }
    }

    pub(super) fn has_booted(&self) -> bool {
        let Some(install) = self.host.state.claimed_install() else {
            return false;
        };
        let ready_since = self.node.and_then(|node| node.ready_since());
        match install.stage {
            InstallStage::Booted => true,
            InstallStage::Installed => ready_since > Some(install.since),
            _ => false,
        }
    }

    /// A start is recorded before it is sent, so the machine may never have been switched on.
    fn follow(&self, install: &Install) -> Next {
        let power = self.host.state.power.map(|power| power.state);
        let is_known_to_run = power == Some(PowerState::On)
            || install.fetched_script.is_some()
            || install.stage != InstallStage::Requested;
        if is_known_to_run || self.is_last_command_recent() {
            return self.progress();
        }
        match self.power() {
            Ok(PowerState::Off) => self.start_again("it has not come on"),
            Ok(_) => self.progress(),
            Err(next) => next,
        }
    }

    fn start_again(&self, reason: &str) -> Next {
        let is_stuck_on = self.has_run_out_of_commands();
        let has_bmc_failed = self.world.bmc_error(self.host).is_some();
        let Some(order) = self.order() else {
            return self.give_up(reason);
        };
        if self.host.state.starts >= MAX_STARTS || is_stuck_on || has_bmc_failed {
            return self.give_up(reason);
        }
        match self.power() {
            Ok(PowerState::Off) if self.node.is_some() => Next::step(Step::DeleteNode),
            Ok(PowerState::Off) => self.send_start(order),
            Ok(_) => self.command(PowerCommand::CutPower),
            Err(next) => next,
        }
    }

    fn send_start(&self, order: InstallOrder) -> Next {
        if let Some(reason) = self.reason_to_leave_alone() {
            return Next::Wait(reason);
        }
        if let Some(reason) = self.machine.unmet_prerequisite {
            return Next::Wait(reason.to_owned());
        }
        let message = format!("its Host {} is started from the network", self.host.name);
        let step = Step::Power(PowerCommand::Start(order));
        Next::step(step).with_event(Event::normal("HostStarted", message))
    }

    /// Returns None if the Host or its pool has been edited, and it cannot be installed any more.
    fn order(&self) -> Option<InstallOrder> {
        let request = self.machine.request.as_ref().ok();
        if !request.is_some_and(|request| request.fits(self.host)) {
            return None;
        }
        let core = self.machine.core.as_ref();
        Some(InstallOrder {
            identifiers: self.host.identifiers.clone(),
            disk: self.host.install_disk.clone()?,
            config: self.world.target_of(&self.host.pool)?.to_owned(),
            has_bootstrap_data: core.is_some_and(|core| core.bootstrap_secret.is_some()),
        })
    }

    /// Parks the Host. The Machine then looks for another.
    fn give_up(&self, reason: &str) -> Next {
        let message = format!("its Host {} is parked: {reason}", self.host.name);
        let change = HostChange::BeginRelease {
            outage: HostOutage::Release,
            park_reason: Some(reason.to_owned()),
        };
        Next::change(change).with_event(Event::warning("StartFailed", message))
    }
}
