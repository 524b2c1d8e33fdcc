//! Takes an update back, from wherever it has stopped.

use anyhow::{Context, Result};

use super::prepare::ordered;
use super::system;
use super::updater::Updater;
use crate::agent::os::command;
use crate::agent::os::deployments::{self, Gone};
use crate::agent::os::switch::Side;
use crate::agent::state::{Journal, Phase, Staging};
use crate::api::EventKind;

impl Updater {
    pub(crate) fn undo(&mut self, journal: Journal, reason: String) -> Result<()> {
        let is_new_boot = journal.boot != self.root.boot_id();
        let mut has_rebooted = match journal.phase {
            Phase::Undoing { has_rebooted, .. } => has_rebooted,
            Phase::Switched { .. } => {
                is_new_boot && journal.reboot.is_some()
                    || journal
                        .trial
                        .as_ref()
                        .is_some_and(|trial| trial.has_rebooted)
            }
            _ => false,
        };
        let outcome = self.keep_on_fault(journal, |machine, journal| {
            if journal.phase != Phase::Switching {
                journal.phase = Phase::Undoing {
                    reason: reason.clone(),
                    has_rebooted,
                };
                // Half undone, with a journal that says all is written, the machine would stay a mixture.
                let is_misleading =
                    |stored: Journal| matches!(stored.phase, Phase::Switched { .. });
                if let Err(error) = machine.store.save_journal(journal)
                    && machine.store.load()?.1.is_some_and(is_misleading)
                {
                    return Err(error);
                }
            }
            machine.judge_failure(journal, &reason, has_rebooted);
            machine.switch(Side::Before, journal)?;
            let runs_another_system = match machine.unstage(journal) {
                Ok(runs_another) => runs_another,
                Err(error) if !error.is::<Gone>() && !machine.is_stuck_for_good(journal) => {
                    return Err(error);
                }
                Err(error) => {
                    machine.tell(
                        EventKind::Remark,
                        format!("the system cannot be taken back, and stays as it is: {error:#}"),
                    );
                    // What the next update has to take back, if this one has been booted.
                    if has_rebooted {
                        machine.state.ledger.holdings.system = journal.next.holdings.system.clone();
                    }
                    has_rebooted = false;
                    false
                }
            };
            machine.save()?;
            let reinstated = machine.reinstate_replaced(journal)?;
            let jobs = machine
                .root
                .is_running()
                .then(|| ordered(journal.reverse_jobs.clone(), &journal.steps));
            for job in jobs.iter().flatten() {
                if let Err(error) = machine.run(job) {
                    machine.tell(EventKind::Remark, format!("while going back: {error:#}"));
                }
            }
            machine.renew_doubt(journal)?;
            machine.tell(
                EventKind::UpdateUndone,
                format!("{} was undone: {reason}", journal.name()),
            );
            if let Some(reinstated) = reinstated {
                machine.store.save_journal(&reinstated)?;
                machine.journal = Some(reinstated);
                return Ok(());
            }
            if !(has_rebooted || runs_another_system) || !machine.can_tell_a_reboot() {
                return machine.close();
            }
            journal.phase = Phase::Returning {
                reason: format!("it is to leave {}: {reason}", journal.name()),
            };
            journal.boot = machine.root.boot_id();
            machine.store.save_journal(journal)?;
            machine.journal = Some(journal.clone());
            Ok(())
        });
        outcome.context("the update is not wholly undone yet")
    }

    /// Has the next boot start the old system. True if the running one is another.
    fn unstage(&self, journal: &Journal) -> Result<bool> {
        let Some(Staging {
            reverse_commands,
            from,
            ..
        }) = &journal.system
        else {
            return Ok(false);
        };
        let reverse = || {
            reverse_commands
                .iter()
                .try_for_each(|words| command::run(&self.root, words, command::AN_HOUR).map(drop))
        };
        let Some(from) = from.as_ref().filter(|_| self.root.is_ostree()) else {
            // update-grub replaces its result only when it succeeds, so one that fails both ways has changed nothing.
            let reversed = reverse().or_else(|error| {
                if journal.phase == Phase::Switching {
                    Ok(())
                } else {
                    Err(error)
                }
            });
            return reversed
                .map(|()| from.is_some() && *from != system::identity(&self.root, None));
        };
        let now = deployments::read_at_rest(&self.root)?;
        match now.booted.id == *from {
            true if now.next == *from => {}
            true if now.is_next_staged => reverse()?,
            _ => deployments::roll_back(&self.root, from)?,
        }
        Ok(now.booted.id != *from)
    }
}
