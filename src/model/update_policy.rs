//! How a pool's machines take a change: what it costs, when they may reboot, and what drift means.
//!
//! Machines store this and `/converge` serves it, so its JSON is a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::RolloutGuards;

/// What it takes for a change to have its effect, from the cheapest up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// Writing it is enough.
    #[default]
    None,
    /// A service reads its configuration again.
    Reload,
    /// A service is restarted.
    Restart,
    /// The node's pods are moved away first.
    Drain,
    /// The node is drained and rebooted.
    Reboot,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The pool's own settings, its policy's and its dialect's, taken together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UpdatePolicy {
    pub drift: Drift,
    /// The policy's, where the first match wins.
    pub rules: Vec<Rule>,
    /// The cluster's. Among them and the built-in ones, the longest match wins.
    pub cluster_rules: Vec<Rule>,
    /// For a change that no rule covers.
    pub otherwise: Action,
    pub strategy: Strategy,
    pub min_interval_seconds: u32,
    pub safety: RolloutGuards,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Drift {
    #[default]
    Revert,
    Degrade,
    Report,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Strategy {
    #[default]
    IfRequired,
    Never,
}

/// Each is taken from the pool, else from its policy, else from the dialect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RebootSettings {
    pub strategy: Option<Strategy>,
    pub min_interval_seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub subject: RuleTarget,
    pub action: Action,
    pub jobs: Vec<UnitJob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RuleTarget {
    /// A pattern for a path, or for a directory above it.
    Path(String),
    /// A pattern for a unit's name.
    Unit(String),
    Accounts,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnitJob {
    pub verb: UnitOp,
    /// A unit, or the program to run. In a rule it is empty for the unit that changed.
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UnitOp {
    DaemonReload,
    Start,
    Stop,
    Reload,
    Restart,
    /// These two pass over a unit that is not running, or that the host does not have.
    TryReload,
    TryRestart,
    Run,
}

impl UnitJob {
    pub fn new(verb: UnitOp, name: &str) -> Self {
        Self {
            verb,
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for UnitJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.verb {
            UnitOp::DaemonReload => write!(f, "reload systemd's units"),
            UnitOp::Start => write!(f, "start {name}"),
            UnitOp::Stop => write!(f, "stop {name}"),
            UnitOp::Reload => write!(f, "reload {name}"),
            UnitOp::Restart => write!(f, "restart {name}"),
            UnitOp::TryReload => write!(f, "reload {name} if it runs"),
            UnitOp::TryRestart => write!(f, "restart {name} if it runs"),
            UnitOp::Run => write!(f, "run {name}"),
        }
    }
}
