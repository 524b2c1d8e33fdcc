//! The one place that decides to reboot the machine, and the one that does it.
//!
//! `decide` is pure. `Updater::reboot` needs an `Approval`, which only `decide` can make.

use anyhow::Result;
use jiff::Timestamp;

use super::progress::UpdateState;
use super::transaction::UndetectableReboot;
use super::updater::Updater;
use crate::agent::os::{systemd, updaters};
use crate::model::UpdatePolicy;
use crate::plan::reboot::{RebootDecision, check_strategy};

/// Who asks whether to reboot, with what only they know.
#[derive(Debug, Clone, Copy)]
pub(in crate::agent) enum Requester {
    /// The agent in a cluster, for a pending reboot. It drains the node before it reboots.
    Cluster {
        /// The Node's annotation asks for the reboot, or the agent has asked for one before.
        is_forced: bool,
        /// The reboot has been reported as waiting.
        was_held: bool,
    },
    /// `converge`, for a reboot that its run has found to be needed.
    Converge(ConvergeRights),
    /// Either driver, for a reboot that someone has requested. The driver waits for its turn.
    Request,
    /// Either driver, for an update that the OS's own updater has made ready.
    OsUpdate,
    /// The monitor thread, which reboots only to finish the rollback of a failed trial, when
    /// nobody may be there to allow it.
    Monitor,
    /// `pilotlight-recover.service`, which reboots only to finish a rollback.
    Recovery,
    /// That service, when it has just restored files that the boot may have read. While no service
    /// runs on the machine, a reboot needs no drain, slot or window.
    EarlyBoot {
        has_started_services: bool,
        has_restarted_boot: bool,
    },
}

/// What one run of `converge` has been allowed.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::agent) struct ConvergeRights {
    /// `--reboot` was given, or the server has granted a slot.
    pub may_reboot: bool,
    /// There is a server to ask for a slot.
    pub can_get_slot: bool,
    /// The run is within a maintenance window, or was started by hand.
    pub has_window: bool,
    /// The reboot finishes the rollback of an update that the agent has rebooted for.
    pub finishes_rollback: bool,
}

/// Proof that `decide` has allowed a reboot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) struct Approval(());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::agent) enum Decision {
    Reboot(Approval),
    Wait(Blocker),
}

/// Why the machine is not rebooted now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(in crate::agent) enum Blocker {
    #[error("the agent's root is offline: no systemd runs on it")]
    Offline,
    #[error("a system that runs from memory is never rebooted")]
    LiveSystem,
    #[error("it needs --reboot, or a slot from the server")]
    NotPermitted,
    #[error("the pool's strategy is Never")]
    StrategyNever,
    #[error("the pool's minimum interval ends at {0:.0}")]
    MinimumInterval(Timestamp),
    #[error("the next window opens at {0:.0}")]
    WindowClosed(Timestamp),
    /// `converge --watch` has to wait for a window and a slot, and then ask again.
    #[error("a window and a slot have not been granted")]
    NeedsPermit,
    #[error("no rollback is waiting for a reboot that the agent is allowed to start")]
    NoRollback,
    #[error("the boot has been started again once already")]
    RestartedAlready,
    #[error("the machine's services have started")]
    ServicesStarted,
}

/// What the decision needs to know of the machine.
struct Situation<'a> {
    update: UpdateState,
    policy: &'a UpdatePolicy,
    /// When an agent last rebooted the machine.
    last_reboot: Option<Timestamp>,
    /// A systemd runs on the root.
    is_running: bool,
    can_detect_reboot: bool,
}

fn decide(situation: &Situation<'_>, requester: Requester, now: Timestamp) -> Decision {
    let allowed = match requester {
        Requester::Cluster {
            is_forced,
            was_held,
        } => check_cluster(situation, is_forced, was_held, now),
        Requester::Converge(rights) => check_converge(situation, rights, now),
        Requester::Request | Requester::OsUpdate if !situation.can_detect_reboot => {
            if situation.is_running {
                Err(Blocker::LiveSystem)
            } else {
                Err(Blocker::Offline)
            }
        }
        Requester::Request => Ok(()),
        Requester::OsUpdate => check_policy(situation, false, now),
        Requester::Monitor => check_monitor(situation),
        Requester::Recovery => check_recovery(situation),
        Requester::EarlyBoot {
            has_started_services,
            has_restarted_boot,
        } => check_early_boot(situation, has_started_services, has_restarted_boot),
    };
    match allowed {
        Ok(()) => Decision::Reboot(Approval(())),
        Err(blocker) => Decision::Wait(blocker),
    }
}

/// Applies the pool's strategy and minimum interval. A forced reboot ignores both.
fn check_policy(situation: &Situation<'_>, is_forced: bool, now: Timestamp) -> Result<(), Blocker> {
    match check_strategy(situation.policy, situation.last_reboot, is_forced, now) {
        RebootDecision::Now => Ok(()),
        RebootDecision::NotBefore(time) => Err(Blocker::MinimumInterval(time)),
        RebootDecision::Manual => Err(Blocker::StrategyNever),
    }
}

