//! Empties one node through the Eviction API.
//!
//! A drain never forces a pod out and never gives up. It ends when the node is empty, or when its
//! future is dropped.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{EvictParams, ListParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::cluster_api::{self, Remediation};
use crate::api::core::pod::PodObject;
use crate::k8s::{ApiError, delete_if_uid, post_params, send};
use crate::rollout::drain::{
    DrainBlocker, DrainOptions, DrainProgress, InitialPods, Pod, PodAction,
};

const POLL: Duration = Duration::from_millis(500);
const BLOCKED_POLL: Duration = Duration::from_secs(2);
/// The longest wait after an API server was busy or silent, which says nothing about the pod.
const TRANSIENT_RETRY: Duration = Duration::from_secs(5);

pub(super) struct Drain {
    pub client: Client,
    pub node: String,
    /// The namespace and name of the node's Cluster API Machine.
    pub machine: Option<(String, String)>,
    pub options: DrainOptions,
    /// The wait after an eviction was refused.
    pub retry: Duration,
    /// The pod that the controller runs in, which is never evicted.
    pub controller_pod: Option<String>,
}

/// What a drain has learnt so far.
#[derive(Default)]
struct DrainState {
    progress: DrainProgress,
    remediation_is_skipped: bool,
    initial_pods: InitialPods,
    /// By the pod's UID.
    failed_evictions: HashMap<String, FailedEviction>,
}

struct FailedEviction {
    blocker: DrainBlocker,
    retry_at: Instant,
}

enum Eviction {
    /// The pod was evicted, or is gone already.
    Done,
    Failed(FailedEviction),
    /// An earlier attempt failed, and it is too soon for another.
    NotDue,
}

impl Drain {
    /// Drains the node, and calls `report` whenever the progress changes.
    pub async fn run(self, report: impl Fn(DrainProgress)) {
        let mut state = DrainState::default();
        while !state.progress.is_done {
            let before = state.progress.clone();
            if let Err(blocker) = self.step(&mut state).await {
                state.progress.blocker = Some(blocker);
            }
            if state.progress != before {
                report(state.progress.clone());
            }
            let pause = match state.progress.blocker {
                None | Some(DrainBlocker::Terminating { .. }) => POLL,
                Some(_) => BLOCKED_POLL,
            };
            sleep(pause).await;
        }
    }

    /// Makes one round of evictions. Fails if the round cannot even begin.
    async fn step(&self, state: &mut DrainState) -> Result<(), DrainBlocker> {
        if !state.remediation_is_skipped {
            cluster_api::set_remediation(&self.client, self.machine.as_ref(), Remediation::Skip)
                .await
                .map_err(|error| DrainBlocker::SkipRemediationFailed {
                    reason: error.to_string(),
                })?;
            state.remediation_is_skipped = true;
        }
        let pods = self
            .list_pods()
            .await
            .map_err(|error| DrainBlocker::ListFailed {
                reason: error.to_string(),
            })?;
        let mut pods = state.initial_pods.without_replacements(pods);
        pods.retain(|pod| pod.drain_action(self.options) != PodAction::Skip);
        self.evict_all(&pods, state).await;

        let failures = state.failed_evictions.values();
        let refused = failures.map(|failure| failure.blocker.clone());
        let terminating = pods.iter().filter(|pod| pod.is_terminating);
        let awaited = terminating.map(|pod| DrainBlocker::Terminating {
            pod: pod.to_string(),
        });
        state.progress.blocker = refused.chain(awaited).min();
        state.progress.is_done = pods.is_empty();
        Ok(())
    }

    async fn list_pods(&self) -> Result<Vec<Pod>, ApiError> {
        let api: Api<PodObject> = Api::all(self.client.clone());
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let mut pods = Vec::new();
        for object in send(api.list(&on_node)).await? {
            let mut pod = object.to_model();
            pod.is_controller |= pod.namespace == self.client.default_namespace()
                && self.controller_pod.as_ref() == Some(&pod.name);
            pods.push(pod);
        }
        Ok(pods)
    }

