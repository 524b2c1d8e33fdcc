//! Updates on a machine that waits for someone to reboot it, as every machine does under the strategy `Never`.
//!
//! An update that needs a reboot stays in the journal, so that it is verified, and can be rolled back, whenever the
//! reboot comes. That may be weeks later. Meanwhile each new update replaces it in the journal, and takes effect at
//! once as far as it can.

use anyhow::Result;

use super::prepare::{Target, Unreconcilable};
use super::updater::Updater;
use crate::agent::os::switch::Side;
use crate::agent::state::{Journal, Phase};
use crate::model::Strategy;
use crate::plan::{DisruptionRules, Plan};

impl Updater {
    /// Whether an update is written, and nothing more happens to it before the next boot.
    pub(crate) fn is_only_awaiting_reboot(&self, journal: &Journal) -> bool {
        matches!(journal.phase, Phase::Switched { .. })
            && journal.reboot.is_some()
            && journal.boot == self.root.boot_id()
            && !journal.is_waiting()
    }

    /// The open update, if the agent has left its reboot to the operator.
    pub(crate) fn awaiting_manual_reboot(&self, strategy: Strategy) -> Option<&Journal> {
        let journal = self.journal.as_ref()?;
        let is_left = strategy == Strategy::Never && !journal.has_asked_for_reboot;
        (is_left && self.is_only_awaiting_reboot(journal)).then_some(journal)
    }

    /// The changes from the update that awaits a manual reboot to the target. `pricing` is from the committed state.
    pub(crate) fn plan_on_top(
        &self,
        target: &Target,
        pricing: DisruptionRules<'_>,
    ) -> Result<Option<Plan>> {
        let open = self.awaiting_manual_reboot(target.conduct.strategy);
        let Some(written) = open.and_then(|journal| journal.next.revision.as_ref()) else {
            return Ok(None);
        };
        let written = written.declared().map_err(Unreconcilable)?;
        Ok(Some(
            DisruptionRules {
                old: Some(&written),
                ..pricing
            }
            .plan(),
        ))
    }

    /// Writes the update that a failed one had replaced, and gives its journal. The failed one must be undone.
    ///
    /// Otherwise one bad edit would also take back every edit since the last boot.
    pub(crate) fn reinstate_replaced(&mut self, failed: &Journal) -> Result<Option<Journal>> {
        let Some(replaced) = &failed.replaced else {
            return Ok(None);
        };
        if replaced.boot != self.root.boot_id() {
            return Ok(None);
        }
        let mut journal = Journal::clone(replaced);
        self.switch(Side::After, &journal)?;
        if let Some(staging) = &mut journal.system {
            staging.to = None;
        }
        // A deployment is staged again by the next `resume`, since that needs the network.
        if !self.needs_staging(&journal) {
            self.stage(&mut journal)?;
        }
        Ok(Some(journal))
    }
}
