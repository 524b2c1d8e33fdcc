//! The checks that need a cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde_json::Value;

use super::{Finding, of_pending_requests, of_pointer, of_zincati};
use crate::api::{Dialect, OWN_KINDS, Said, user_data};
use crate::rollout::{Fleet, Node, Phase, Place, Wish};
use crate::source::kubernetes;
use crate::source::overview::fleet_of;
use crate::source::reader::Reader;

const NAMED: usize = 5;
/// An agent takes up an order within a second or so.
const ORDER_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
const APPLY_CRDS: &str = "run `pilotlight crds | kubectl apply -f -`, with `--api lite` for that dialect";

pub(crate) async fn of_cluster(client: Client, chosen: Option<Dialect>) -> Result<Vec<Finding>> {
    if let Err(error) = kubernetes::request(client.apiserver_version()).await {
        let remedy = "check --kubeconfig and --context with `kubectl version`";
        return Ok(vec![Finding::error("cluster", format!("the API server cannot be reached: {error}"), remedy)]);
    }
    let reader = match Reader::new(client, chosen).await {
        Ok(reader) => reader,
        Err(error) => return Ok(vec![Finding::error("crds", format!("{error:#}"), APPLY_CRDS)]),
    };
    let mut all = Vec::new();
    let outcomes = [
        ("crds", definitions(&reader).await),
        ("leader", leader(&reader).await),
        ("pools", pools(&reader).await),
        ("user-data", pointers(&reader).await),
    ];
    for (check, outcome) in outcomes {
        let unchecked =
            |error| Finding::warning(check, format!("not checked: {error:#}"), "run this as one who may read that");
        all.extend(outcome.unwrap_or_else(|error| vec![unchecked(error)]));
    }
    Ok(all)
}

async fn definitions(reader: &Reader) -> Result<Vec<Finding>> {
    let mut all = Vec::new();
    for kind in reader.dialect.kinds().iter().chain(&OWN_KINDS) {
        let url = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", kind.resource());
        let Some(stored) = reader.get(url).await? else {
            all.push(Finding::error("crds", format!("the CRD of {} is not installed", kind.name), APPLY_CRDS));
            continue;
        };
        let spec = |crd: &Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
        let lacking = lacking_field(&spec(&kind.crd()), &spec(&stored)).filter(|_| kind.group == OWN_KINDS[0].group);
        let message = |field| format!("the CRD of {} is of an older release, and drops spec.{field}", kind.name);
        all.extend(lacking.map(|field| Finding::error("crds", message(field), APPLY_CRDS)));
    }
    all.extend(all.is_empty().then(|| Finding::ok("crds", "all are installed")));
    Ok(all)
}

fn lacking_field(ours: &Value, stored: &Value) -> Option<String> {
    ours["properties"].as_object()?.iter().find_map(|(key, own)| match &stored["properties"][key] {
        Value::Null => Some(key.clone()),
        its => lacking_field(own, its).map(|inner| format!("{key}.{inner}")),
    })
}

/// It waits for a renewal, since the controller's clock may differ from this one.
async fn leader(reader: &Reader) -> Result<Vec<Finding>> {
    let renewal = async || {
        let spec = reader.lease().await?.unwrap_or_default()["spec"].take();
        anyhow::Ok(
            spec["holderIdentity"]
                .as_str()
                .filter(|it| !it.is_empty())
                .map(|it| (it.to_owned(), spec["renewTime"].clone())),
        )
    };
    let first = renewal().await?;
    for _ in (0..24).filter(|_| first.is_some()) {
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        if let Some((holder, _)) = renewal().await?.filter(|now| Some(now) != first.as_ref()) {
            return Ok(vec![Finding::ok("leader", format!("the controller {} leads", holder.escape_debug()))]);
        }
    }
    let namespace = reader.client.default_namespace();
    let remedy = format!("see `kubectl -n {namespace} logs deployment/pilotlight-controller`, or give its --namespace");
    Ok(vec![Finding::error("leader", format!("no controller renews the Lease in {namespace}"), remedy)])
}

