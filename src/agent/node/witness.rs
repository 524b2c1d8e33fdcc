//! Finds out whether a node has come through its update: at the end of a trial, and during a soak.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::cluster::Away;
use crate::agent::host::{Root, checks};
use crate::agent::state::Proof;
use crate::api::{NodeObject, Protocol};
use crate::model::Safety;
use crate::source::calls::{Call, Failure};
use crate::source::kubernetes::Access;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub(super) struct Witness {
    access: Access,
    node: String,
    /// When the kubelet had last renewed its Lease, at the trial's first look.
    renewed: Option<Value>,
    /// The revision that is soaking, when its checks run next, and how they failed last.
    soak: Option<(String, Instant, Option<String>)>,
}

impl Witness {
    pub fn new(access: Access, node: &str) -> Self {
        Self { access, node: node.to_owned(), renewed: None, soak: None }
    }

    pub fn end_trial(&mut self) {
        self.renewed = None;
    }

    /// What is still missing. It asks with a new client, since an open connection outlives many a broken network.
    pub async fn obstacle(&mut self, protocol: &Protocol, proof: Proof) -> Result<Option<&'static str>> {
        let client = self.access.client().await.map_err(|error| Away(format!("{error:#}")))?;
        let away = |failure: Failure| Away(format!("cannot reach the API server anew: {failure}"));
        let mut is_alive = true;
        // A Node stays Ready for most of a minute after its kubelet has died.
        if proof == Proof::Readiness {
            match Call::get(format!("{LEASES}/{}", self.node)).send::<Value>(&client).await {
                Ok(lease) => {
                    let renewed = &lease["spec"]["renewTime"];
                    is_alive = self.renewed.get_or_insert_with(|| renewed.clone()) != renewed;
                }
                Err(failure @ Failure::Refused(_)) if !failure.is_busy() => {}
                Err(failure) => return Err(away(failure).into()),
            }
        }
        let node = Call::get(format!("/api/v1/nodes/{}", self.node)).send::<NodeObject>(&client).await.map_err(away)?;
        Ok(match proof {
            Proof::Readiness if !protocol.read_node(node).is_ready => Some("the node was not Ready"),
            _ => (!is_alive).then_some("the kubelet had not renewed its Lease"),
        })
    }

    /// For a canary that runs this revision. Gives the check that fails, and when to ask again.
    pub fn soak(&mut self, root: &Root, safety: &Safety, revision: &str) -> (Option<String>, Instant) {
        let known = self.soak.take().filter(|(its, ..)| its == revision);
        let (next, failure) = match known {
            Some((_, next, failure)) if Instant::now() < next => (next, failure),
            known => {
                // Once it has failed, waiting for it again would only delay the order to go back.
                let is_patient = known.is_none_or(|(.., failure)| failure.is_none());
                let failure = checks::first_failure(root, &safety.checks, is_patient);
                let pause = safety.canary.map_or(u32::MAX, |canary| canary.soak_seconds / 10).clamp(1, 30);
                (Instant::now() + Duration::from_secs(pause.into()), failure)
            }
        };
        self.soak = Some((revision.to_owned(), next, failure.clone()));
        (failure, next)
    }
}