fn check_cluster(
    situation: &Situation<'_>,
    is_forced: bool,
    was_held: bool,
    now: Timestamp,
) -> Result<(), Blocker> {
    check_policy(situation, is_forced, now)?;
    // A node whose drain began in a window finishes. One that has been held back since waits for
    // the next window.
    if was_held
        && !is_forced
        && let Some(opening) = situation.policy.guards.closed_until(now)
    {
        return Err(Blocker::WindowClosed(opening));
    }
    Ok(())
}

fn check_converge(
    situation: &Situation<'_>,
    rights: ConvergeRights,
    now: Timestamp,
) -> Result<(), Blocker> {
    if !situation.is_running {
        return Err(Blocker::Offline);
    }
    if !situation.can_detect_reboot {
        return Err(Blocker::LiveSystem);
    }
    // A machine with a server needs no `--reboot` to finish a rollback, or to ask for a slot.
    let is_up_to_server = rights.can_get_slot && (rights.finishes_rollback || !rights.has_window);
    if !rights.may_reboot && !is_up_to_server {
        return Err(Blocker::NotPermitted);
    }
    check_policy(situation, rights.finishes_rollback, now)?;
    if !rights.has_window && !rights.finishes_rollback {
        return Err(Blocker::NeedsPermit);
    }
    Ok(())
}

fn check_monitor(situation: &Situation<'_>) -> Result<(), Blocker> {
    match situation.update {
        UpdateState::AwaitingRollbackReboot {
            has_trial: true,
            may_reboot: true,
            ..
        } => {}
        _ => return Err(Blocker::NoRollback),
    }
    if !situation.is_running {
        return Err(Blocker::Offline);
    }
    Ok(())
}

fn check_recovery(situation: &Situation<'_>) -> Result<(), Blocker> {
    match situation.update {
        UpdateState::AwaitingRollbackReboot {
            may_reboot: true, ..
        } => Ok(()),
        _ => Err(Blocker::NoRollback),
    }
}

fn check_early_boot(
    situation: &Situation<'_>,
    has_started_services: bool,
    has_restarted_boot: bool,
) -> Result<(), Blocker> {
    if !situation.is_running {
        return Err(Blocker::Offline);
    }
    if has_started_services {
        return Err(Blocker::ServicesStarted);
    }
    if !situation.can_detect_reboot {
        return Err(Blocker::LiveSystem);
    }
    // Something else may write the files in every boot, which must not make a loop.
    if has_restarted_boot {
        return Err(Blocker::RestartedAlready);
    }
    Ok(())
}

impl Updater {
    /// Decides whether `requester` may reboot the machine now.
    pub fn decide_reboot(&self, requester: Requester) -> Decision {
        decide(&self.reboot_situation(), requester, Timestamp::now())
    }

    /// For a node on which no reboot can be detected: its update is held open if the reboot is
    /// forced or the policy delays it, so that the Node reports it like any other.
    pub fn undetectable_reboot_in_cluster(&self, is_forced: bool) -> UndetectableReboot {
        if is_forced {
            return UndetectableReboot::Hold;
        }
        match check_policy(&self.reboot_situation(), is_forced, Timestamp::now()) {
            Ok(()) => UndetectableReboot::Waive,
            Err(_) => UndetectableReboot::Hold,
        }
    }

