//! Finds out whether a node has come through its update: at the end of a trial, and during a soak.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::client::Away;
use crate::agent::os::{Root, checks};
use crate::agent::state::Proof;
use crate::api::{NodeObject, Protocol};
use crate::k8s::ApiError;
use crate::k8s::calls::{self, Call};
use crate::k8s::kubernetes::KubeArgs;
use crate::model::RolloutGuards;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub(super) struct Witness {
    access: KubeArgs,
    node: String,
    /// When the kubelet had last renewed its Lease, at the trial's first look.
    renewed: Option<Value>,
    /// The revision that is soaking, when its checks run next, and what they found last.
    soak: Option<(String, Instant, Health)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    /// A check has failed once, and has its timeout to pass. The soak does not end meanwhile.
    Unsure,
    Failed(String),
}

impl Witness {
    pub fn new(access: KubeArgs, node: &str) -> Self {
        Self {
            access,
            node: node.to_owned(),
            renewed: None,
            soak: None,
        }
    }

    pub fn end_trial(&mut self) {
        self.renewed = None;
    }

    /// What is still missing. It asks with a new client, since an open connection outlives many a broken network.
    pub async fn obstacle(
        &mut self,
        protocol: &Protocol,
        proof: Proof,
    ) -> Result<Option<&'static str>> {
        let client = self
            .access
            .client()
            .await
            .map_err(|error| Away(format!("{error:#}")))?;
        let away = |failure: ApiError| Away(format!("cannot reach the API server anew: {failure}"));
        let mut is_alive = true;
        // A Node stays Ready for most of a minute after its kubelet has died.
        if proof == Proof::Readiness {
            match Call::get(format!("{LEASES}/{}", self.node))
                .send::<Value>(&client)
                .await
            {
                Ok(lease) => {
                    let renewed = &lease["spec"]["renewTime"];
                    is_alive = self.renewed.get_or_insert_with(|| renewed.clone()) != renewed;
                }
                Err(failure @ ApiError::Rejected(_)) if !failure.is_throttled() => {}
                Err(failure) => return Err(away(failure).into()),
            }
        }
        let node = Call::get(calls::node_url(&self.node))
            .send::<NodeObject>(&client)
            .await
            .map_err(away)?;
        Ok(match proof {
            Proof::Readiness if !protocol.read_node(node).is_ready => {
                Some("the node was not Ready")
            }
            _ => (!is_alive).then_some("the kubelet had not renewed its Lease"),
        })
    }

    /// For a canary that runs this revision. Also gives when to ask again.
    pub fn soak(
        &mut self,
        root: &Root,
        safety: &RolloutGuards,
        revision: &str,
    ) -> (Health, Instant) {
        let known = self.soak.take().filter(|(its, ..)| its == revision);
        let (_, mut next, mut health) =
            known.unwrap_or((String::new(), Instant::now(), Health::Good));
        if next <= Instant::now() {
            health = match checks::first_failure(root, &safety.checks, health == Health::Unsure) {
                None => Health::Good,
                Some(_) if health == Health::Good => Health::Unsure,
                Some(reason) => Health::Failed(reason),
            };
            let pause = safety
                .canary
                .map_or(u32::MAX, |canary| canary.soak_seconds / 10)
                .clamp(1, 30);
            next = Instant::now()
                + Duration::from_secs(if health == Health::Unsure {
                    1
                } else {
                    pause.into()
                });
        }
        self.soak = Some((revision.to_owned(), next, health.clone()));
        (health, next)
    }
}
