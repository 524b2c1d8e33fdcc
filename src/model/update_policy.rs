//! How a pool's machines apply a change: how disruptive it is, when they may reboot, and what they
//! do about drift.
//!
//! Machines store the policy and `/converge` serves it, so its JSON is a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::RolloutGuards;

/// What it takes for a change to have its effect, from the least disruptive to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// Writing the change is enough.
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

/// The settings of a pool, its PoolPolicy and its dialect, taken together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UpdatePolicy {
    pub drift: Drift,
    /// The PoolPolicy's disruption rules. The first that matches wins.
    pub rules: Vec<Rule>,
    /// The cluster's disruption rules. Among these and the built-in ones, the longest match wins.
    pub cluster_rules: Vec<Rule>,
    /// The action for a change that no rule covers.
    #[serde(rename = "otherwise")]
    pub default_action: Action,
    pub strategy: Strategy,
    /// The minimum time between two reboots of a machine.
    pub min_interval_seconds: u32,
    #[serde(rename = "safety")]
    pub guards: RolloutGuards,
    /// None leaves the OS's own updater as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_updates: Option<OsUpdates>,
}

/// What becomes of the updater that comes with a machine's OS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OsUpdates {
    /// It downloads, and the agent reboots within the pool's limits.
    Coordinated,
    /// It neither downloads nor reboots.
    Off,
}

/// What the agent does when something else changes what it manages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Drift {
    /// It undoes the change.
    #[default]
    Revert,
    /// It marks the node as degraded.
    Degrade,
    /// It only reports the change.
    Report,
}

/// Whether the agent reboots a machine when a change needs that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Strategy {
    #[default]
    IfRequired,
    Never,
}

/// The reboot settings that a pool or a PoolPolicy sets. The pool overrides its policy, which
/// overrides the dialect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RebootSettings {
    pub strategy: Option<Strategy>,
    pub min_interval_seconds: Option<u32>,
}

/// A disruption rule: what to do when something that it matches changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule {
    #[serde(rename = "subject")]
    pub target: RuleTarget,
    pub action: Action,
    pub jobs: Vec<UnitJob>,
}

/// What a disruption rule matches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RuleTarget {
    /// A pattern for a path, or for a directory above it.
    Path(String),
    /// A pattern for a unit's name.
    Unit(String),
    /// Any change to users or groups.
    Accounts,
}

/// Something to do after a change is written: an operation on a systemd unit, or a program to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnitJob {
    #[serde(rename = "verb")]
    pub op: UnitOp,
    /// The unit, or the program to run. In a rule, an empty name stands for the unit that changed.
    pub name: String,
}

/// The operation of a [`UnitJob`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum UnitOp {
    DaemonReload,
    Start,
    Stop,
    Reload,
    Restart,
    /// Reloads the unit, unless it is not running or the machine does not have it.
    TryReload,
    /// Restarts the unit, unless it is not running or the machine does not have it.
    TryRestart,
    /// Runs a program.
    Run,
}

impl UnitJob {
    pub fn new(op: UnitOp, name: &str) -> Self {
        Self {
            op,
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for UnitJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.op {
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