async fn pools(reader: &Reader) -> Result<Vec<Finding>> {
    let (inventory, objects) = (reader.own_inventory().await?, reader.list(reader.dialect.pool_kind()).await?);
    let name = |pool: &Value| pool["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let revisions = |pool: &str| reader.dialect.revisions(objects.iter().find(|it| name(it) == pool)?).ok();
    let fleet = fleet_of(&inventory, reader.nodes().await?.into_iter(), None, revisions);
    let mut all = of_nodes(&fleet, Timestamp::now());
    let pending = fleet.nodes().filter_map(|(node, _)| match node.wish {
        Wish::MustNotReboot(reason) => Some((node.name.as_str(), reason)),
        _ => None,
    });
    all.extend(of_pending_requests(pending));
    for unused in inventory.unattached().into_iter().chain(inventory.access_conflicts()) {
        let place = unused.places.first().map(|place| format!("{} {}: ", place.kind, place.name)).unwrap_or_default();
        all.push(Finding::warning("manifests", format!("{place}{}", unused.message()), unused.help()));
    }
    for (pool, said) in objects.iter().map(|pool| (name(pool), Said::by(pool))) {
        let message = || format!("pool {pool} is degraded: {}", said.sentence.unwrap_or_default());
        all.extend(
            said.is_degraded.then(|| Finding::error("pools", message(), format!("see `pilotlight status {pool}`"))),
        );
        let is_here = |place: &Place| *place == Place::In(pool.clone());
        if let Some(target) = revisions(&pool)
            .and_then(|it| it.target)
            .filter(|_| fleet.nodes().any(|(node, place)| node.has_zincati && is_here(place)))
        {
            all.extend(reader.rendered(&target).await?.map(|(rendered, _)| of_zincati(&rendered)));
        }
    }
    Ok(all)
}

fn of_nodes(fleet: &Fleet, now: Timestamp) -> Vec<Finding> {
    let those = |test: &dyn Fn(&Node, &Place) -> bool| {
        let names =
            BTreeSet::from_iter(fleet.nodes().filter(|(node, place)| test(node, place)).map(|(node, _)| &*node.name));
        let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
        (!names.is_empty()).then(|| Vec::from_iter(names.into_iter().take(NAMED)).join(", ") + &more)
    };
    let is_unheard = |node: &Node, place: &Place| {
        let is_old = node.orders.since.is_some_and(|since| now.duration_since(since) > ORDER_PATIENCE);
        let ignores_order = node.has_order() && is_old && matches!(node.agent.phase, Phase::Done | Phase::Idle);
        *place != Place::Nowhere && (node.agent.phase == Phase::Silent || ignores_order)
    };
    let agents = those(&is_unheard).map(|names| {
        let remedy = "see whether the DaemonSet pilotlight-agent has a pod there, and what that logs";
        Finding::error("agents", format!("the agent is not reporting on {names}"), remedy)
    });
    let homeless = those(&|_, place| *place == Place::Nowhere).map(|names| {
        let remedy = "give them a pool's label, as with `kubectl label node NAME node-role.kubernetes.io/worker=`";
        Finding::warning("nodes", format!("no pool selects {names}"), remedy)
    });
    let contested = those(&|_, place| matches!(place, Place::Contested(_))).map(|names| {
        Finding::error(
            "nodes",
            format!("two pools select {names}"),
            "take one pool's label off; `pilotlight status` names both",
        )
    });
    let mut all = Vec::from_iter(homeless.into_iter().chain(contested));
    all.extend(all.is_empty().then(|| Finding::ok("nodes", "each is in one pool")));
    all.push(agents.unwrap_or_else(|| Finding::ok("agents", "each has reported")));
    all
}

async fn pointers(reader: &Reader) -> Result<Vec<Finding>> {
    let listed = reader.get(format!("/api/v1/secrets?labelSelector={}", user_data::LABEL)).await?.unwrap_or_default();
    let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
    let inventory = reader.own_inventory().await?;
    for secret in listed["items"].as_array().into_iter().flatten() {
        // A pool with no config, like `master` in a new cluster, is not served. One that has lost its configs
        // is reported as degraded.
        let pool = secret["metadata"]["ownerReferences"][0]["name"].as_str().unwrap_or_default();
        if inventory.manifests.require_configs(pool).is_err() {
            continue;
        }
        let text = ["userData", "value"].into_iter().find_map(|key| secret["data"][key].as_str()).unwrap_or_default();
        let [namespace, name] = ["namespace", "name"].map(|key| secret["metadata"][key].as_str().unwrap_or_default());
        if seen.insert(text) {
            let pointer = STANDARD.decode(text).unwrap_or_default();
            all.extend(tokio::task::block_in_place(|| of_pointer(&pointer, &format!("the Secret {namespace}/{name}"))));
        }
    }
    let remedy = "give the controller --url, and a pool a config; or check a pointer of your own with --user-data";
    all.extend(
        seen.is_empty().then(|| Finding::warning("user-data", "there is none, so the server was not tried", remedy)),
    );
    Ok(all)
}
