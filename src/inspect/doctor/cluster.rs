//! The checks that need a cluster: its CRDs, its leader, its pools and the pools' user data.
//!
//! A check that the user may not run becomes a warning, and the others still run.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{
    Finding, check_boot_files, check_host, check_pending_requests, check_pointer, check_updater,
    nodes,
};
use crate::api::core::user_data;
use crate::api::{Dialect, HOST, OWN_KINDS, POLICY, StoredStatus};
use crate::inspect::pool_revisions;
use crate::k8s;
use crate::k8s::reader::ClusterReader;
use crate::lifecycle::stage::HostFacts;
use crate::manifests::loaded::LoadedManifests;
use crate::plan::Machines;
use crate::render;
use crate::rollout::{Fleet, HostTarget, OsUpdater};
use crate::status::hosts::HostObject;
use crate::status::pools::build_fleet;
use crate::store::hosts::HostStore;

const APPLY_CRDS: &str =
    "run `pilotlight crds | kubectl apply -f -`, with `--api lite` for that dialect";
/// The Lease is read this many times, a quarter of a second apart, while waiting for a renewal.
const LEASE_POLLS: usize = 24;

pub(crate) async fn check_cluster(
    client: Client,
    dialect: Option<Dialect>,
) -> Result<Vec<Finding>> {
    if let Err(error) = k8s::send_optional(client.apiserver_version()).await {
        let message = format!("the API server cannot be reached: {error}");
        let remedy = "check --kubeconfig and --context with `kubectl version`";
        return Ok(vec![Finding::error("cluster", message, remedy)]);
    }
    let reader = match ClusterReader::new(client, dialect).await {
        Ok(reader) => reader,
        Err(error) => {
            return Ok(vec![Finding::error(
                "crds",
                format!("{error:#}"),
                APPLY_CRDS,
            )]);
        }
    };
    let mut results = vec![
        ("crds", check_crds(&reader).await),
        ("leader", check_leader(&reader).await),
    ];
    match reader.stored_manifests().await {
        Ok(loaded) => {
            results.push(("pools", check_pools(&reader, &loaded).await));
            results.push(("user-data", check_user_data(&reader, &loaded).await));
            let assets = HostStore::Cluster(reader.client.clone()).assets().await;
            let boot_files = assets.map(|assets| check_boot_files(&loaded, &assets));
            results.push(("boot-files", boot_files));
        }
        Err(error) => {
            for check in ["pools", "user-data"] {
                results.push((check, Err(anyhow!("{error:#}"))));
            }
        }
    }
    let mut findings = Vec::new();
    for (check, result) in results {
        match result {
            Ok(found) => findings.extend(found),
            Err(error) => {
                let remedy = "run this command as a user who may read those objects";
                findings.push(Finding::warning(
                    check,
                    format!("not checked: {error:#}"),
                    remedy,
                ));
            }
        }
    }
    Ok(findings)
}

/// Checks that every CRD is installed, and that our own have all the fields of this release.
async fn check_crds(reader: &ClusterReader) -> Result<Vec<Finding>> {
    let crds = Api::<CustomResourceDefinition>::all(reader.client.clone());
    let mut findings = Vec::new();
    for kind in reader.dialect.kinds().iter().chain(&OWN_KINDS) {
        let Some(installed) = reader.get_object(&crds, &kind.crd_name()).await? else {
            let message = format!("the CRD of {} is not installed", kind.name);
            findings.push(Finding::error("crds", message, APPLY_CRDS));
            continue;
        };
        // The other kinds' CRDs may be those of the operator that we replace.
        if kind.group != POLICY.group {
            continue;
        }
        let current = serde_json::from_value(kind.crd())?;
        if let Some(field) = missing_field(
            &spec_schema(current).unwrap_or_default(),
            &spec_schema(installed).unwrap_or_default(),
        ) {
            let message = format!(
                "the CRD of {} is from an older release, and drops spec.{field}",
                kind.name
            );
            findings.push(Finding::error("crds", message, APPLY_CRDS));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("crds", "all CRDs are installed"));
    }
    Ok(findings)
}

