//! Which pods a drain evicts, and what stands in its way. Nothing is ever forced.

use std::collections::HashMap;
use std::fmt;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The uid of what would replace it, or else its own name.
    pub family: String,
    pub is_mirror: bool,
    pub is_of_daemon_set: bool,
    pub has_finished: bool,
    pub is_terminating: bool,
    /// If it were evicted and could run nowhere else, nobody would lift the cordon. It restarts with its node.
    pub is_controller: bool,
}

/// Where the dialects differ.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DrainOptions {
    pub evicts_finished: bool,
    pub spared_namespace: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PodAction {
    Leave,
    Evict,
    /// It is shutting down, and a reboot would cut that short.
    Await,
}

impl Pod {
    pub fn treatment(&self, manner: DrainOptions) -> PodAction {
        let is_spared = self.is_mirror
            || self.is_controller
            || manner.spared_namespace == Some(&self.namespace);
        let stays = if self.has_finished {
            !manner.evicts_finished
        } else {
            self.is_of_daemon_set
        };
        match (is_spared || stays, self.is_terminating) {
            (true, _) => PodAction::Leave,
            (false, true) => PodAction::Await,
            (false, false) => PodAction::Evict,
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The pods that each family had on the node when the drain first saw it there.
#[derive(Default)]
pub(crate) struct InitialPods(HashMap<String, Vec<String>>);

impl InitialPods {
    /// One that comes back to a cordoned node tolerates that or is pinned there, and would come back for ever.
    pub fn without_replacements(&mut self, mut pods: Vec<Pod>) -> Vec<Pod> {
        let new = Vec::from_iter(pods.iter().filter(|pod| !self.0.contains_key(&pod.family)));
        new.into_iter().for_each(|pod| {
            self.0
                .entry(pod.family.clone())
                .or_default()
                .push(pod.uid.clone())
        });
        pods.retain(|pod| self.0[&pod.family].contains(&pod.uid));
        pods
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub is_done: bool,
    pub failed_attempts: u32,
    pub obstacle: Option<DrainBlocker>,
}

/// The gravest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DrainBlocker {
    Budget {
        pod: String,
        namespace: String,
        budget: String,
    },
    Refusal {
        pod: String,
        reason: String,
    },
    Unlisted {
        reason: String,
    },
    Unshielded {
        reason: String,
    },
    Terminating {
        pod: String,
    },
}

/// Follows "the drain of node N".
impl fmt::Display for DrainBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget {
                pod,
                namespace,
                budget,
            } => {
                write!(
                    f,
                    "is blocked: the disruption budget {namespace}/{budget} allows no eviction of pod {pod}"
                )
            }
            Self::Refusal { pod, reason } => write!(f, "cannot evict pod {pod}: {reason}"),
            Self::Unlisted { reason } => write!(f, "cannot list its pods: {reason}"),
            Self::Unshielded { reason } => {
                write!(f, "cannot keep its Machine from remediation: {reason}")
            }
            Self::Terminating { pod } => write!(f, "waits for pod {pod} to terminate"),
        }
    }
}
