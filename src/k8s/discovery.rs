//! Finds out which CRDs a cluster has, and from them which dialect the cluster uses.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::Client;

use super::{ApiError, RETRY, send, send_optional};
use crate::api::{Dialect, Kind};
use crate::plan::kubelet::KubernetesVersion;
use crate::sys::warn_once::WarnOnce;

/// How often to look for a CRD that is not installed.
pub(crate) const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

const NO_POOL_CRD: &str =
    "no MachineConfigPool CRD is installed; run `pilotlight crds | kubectl apply -f -`";

/// Returns true if the cluster has the CRD of this kind.
pub(crate) async fn is_installed(client: &Client, kind: &Kind) -> Result<bool, ApiError> {
    let group = send_optional(client.list_api_group_resources(&kind.api_version())).await?;
    let Some(group) = group else {
        return Ok(false);
    };
    let mut resources = group.resources.iter();
    Ok(resources.any(|resource| resource.name == kind.plural))
}

/// Returns the dialect whose MachineConfigPool CRD is installed.
///
/// The inner error says why no dialect is known yet, and a retry may succeed. The outer error is
/// permanent: the cluster has both dialects, so the user must choose.
pub(crate) async fn detect_dialect(client: &Client) -> Result<Result<Dialect, String>> {
    let mut installed = Vec::new();
    for dialect in Dialect::ALL {
        match is_installed(client, dialect.pool_kind()).await {
            Ok(true) => installed.push(dialect),
            Ok(false) => {}
            Err(error) => return Ok(Err(error.to_string())),
        }
    }
    match installed[..] {
        [] => Ok(Err(NO_POOL_CRD.to_owned())),
        [dialect] => Ok(Ok(dialect)),
        _ => bail!("the cluster has the CRDs of both dialects; choose with --api openshift|lite"),
    }
}

/// Waits until the CRDs of one dialect are installed, and returns that dialect.
pub(crate) async fn wait_for_dialect(client: &Client) -> Result<Dialect> {
    let mut warning = WarnOnce::default();
    loop {
        match detect_dialect(client).await? {
            Ok(dialect) => return Ok(dialect),
            Err(reason) => warning.warn(format!("waiting for the cluster: {reason}")),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Returns the API server's release of Kubernetes, or None if it does not say.
pub(crate) async fn api_server_version(client: &Client) -> Option<KubernetesVersion> {
    let version = send(client.apiserver_version()).await.ok()?;
    KubernetesVersion::find(&version.git_version)
}
