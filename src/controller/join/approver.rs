//! Approves or denies the kubelet certificates that are requested with our bootstrap tokens.
//!
//! A Host's token is good for that Host's name only. A pool's token is good only for a name that no Node and
//! no Host has. Requests are judged one at a time, on fresh reads, and each approval is recorded before it is
//! given, so that of two requests for one name only the first is approved.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, GroupVersionKind};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::watch;

use super::bootstrap_tokens::Joiners;
use super::records;
use crate::api::core::bootstrap::{Owner, SIGNER};
use crate::api::core::certificate_request::{CertificateRequest, Kubelet, RequestState};
use crate::api::pilotlight::join_record::{Approval, JoinRecord, StoredRecord};
use crate::api::{HOST, JOINED, NodeObject};
use crate::k8s::ApiError;
use crate::k8s::calls::{self, Call};
use crate::k8s::kubernetes::{self, Cache};
use crate::sys::warn_once::WarnOnce;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// After an approval, the name is kept this long for the kubelet that has the certificate to register its Node.
const RESERVATION: SignedDuration = SignedDuration::from_mins(15);
const RETRY: Duration = Duration::from_secs(2);

/// What the cluster has under the name that a kubelet asks for.
#[derive(Default)]
struct NameInUse {
    has_node: bool,
    /// The pool of the Host with this name.
    hosts_pool: Option<String>,
    earlier_approval: Option<Approval>,
}

pub(crate) async fn run(client: &Client, mut joiners: watch::Receiver<Joiners>) -> ! {
    _ = joiners.wait_for(|joiners| !joiners.pools.is_empty()).await;
    let kind = GroupVersionKind::gvk("certificates.k8s.io", "v1", "CertificateSigningRequest");
    let api = Api::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let mut events = kubernetes::watch(
        api,
        Config::default().fields(&format!("spec.signerName={SIGNER}")),
    )
    .boxed();
    let mut requests: Cache<Option<CertificateRequest>> = Cache::default();
    // The uids of the requests that need nothing more.
    let mut handled: HashSet<String> = HashSet::new();
    let mut complaint = WarnOnce::default();
    let mut must_retry = false;
    loop {
        let mut next = tokio::select! {
            event = events.next() => event,
            () = tokio::time::sleep(RETRY), if must_retry => None,
        };
        let mut trouble = None;
        let mut has_news = must_retry;
        while let Some(event) = next {
            match event {
                Ok(Event::Init) => requests.apply(Event::Init, CertificateRequest::read),
                Ok(event) => {
                    requests.apply(event, CertificateRequest::read);
                    has_news = true;
                }
                Err(error) => trouble = Some(format!("cannot watch certificate requests: {error}")),
            }
            next = events.next().now_or_never().flatten();
        }

        let mut ours: Vec<&CertificateRequest> = requests.objects.values().flatten().collect();
        ours.sort_by_key(|request| request.created);
        let present: HashSet<&String> = ours.iter().map(|request| &request.uid).collect();
        handled.retain(|uid| present.contains(uid));
        must_retry = false;
        for request in ours {
            if handled.contains(&request.uid) {
                continue;
            }
            match handle(client, request).await {
                Ok(()) => _ = handled.insert(request.uid.clone()),
                Err(error) => {
                    must_retry = true;
                    if !error.downcast_ref().is_some_and(ApiError::is_stale_write) {
                        trouble = Some(format!(
                            "cannot answer a node's certificate request: {error:#}"
                        ));
                    }
                }
            }
        }
        if has_news || trouble.is_some() {
            complaint.about(trouble);
        }
    }
}

async fn handle(client: &Client, request: &CertificateRequest) -> Result<()> {
    match (request.state, &request.kubelet) {
        (RequestState::Pending, Ok(kubelet)) => judge(client, request, kubelet).await,
        (RequestState::Pending, Err(reason)) => answer(client, request, Some(reason)).await,
        (RequestState::Approved, Ok(kubelet)) => {
            record_foreign_approval(client, request, kubelet).await
        }
        _ => Ok(()),
    }
}

async fn judge(client: &Client, request: &CertificateRequest, kubelet: &Kubelet) -> Result<()> {
    // The record is read before the Node, because its approval is cleared only once the Node exists.
    let (version, earlier) = read_record(client, &kubelet.node).await?.unzip();
    let node: Option<IgnoredAny> = get(client, calls::node_url(&kubelet.node)).await?;
    let host: Option<Value> = get(client, calls::url(&HOST, &kubelet.node)).await?;
    let in_use = NameInUse {
        has_node: node.is_some(),
        hosts_pool: host.map(|host| host["spec"]["pool"].as_str().unwrap_or_default().to_owned()),
        earlier_approval: earlier.as_ref().and_then(|record| record.approval.clone()),
    };
    let now = Timestamp::now();
    if let Some(reason) = denial(&request.owner, kubelet, &in_use, now) {
        return answer(client, request, Some(&reason)).await;
    }
    let record = JoinRecord {
        applied: earlier.and_then(|record| record.applied),
        ..new_record(request, kubelet, now)
    };
    records::store(client, &record, version.as_deref())
        .send::<IgnoredAny>(client)
        .await?;
    answer(client, request, None).await
}

