//! Empties one node through the Eviction API. It ends only when the node is empty, or is dropped.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::cluster_api;
use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::rollout::drain::{DrainBlocker, DrainOptions, InitialPods, Pod, PodAction, Progress};

const POLL: Duration = Duration::from_millis(500);
const BLOCKED_POLL: Duration = Duration::from_secs(2);
/// The longest wait after an API server that was busy or silent, which is no verdict on the pod.
const PASSING: Duration = Duration::from_secs(5);

pub(crate) struct Drain {
    pub client: Client,
    pub node: String,
    pub machine: Option<(String, String)>,
    pub manner: DrainOptions,
    /// The wait after a refusal.
    pub retry: Duration,
    pub own_pod: Option<String>,
}

/// Each pod that could not be evicted, by its uid, and when to try again.
type Refusals = HashMap<String, (DrainBlocker, Instant)>;

impl Drain {
    pub async fn run(self, report: impl Fn(Progress)) {
        let mut progress = Progress::default();
        let mut refusals = Refusals::new();
        let mut is_shielded = false;
        let mut residents = InitialPods::default();
        while !progress.is_done {
            let before = progress.clone();
            if !is_shielded {
                let shield = cluster_api::shield(&self.client, self.machine.as_ref(), true).await;
                is_shielded = shield.is_ok();
                progress.obstacle = shield.err().map(|failure| DrainBlocker::Unshielded {
                    reason: failure.to_string(),
                });
            }
            if is_shielded {
                match self.pods().await {
                    Ok(pods) => {
                        self.advance(
                            residents.without_replacements(pods),
                            &mut refusals,
                            &mut progress,
                        )
                        .await
                    }
                    Err(failure) => {
                        progress.obstacle = Some(DrainBlocker::Unlisted {
                            reason: failure.to_string(),
                        })
                    }
                }
            }
            if progress != before {
                report(progress.clone());
            }
            sleep(
                if matches!(
                    progress.obstacle,
                    None | Some(DrainBlocker::Terminating { .. })
                ) {
                    POLL
                } else {
                    BLOCKED_POLL
                },
            )
            .await;
        }
    }

    async fn advance(&self, mut pods: Vec<Pod>, refusals: &mut Refusals, progress: &mut Progress) {
        pods.retain(|pod| pod.treatment(self.manner) != PodAction::Leave);
        refusals.retain(|uid, _| {
            pods.iter()
                .any(|pod| pod.uid == *uid && !pod.is_terminating)
        });
        let attempt = async |pod: &Pod| {
            let is_due = match refusals.get(&pod.uid) {
                Some((obstacle, retry)) => {
                    *retry <= Instant::now() || self.has_lifted(obstacle).await
                }
                None => true,
            };
            if is_due {
                Some((pod.uid.clone(), self.evict(pod).await))
            } else {
                None
            }
        };
        let attempts: Vec<_> = join_all(pods.iter().filter(|pod| !pod.is_terminating).map(attempt))
            .await
            .into_iter()
            .flatten()
            .collect();
        progress.failed_attempts +=
            u32::from(attempts.iter().any(|(_, refusal)| refusal.is_some()));
        for (uid, refusal) in attempts {
            match refusal {
                Some((obstacle, wait)) => refusals.insert(uid, (obstacle, Instant::now() + wait)),
                None => refusals.remove(&uid),
            };
        }
        let terminating =
            pods.iter()
                .filter(|pod| pod.is_terminating)
                .map(|pod| DrainBlocker::Terminating {
                    pod: pod.to_string(),
                });
        progress.obstacle = refusals
            .values()
            .map(|(obstacle, _)| obstacle.clone())
            .chain(terminating)
            .min();
        progress.is_done = pods.is_empty();
    }

    async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        let list: Value = Call::get(format!(
            "/api/v1/pods?fieldSelector=spec.nodeName%3D{}",
            self.node
        ))
        .send(&self.client)
        .await?;
        Ok(list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|pod| self.read(pod))
            .collect())
    }

    fn read(&self, pod: &Value) -> Pod {
        let mut pod = crate::api::core::pod::read(pod);
        pod.is_controller |= pod.namespace == self.client.default_namespace()
            && self.own_pod.as_ref() == Some(&pod.name);
        pod
    }

    /// With the pod's own grace period. Returns what stood in the way, and how long to wait.
    async fn evict(&self, pod: &Pod) -> Option<(DrainBlocker, Duration)> {
        let Pod {
            namespace,
            name,
            uid,
            ..
        } = pod;
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": {"preconditions": {"uid": uid}}});
        let call = Call::create(
            format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
            eviction,
        );
        let failure = call
            .send::<Value>(&self.client)
            .await
            .err()
            .filter(|failure| !failure.is_stale_write())?;
        let pod = pod.to_string();
        let namespace = namespace.clone();
        let is_verdict = match &failure {
            ApiError::Rejected(status) => status.code != 429,
            // The API server answers 500 for a pod under two budgets, and tells that from a fault only in words.
            ApiError::ServerError(status) => {
                status.message.contains("more than one PodDisruptionBudget")
            }
            ApiError::NoAnswer(_) | ApiError::NotInstalled => false,
        };
        Some(match budget_of(&failure) {
            Some(budget) => (
                DrainBlocker::Budget {
                    pod,
                    namespace,
                    budget: budget.to_owned(),
                },
                self.retry,
            ),
            None => {
                let wait = if is_verdict {
                    self.retry
                } else {
                    self.retry.min(PASSING)
                };
                (
                    DrainBlocker::Refusal {
                        pod,
                        reason: failure.to_string(),
                    },
                    wait,
                )
            }
        })
    }

    /// The wait after a refusal can be minutes, and reading the budget costs less than an eviction.
    async fn has_lifted(&self, obstacle: &DrainBlocker) -> bool {
        let DrainBlocker::Budget {
            namespace, budget, ..
        } = obstacle
        else {
            return false;
        };
        match Call::get(format!(
            "/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/{budget}"
        ))
        .send::<Value>(&self.client)
        .await
        {
            Ok(budget) => budget["status"]["disruptionsAllowed"].as_i64() > Some(0),
            Err(failure) => failure.is_not_found(),
        }
    }
}

/// The API server names it only in a sentence: "The disruption budget NAME needs …".
fn budget_of(failure: &ApiError) -> Option<&str> {
    let ApiError::Rejected(status) = failure else {
        return None;
    };
    let cause = status
        .details
        .as_ref()?
        .causes
        .iter()
        .find(|cause| cause.reason == "DisruptionBudget")?;
    cause
        .message
        .split_once("budget ")?
        .1
        .split([' ', ':'])
        .next()
}