    fn reboot_situation(&self) -> Situation<'_> {
        Situation {
            update: self.update_state(),
            policy: &self.state.policy,
            last_reboot: self.state.last_reboot,
            is_running: self.root.is_running(),
            can_detect_reboot: self.can_detect_reboot(),
        }
    }

    /// Reboots, for the open update if there is one. On an offline root the reboot is only recorded,
    /// and where it could not be detected the update goes on without it.
    pub fn reboot(&mut self, _approval: Approval) -> Result<()> {
        if let Some(mut journal) = self.journal.clone() {
            journal.stop_trial_clock();
            if !self.can_detect_reboot() {
                self.journal = None;
                self.waive_reboot(&mut journal);
                return self.roll_back_on_error(journal, Self::finish);
            }
            journal.has_asked_for_reboot = true;
            self.store.save_journal(&journal)?;
            let is_os_update = journal.os_update.is_some() && journal.is_switched();
            self.journal = Some(journal);
            if is_os_update {
                updaters::unlock_staged_deployment(&self.root)?;
            }
        } else if !self.can_detect_reboot() {
            return Ok(());
        }
        self.state.edit().last_reboot = Some(Timestamp::now());
        self.save()?;
        if self.root.is_running() {
            systemd::reboot(&self.root)?;
        }
        Ok(())
    }

    /// Starts a boot again, and leaves the open update as it is.
    pub(super) fn restart_boot(&mut self, _approval: Approval) -> Result<()> {
        if let Some(journal) = &mut self.journal {
            journal.has_restarted_boot = true;
            self.store.save_journal(journal)?;
        }
        systemd::reboot(&self.root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Strategy;

    const REBOOT: Decision = Decision::Reboot(Approval(()));

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn never() -> UpdatePolicy {
        UpdatePolicy {
            strategy: Strategy::Never,
            ..UpdatePolicy::default()
        }
    }

    /// A running machine that was last rebooted at second 950.
    fn situation(policy: &UpdatePolicy) -> Situation<'_> {
        Situation {
            update: UpdateState::Idle,
            policy,
            last_reboot: Some(at(950)),
            is_running: true,
            can_detect_reboot: true,
        }
    }

    #[test]
    fn a_node_follows_its_pools_policy_unless_the_reboot_is_forced() {
        let spaced = UpdatePolicy {
            min_interval_seconds: 100,
            ..UpdatePolicy::default()
        };
        let too_soon = Decision::Wait(Blocker::MinimumInterval(at(1050)));
        for (policy, is_forced, expected) in [
            (&UpdatePolicy::default(), false, REBOOT),
            (&spaced, false, too_soon),
            (&spaced, true, REBOOT),
            (&never(), false, Decision::Wait(Blocker::StrategyNever)),
            (&never(), true, REBOOT),
        ] {
            let requester = Requester::Cluster {
                is_forced,
                was_held: true,
            };
            assert_eq!(decide(&situation(policy), requester, at(1000)), expected);
        }
    }

    #[test]
    fn converge_needs_permission_and_a_window_except_to_finish_a_rollback() {
        let by_hand = ConvergeRights {
            has_window: true,
            ..ConvergeRights::default()
        };
        let permitted = ConvergeRights {
            may_reboot: true,
            ..by_hand
        };
        let served = ConvergeRights {
            can_get_slot: true,
            ..ConvergeRights::default()
        };
        let given_no_slot = ConvergeRights {
            has_window: true,
            ..served
        };
        let rollback = |rights| ConvergeRights {
            finishes_rollback: true,
            ..rights
        };
        let usual = UpdatePolicy::default();
        let not_permitted = Decision::Wait(Blocker::NotPermitted);
        for (policy, rights, expected) in [
            (&usual, by_hand, not_permitted),
            (&usual, rollback(by_hand), not_permitted),
            (&usual, permitted, REBOOT),
            (&usual, served, Decision::Wait(Blocker::NeedsPermit)),
            (&usual, given_no_slot, not_permitted),
            (&never(), permitted, Decision::Wait(Blocker::StrategyNever)),
            (&never(), rollback(served), REBOOT),
        ] {
            let decision = decide(&situation(policy), Requester::Converge(rights), at(1000));
            assert_eq!(decision, expected, "{rights:?}");
        }

        let offline = Situation {
            is_running: false,
            ..situation(&usual)
        };
        let live = Situation {
            can_detect_reboot: false,
            ..situation(&usual)
        };
        for (situation, blocker) in [(offline, Blocker::Offline), (live, Blocker::LiveSystem)] {
            let decision = decide(&situation, Requester::Converge(permitted), at(1000));
            assert_eq!(decision, Decision::Wait(blocker));
        }
    }

    #[test]
    fn a_boot_is_started_again_only_once_and_only_before_any_service_runs() {
        let policy = never();
        for (has_started_services, has_restarted_boot, expected) in [
            (false, false, REBOOT),
            (true, false, Decision::Wait(Blocker::ServicesStarted)),
            (false, true, Decision::Wait(Blocker::RestartedAlready)),
        ] {
            let requester = Requester::EarlyBoot {
                has_started_services,
                has_restarted_boot,
            };
            assert_eq!(decide(&situation(&policy), requester, at(1000)), expected);
        }
    }

    #[test]
    fn the_watchdogs_reboot_only_to_finish_a_rollback_whatever_the_policy() {
        let rolled_back = |has_trial, may_reboot| UpdateState::AwaitingRollbackReboot {
            reason: String::new(),
            has_trial,
            may_reboot,
        };
        let wait = Decision::Wait(Blocker::NoRollback);
        let policy = never();
        for (update, by_monitor, by_recovery) in [
            (UpdateState::AwaitingReboot(Default::default()), wait, wait),
            (rolled_back(true, true), REBOOT, REBOOT),
            (rolled_back(true, false), wait, wait),
            (rolled_back(false, true), wait, REBOOT),
        ] {
            let situation = Situation {
                update,
                ..situation(&policy)
            };
            let decide = |requester| decide(&situation, requester, at(1000));
            assert_eq!(decide(Requester::Monitor), by_monitor);
            assert_eq!(decide(Requester::Recovery), by_recovery);
        }
    }
}
