//! Changes of a revision that could not be made, such as the removal of a key from a home that is read-only.
//!
//! They are not drift, since the machine never had them. So they are tried again whatever the pool's drift policy.

use std::collections::BTreeMap;

use anyhow::Result;

use super::prepare::summary;
use super::updater::Updater;
use crate::agent::desired::Laid;
use crate::agent::os::switch::{self, Side};
use crate::agent::state::{ManagedPath, Step};
use crate::api::EventKind;
use crate::document::quoted;

impl Updater {
    /// Why some changes have not been made yet, if there are any.
    pub(crate) fn owed(&self) -> Option<String> {
        let reasons = Vec::from_iter(self.live_ledger().owed.values().cloned());
        if reasons.is_empty() {
            None
        } else {
            Some(summary(&reasons))
        }
    }

    /// The steps that were owed, and can be taken now.
    pub(crate) fn owed_steps(&self, laid: &Laid) -> BTreeMap<String, Step> {
        let ledger = self.live_ledger();
        let mut steps = laid.steps.clone();
        steps.retain(|path, _| {
            let held = laid.paths.get(path).or(ledger.holdings.paths.get(path));
            held.is_some_and(|held| ledger.owed.contains_key(&held.entry))
        });
        steps
    }

    /// What is owed once those steps are taken. Drift that cannot be put back is owed if the policy is to put it back.
    pub(crate) fn still_owed(&self, laid: &Laid) -> BTreeMap<String, String> {
        let mut owed = laid.lapses.clone();
        owed.retain(|entry, _| self.reverts() || self.live_ledger().owed.contains_key(entry));
        owed
    }

    /// Takes the owed steps out of `laid`, makes them, and records what is still owed.
    pub(crate) fn make_owed_changes(&mut self, laid: &mut Laid) -> Result<()> {
        let still_owed = self.still_owed(laid);
        let mut ledger = self.live_ledger().clone();
        // A layout with faults leaves out what has left the config, so it cannot tell that nothing is owed.
        if !laid.faults.is_empty() || ledger.owed.is_empty() && still_owed.is_empty() {
            return Ok(());
        }
        let steps = self.owed_steps(laid);
        laid.steps.retain(|path, _| !steps.contains_key(path));
        // An original is on record before it is replaced.
        for path in steps.keys() {
            if let Some(held) = laid.paths.get(path) {
                ledger
                    .holdings
                    .paths
                    .entry(path.clone())
                    .or_insert_with(|| held.clone());
            }
        }
        self.record(ledger.clone())?;
        for (path, sha256) in laid
            .displaced
            .extract_if(.., |path, _| steps.contains_key(path))
        {
            self.displace(&path, &sha256)?;
        }
        self.store
            .keep(steps.values().filter_map(|step| step.after.sha256()))?;
        if !steps.is_empty() {
            switch::to(Side::After, &self.root, &self.store, &steps, &[])?;
            let paths = Vec::from_iter(steps.keys().map(|path| quoted(path).to_string()));
            self.tell(
                EventKind::Remark,
                format!("the owed changes are made: {}", summary(&paths)),
            );
        }
        let was_owed = std::mem::replace(&mut ledger.owed, still_owed);
        let is_owed = |held: &ManagedPath| was_owed.contains_key(&held.entry);
        ledger.holdings.paths.retain(|_, held| !is_owed(held));
        let laid_out = laid.paths.iter().filter(|(_, held)| is_owed(held));
        ledger
            .holdings
            .paths
            .extend(laid_out.map(|(path, held)| (path.clone(), held.clone())));
        self.record(ledger)
    }
}