    /// Evicts all pods that are due, at once, and records the failures.
    async fn evict_all(&self, pods: &[Pod], state: &mut DrainState) {
        let running: Vec<&Pod> = pods.iter().filter(|pod| !pod.is_terminating).collect();
        let failures = &mut state.failed_evictions;
        failures.retain(|uid, _| running.iter().any(|pod| pod.uid == *uid));

        let mut attempts = Vec::new();
        for pod in &running {
            attempts.push(self.evict_if_due(pod, failures.get(&pod.uid)));
        }
        let evictions = join_all(attempts).await;

        let mut any_failed = false;
        for (pod, eviction) in running.into_iter().zip(evictions) {
            match eviction {
                Eviction::Done => {
                    failures.remove(&pod.uid);
                }
                Eviction::Failed(failure) => {
                    failures.insert(pod.uid.clone(), failure);
                    any_failed = true;
                }
                Eviction::NotDue => {}
            }
        }
        if any_failed {
            state.progress.failed_attempts += 1;
        }
    }

    async fn evict_if_due(&self, pod: &Pod, last_failure: Option<&FailedEviction>) -> Eviction {
        if let Some(failure) = last_failure
            && failure.retry_at > Instant::now()
            && !self.budget_has_room(&failure.blocker).await
        {
            return Eviction::NotDue;
        }
        match self.evict(pod).await {
            Ok(()) => Eviction::Done,
            Err(error) if error.is_stale_write() => Eviction::Done,
            Err(error) => Eviction::Failed(self.classify(pod, &error)),
        }
    }

    /// Evicts this pod with its own grace period, and not a later pod of the same name.
    async fn evict(&self, pod: &Pod) -> Result<(), ApiError> {
        let api: Api<core::Pod> = Api::namespaced(self.client.clone(), &pod.namespace);
        let params = EvictParams {
            delete_options: Some(delete_if_uid(&pod.uid)),
            post_options: post_params(),
        };
        send(api.evict(&pod.name, &params)).await?;
        Ok(())
    }

    /// Works out what has blocked an eviction, and when to try again.
    fn classify(&self, pod: &Pod, error: &ApiError) -> FailedEviction {
        if let Some(budget) = blocking_budget(error) {
            return FailedEviction {
                blocker: DrainBlocker::Budget {
                    pod: pod.to_string(),
                    namespace: pod.namespace.clone(),
                    budget: budget.to_owned(),
                },
                retry_at: Instant::now() + self.retry,
            };
        }
        let wait = if is_transient(error) {
            self.retry.min(TRANSIENT_RETRY)
        } else {
            self.retry
        };
        FailedEviction {
            blocker: DrainBlocker::EvictionFailed {
                pod: pod.to_string(),
                reason: error.to_string(),
            },
            retry_at: Instant::now() + wait,
        }
    }

    /// Returns true if `blocker` is a disruption budget that now allows an eviction, or is gone.
    ///
    /// The wait after a refusal can be minutes, and reading the budget costs less than an eviction.
    async fn budget_has_room(&self, blocker: &DrainBlocker) -> bool {
        let DrainBlocker::Budget {
            namespace, budget, ..
        } = blocker
        else {
            return false;
        };
        let api: Api<PodDisruptionBudget> = Api::namespaced(self.client.clone(), namespace);
        match send(api.get(budget)).await {
            Ok(budget) => budget
                .status
                .is_some_and(|status| status.disruptions_allowed > 0),
            Err(error) => error.is_not_found(),
        }
    }
}

/// Returns true if an eviction failed because of the API server's state, and not the pod's.
fn is_transient(error: &ApiError) -> bool {
    match error {
        ApiError::Rejected(_) => error.is_throttled(),
        // For a pod under two budgets the API server answers 500, and only the message tells that
        // from an internal error.
        ApiError::ServerError(status) => {
            !status.message.contains("more than one PodDisruptionBudget")
        }
        ApiError::NoAnswer(_) | ApiError::NotInstalled => true,
    }
}

/// The name of the disruption budget that has refused an eviction.
///
/// The API server gives the name only in a sentence: "The disruption budget NAME needs …".
fn blocking_budget(error: &ApiError) -> Option<&str> {
    let ApiError::Rejected(status) = error else {
        return None;
    };
    let causes = &status.details.as_ref()?.causes;
    let cause = causes
        .iter()
        .find(|cause| cause.reason == "DisruptionBudget")?;
    let (_, rest) = cause.message.split_once("budget ")?;
    rest.split([' ', ':']).next()
}