fn spec_schema(crd: CustomResourceDefinition) -> Option<JSONSchemaProps> {
    let version = crd.spec.versions.into_iter().next()?;
    version
        .schema?
        .open_api_v3_schema?
        .properties?
        .remove("spec")
}

/// Returns the path of the first field that `wanted` has and `installed` lacks.
fn missing_field(wanted: &JSONSchemaProps, installed: &JSONSchemaProps) -> Option<String> {
    for (key, wanted_field) in wanted.properties.as_ref()? {
        let Some(installed_field) = installed
            .properties
            .as_ref()
            .and_then(|fields| fields.get(key))
        else {
            return Some(key.clone());
        };
        if let Some(inner) = missing_field(wanted_field, installed_field) {
            return Some(format!("{key}.{inner}"));
        }
    }
    None
}

/// Checks that a controller leads. It waits to see a renewal, since the controller's clock may differ from ours.
async fn check_leader(reader: &ClusterReader) -> Result<Vec<Finding>> {
    if let Some(first) = last_renewal(reader).await? {
        for _ in 0..LEASE_POLLS {
            tokio::time::sleep(Duration::from_millis(250)).await;
            if let Some(latest) = last_renewal(reader).await?
                && latest != first
            {
                let message = format!(
                    "the controller {} is the leader",
                    latest.holder.escape_debug()
                );
                return Ok(vec![Finding::ok("leader", message)]);
            }
        }
    }
    let namespace = reader.client.default_namespace();
    let message = format!("no controller renews the Lease in {namespace}");
    let remedy = format!(
        "see `kubectl -n {namespace} logs deployment/pilotlight-controller`, or give its --namespace"
    );
    Ok(vec![Finding::error("leader", message, remedy)])
}

#[derive(PartialEq)]
struct Renewal {
    holder: String,
    time: Option<MicroTime>,
}

/// Returns None if nobody holds the Lease.
async fn last_renewal(reader: &ClusterReader) -> Result<Option<Renewal>> {
    let spec = reader
        .leader_lease()
        .await?
        .and_then(|lease| lease.spec)
        .unwrap_or_default();
    let holder = spec.holder_identity.filter(|holder| !holder.is_empty());
    Ok(holder.map(|holder| Renewal {
        holder,
        time: spec.renew_time,
    }))
}

/// Checks the nodes, the manifests and the status of each pool.
async fn check_pools(reader: &ClusterReader, loaded: &LoadedManifests) -> Result<Vec<Finding>> {
    let pools = reader.objects(reader.dialect.pool_kind()).await?;
    let revisions = pool_revisions(reader, &pools);
    let nodes = reader.nodes().await?;
    let fleet = build_fleet(
        loaded,
        nodes.into_iter(),
        None,
        |pool| revisions.get(pool).cloned(),
        |host| Some(host.own_overlay.name.clone()),
    );

    let mut findings = nodes::check(&fleet, Timestamp::now());
    let pending = fleet
        .nodes()
        .filter_map(|(node, _)| match node.host_target {
            HostTarget::MustNotReboot(reason) if node.host_outage.is_none() => {
                Some((node.name.as_str(), reason))
            }
            _ => None,
        });
    findings.extend(check_pending_requests(pending));
    findings.extend(check_hosts(reader, loaded, &fleet).await?);
    findings.extend(check_references(loaded));
    for pool in &pools {
        let name = &pool.name_any();
        let status = StoredStatus::from_pool(&pool.data);
        if status.is_degraded {
            let message = format!(
                "pool {name} is degraded: {}",
                status.message.unwrap_or_default()
            );
            findings.push(Finding::error(
                "pools",
                message,
                format!("see `pilotlight status {name}`"),
            ));
        }
        if let Some(target) = revisions.get(name).and_then(|pool| pool.target.as_ref()) {
            findings.extend(check_updaters(reader, loaded, &fleet, name, target).await?);
        }
    }
    Ok(findings)
}

