//! `Outcome`: what a run of `converge` did, or would do. `--output json` prints it as it is.

use serde::Serialize;

use super::permit::RequiredPermit;
use crate::agent::update::reboot::Approval;
use crate::model::Action;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outcome {
    /// The target's revision.
    pub name: String,
    pub steps: Vec<String>,
    pub action: Action,
    /// The change that disrupts the most, and why.
    pub reason: Option<String>,
    pub reboot_needed: bool,
    pub notes: Vec<String>,
    /// Some change could not be made. A note says why, and the next run tries it again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_owed: bool,
    /// Set if the machine is to be rebooted once the outcome has been reported.
    #[serde(skip)]
    pub(super) reboot: Option<Approval>,
    /// The permit that the run has stopped for.
    #[serde(skip)]
    pub(super) waits_for: RequiredPermit,
}

impl Outcome {
    /// Logs the steps, the notes and the summary.
    pub(super) fn log(&self) {
        for line in self.steps.iter().chain(&self.notes) {
            tracing::info!("{line}");
        }
        tracing::info!("{}", self.summary());
    }

    /// The outcome in one line.
    pub fn summary(&self) -> String {
        let name = &self.name;
        let action = match &self.reason {
            Some(reason) => format!("{} ({reason})", self.action),
            None => self.action.to_string(),
        };
        let owed = if self.changes_owed {
            "; some changes are still owed"
        } else {
            ""
        };
        match self.steps.len() {
            0 if !self.reboot_needed && !self.changes_owed => format!("{name}: nothing to do"),
            1 => format!("{name}: 1 step; action: {action}{owed}"),
            count => format!("{name}: {count} steps; action: {action}{owed}"),
        }
    }
}