/// Returns why the token's owner may not have a certificate for this kubelet, or None if it may.
fn denial(owner: &Owner, kubelet: &Kubelet, in_use: &NameInUse, now: Timestamp) -> Option<String> {
    let Owner { pool, host } = owner;
    let name = &kubelet.node;
    let is_reserved = |earlier: &Approval| {
        earlier.key != kubelet.key && now.duration_since(earlier.at) < RESERVATION
    };
    match host {
        Some(host) if host != name => Some(format!(
            "the token of the Host {host} is not good for the name {name}"
        )),
        Some(_) if in_use.hosts_pool.as_ref() != Some(pool) => {
            Some(format!("pool {pool} has no Host {name} any more"))
        }
        Some(_) => None,
        None if in_use.hosts_pool.is_some() => Some(format!(
            "{name} is a Host's name; provision its machine with the Host's own token (`pilotlight token {} --host {name}`)",
            in_use.hosts_pool.as_deref().unwrap_or(pool)
        )),
        None if in_use.has_node => Some(format!(
            "there is a Node {name} already; to let a machine take its name, delete the Node or declare a Host"
        )),
        None if in_use.earlier_approval.as_ref().is_some_and(is_reserved) => Some(format!(
            "another machine has just been given the name {name}"
        )),
        None => None,
    }
}

/// Records a request that someone else has approved, so that its Node gets the pool's labels too.
async fn record_foreign_approval(
    client: &Client,
    request: &CertificateRequest,
    kubelet: &Kubelet,
) -> Result<()> {
    if read_record(client, &kubelet.node).await?.is_some() {
        return Ok(());
    }
    // A Node that was there before the request keeps its labels.
    if let Some(NodeObject { metadata, .. }) = get(client, calls::node_url(&kubelet.node)).await? {
        let is_older = metadata
            .creation_timestamp
            .is_some_and(|created| created.0 < request.created);
        if is_older
            || metadata
                .annotations
                .is_some_and(|annotations| annotations.contains_key(JOINED))
        {
            return Ok(());
        }
    }
    let record = new_record(request, kubelet, request.created);
    records::store(client, &record, None)
        .send::<IgnoredAny>(client)
        .await?;
    Ok(())
}

fn new_record(request: &CertificateRequest, kubelet: &Kubelet, approved: Timestamp) -> JoinRecord {
    JoinRecord {
        node: kubelet.node.clone(),
        pool: request.owner.pool.clone(),
        is_host: request.owner.host.as_ref() == Some(&kubelet.node),
        approval: Some(Approval {
            key: kubelet.key.clone(),
            at: approved,
        }),
        applied: None,
    }
}

async fn answer(client: &Client, request: &CertificateRequest, denial: Option<&str>) -> Result<()> {
    // A request's name is whatever its maker chose.
    let name =
        percent_encoding::utf8_percent_encode(&request.name, percent_encoding::NON_ALPHANUMERIC);
    let call = Call::patch(
        format!("{REQUESTS}/{name}/approval"),
        request.verdict_patch(denial),
    );
    call.send::<IgnoredAny>(client).await?;
    let name = request.name.escape_debug();
    match denial {
        Some(reason) => tracing::warn!("denied the certificate request {name}: {reason}"),
        None => tracing::info!(
            "approved the certificate request {name}, for pool {}",
            request.owner.pool
        ),
    }
    Ok(())
}

/// Returns the node's record with its resource version.
async fn read_record(client: &Client, node: &str) -> Result<Option<(String, JoinRecord)>> {
    let Some(object) = get::<ConfigMap>(client, records::url(client, node)).await? else {
        return Ok(None);
    };
    let StoredRecord { version, record } = StoredRecord::read(object);
    let damaged = || {
        format!(
            "the ConfigMap {} cannot be read; delete it",
            JoinRecord::object_name(node)
        )
    };
    Ok(Some((version, record.with_context(damaged)?)))
}

async fn get<T: DeserializeOwned>(client: &Client, url: String) -> Result<Option<T>> {
    match Call::get(url).send(client).await {
        Err(failure) if failure.is_not_found() => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn is_approved(host: Option<&str>, in_use: NameInUse) -> bool {
        let owner = Owner {
            pool: "infra".to_owned(),
            host: host.map(str::to_owned),
        };
        denial(
            &owner,
            &Kubelet {
                node: "a".to_owned(),
                key: "own".to_owned(),
            },
            &in_use,
            NOW,
        )
        .is_none()
    }

    fn host_in(pool: &str) -> NameInUse {
        NameInUse {
            hosts_pool: Some(pool.to_owned()),
            ..NameInUse::default()
        }
    }

    #[test]
    fn a_hosts_token_is_good_for_its_name_while_the_host_is_in_its_pool() {
        assert!(is_approved(Some("a"), host_in("infra")));
        assert!(is_approved(
            Some("a"),
            NameInUse {
                has_node: true,
                ..host_in("infra")
            }
        ));
        assert!(!is_approved(Some("b"), host_in("infra")));
        assert!(!is_approved(Some("a"), host_in("worker")));
        assert!(!is_approved(Some("a"), NameInUse::default()));
    }

    #[test]
    fn a_pools_token_is_good_for_a_name_that_nothing_has_or_has_just_been_given() {
        let approved = |key: &str, minutes_ago| NameInUse {
            earlier_approval: Some(Approval {
                key: key.to_owned(),
                at: NOW - SignedDuration::from_mins(minutes_ago),
            }),
            ..NameInUse::default()
        };
        assert!(is_approved(None, NameInUse::default()));
        assert!(!is_approved(None, host_in("infra")));
        assert!(!is_approved(
            None,
            NameInUse {
                has_node: true,
                ..NameInUse::default()
            }
        ));
        assert!(!is_approved(None, approved("other", 14)));
        assert!(is_approved(None, approved("other", 16)));
        assert!(is_approved(None, approved("own", 0)));
    }
}
