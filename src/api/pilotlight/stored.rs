//! What pilotlight keeps in its own namespace.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub(crate) const AUTHORITY_SECRET: &str = "pilotlight-ca";
pub(crate) const KEYS_SECRET: &str = "pilotlight-token-keys";
pub(crate) const SIGHTINGS_MAP: &str = "pilotlight-sightings";
pub(crate) const LEASE: &str = "pilotlight-controller";
/// The namespace and name of the Lease that all controllers of a cluster share.
pub(crate) const CLUSTER_LEASE: (&str, &str) = ("kube-system", "pilotlight-leader");

pub(crate) fn secret_value(secret: &Value, key: &str) -> Option<Vec<u8>> {
    STANDARD.decode(secret["data"][key].as_str()?).ok()
}