async fn check_hosts(
    reader: &ClusterReader,
    loaded: &LoadedManifests,
    fleet: &Fleet,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for object in reader.objects(&HOST).await? {
        let name = object.name_any();
        let Some(host) = loaded.hosts.all.get(&name) else {
            continue;
        };
        let state = HostObject::new(object).state;
        let facts = HostFacts::in_cluster(host, &loaded.manifests, &state, fleet.node(&name));
        let report = facts.stage(Timestamp::now());
        findings.extend(check_host(&name, report.stage, report.detail.as_deref()));
    }
    Ok(findings)
}

/// Warns of objects that belong to no pool, and of policies that are more open than their pool can be.
fn check_references(loaded: &LoadedManifests) -> Vec<Finding> {
    let mut findings = Vec::new();
    for diagnostic in loaded
        .unattached()
        .into_iter()
        .chain(loaded.access_conflicts())
    {
        let message = match diagnostic.locations.first() {
            Some(object) => format!("{} {}: {}", object.kind, object.name, diagnostic.message()),
            None => diagnostic.message().to_owned(),
        };
        findings.push(Finding::warning("manifests", message, diagnostic.help()));
    }
    findings
}

/// Checks each OS updater that a node of the pool has, against the config that such nodes apply.
async fn check_updaters(
    reader: &ClusterReader,
    loaded: &LoadedManifests,
    fleet: &Fleet,
    pool: &str,
    target: &str,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for updater in [OsUpdater::Zincati, OsUpdater::Locksmith] {
        let nodes = fleet
            .members(pool)
            .filter(|node| node.os_updater == Some(updater));
        let Some(machines) = Machines::of(nodes.map(|node| node.takes_base)) else {
            continue;
        };
        let Some((mut rendered, _)) = reader.rendered(target).await? else {
            continue;
        };
        // The base turns the updater off only on the nodes that take it.
        if machines.has_others {
            render::remove_join_config(&mut rendered);
        }
        findings.push(check_updater(updater, &rendered, loaded));
    }
    Ok(findings)
}

/// Follows each distinct pointer config in the user data Secrets that the controller writes.
async fn check_user_data(reader: &ClusterReader, loaded: &LoadedManifests) -> Result<Vec<Finding>> {
    let secrets = Api::<Secret>::all(reader.client.clone());
    let secrets = k8s::send(secrets.list(&ListParams::default().labels(user_data::LABEL))).await?;
    let mut findings = Vec::new();
    let mut checked_pointers = BTreeSet::new();
    for secret in secrets {
        // A pool with no config, like `master` in a new cluster, is not served. One that has lost
        // its configs is reported as degraded.
        let mut pools = secret.owner_references().iter();
        if pools.any(|pool| loaded.manifests.require_configs(&pool.name).is_err()) {
            continue;
        }
        let origin = format!(
            "the Secret {}/{}",
            secret.namespace().unwrap_or_default(),
            secret.name_any()
        );
        let mut data = secret.data.unwrap_or_default();
        // Machine API reads the first key, and Cluster API the second.
        let pointer = data
            .remove("userData")
            .or(data.remove("value"))
            .unwrap_or_default()
            .0;
        if checked_pointers.insert(pointer.clone()) {
            findings.extend(tokio::task::block_in_place(|| {
                check_pointer(&pointer, &origin)
            }));
        }
    }
    if checked_pointers.is_empty() {
        let message = "there is no user data Secret, so the server was not tested";
        let remedy = "give the controller --url, and a pool a config; or check a \
                      pointer of your own with --user-data";
        findings.push(Finding::warning("user-data", message, remedy));
    }
    Ok(findings)
}
