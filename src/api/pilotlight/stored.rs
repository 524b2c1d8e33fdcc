//! The state that pilotlight stores: the names of its objects in a cluster, the format version of
//! its JSON documents, and the state in a Host's status. `docs/formats.md` describes the formats.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::lifecycle::progress::HostState;
use crate::model::SecretMarks;

/// The Secret with the CA that an installation's replicas share.
pub(crate) const CA_SECRET: &str = "pilotlight-ca";
/// The Secret with the keys that sign tokens.
pub(crate) const KEYS_SECRET: &str = "pilotlight-token-keys";
/// The Secret with the key for the marks of secrets.
pub(crate) const MARK_KEY_SECRET: &str = "pilotlight-mark-key";
/// The ConfigMap that records when each machine last contacted a server.
pub(crate) const LAST_SEEN_MAP: &str = "pilotlight-sightings";
/// The Lease that the controllers of one installation compete for.
pub(crate) const LEASE: &str = "pilotlight-controller";
/// The namespace and name of the Lease that all controllers of a cluster share.
pub(crate) const CLUSTER_LEASE: (&str, &str) = ("kube-system", "pilotlight-leader");

const FORMAT_VERSION: u32 = 1;

/// The document that tells which secrets a server or a controller has, by their marks.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StoredMarks {
    pub marks: SecretMarks,
}

/// Returns a document as JSON, with the format version added.
pub(crate) fn to_versioned(document: &impl Serialize) -> Value {
    let mut value = json!(document);
    value["version"] = FORMAT_VERSION.into();
    value
}

/// Reads a document that [`to_versioned`] wrote. Fails if it has another format version.
pub(crate) fn from_versioned<T: DeserializeOwned>(value: &Value) -> Result<T> {
    let version = value["version"].as_u64().context("it is damaged")?;
    ensure!(
        version == u64::from(FORMAT_VERSION),
        "it has format version {version}, which a later release wrote"
    );
    T::deserialize(value).ok().context("it is damaged")
}

/// Returns the status that stores `state` in the Host with this UID.
pub(crate) fn host_status(uid: Option<&str>, state: &HostState) -> Value {
    let mut status = to_versioned(state);
    status["uid"] = json!(uid);
    status
}

/// Reads the state in the status of the Host with this UID.
///
/// A status that was restored from a backup, or copied from another Host, records another UID. It
/// reads as the empty state, so that it cannot start an install.
pub(crate) fn host_state(uid: Option<&str>, status: &Value) -> Result<HostState> {
    #[derive(Default, Deserialize)]
    struct Header<'a> {
        version: Option<IgnoredAny>,
        uid: Option<&'a str>,
    }

    let header = Header::deserialize(status).unwrap_or_default();
    if header.version.is_none() || header.uid != uid {
        return Ok(HostState::default());
    }
    from_versioned(status).context("the Host's status cannot be used")
}

/// Returns the error that the controller has recorded in a Host's status.
pub(crate) fn host_error(status: &Value) -> Option<String> {
    #[derive(Deserialize)]
    struct Status {
        #[serde(rename = "fault")]
        error: Option<String>,
    }

    Status::deserialize(status).ok()?.error
}

/// The overlay that the controller has built for a Host. A Host's status has this only if the overlay
/// is more than what the Host itself sets.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, Deserialize)]
pub(crate) struct BuiltOverlay {
    pub name: String,
    /// The hash of what the overlay took from the Host, which shows whether it is out of date.
    pub inputs: String,
}

/// Returns the overlay that the controller has recorded in a Host's status.
pub(crate) fn built_overlay(status: &Value) -> Option<BuiltOverlay> {
    BuiltOverlay::deserialize(status.get("part")?).ok()
}

/// What the controller shows in a Host's status, for kubectl and for whoever waits for a drain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ShownStatus {
    pub stage: Option<String>,
    pub message: Option<String>,
    pub os: Option<String>,
    pub kubelet: Option<String>,
    pub drained_for: Option<Timestamp>,
}

/// Returns true if the status that the API server has stored lacks a field of the one that was sent.
pub(crate) fn has_lost_fields(sent: &Value, stored: &Value) -> bool {
    // An installation with the CRD of the first release still works until it needs a newer field.
    let essential = [
        "boot",
        "outage",
        "parked",
        "claim",
        "retired",
        "refusedLogin",
    ];
    let is_lost = |key: &&str| !sent[key].is_null() && stored[key].is_null();
    essential.iter().any(is_lost)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: Option<&str> = Some("the-uid");

    fn status_with_install(stage: &str) -> Value {
        json!({
            "version": 1,
            "uid": UID,
            "install": {
                "id": 1,
                "stage": stage,
                "since": "1970-01-01T00:00:00Z",
                "expires": "1970-01-01T00:01:00Z",
                "machine": [],
                "disk": "/dev/sda",
                "wipe": false,
            },
        })
    }

    #[test]
    fn a_status_counts_only_for_the_host_that_it_was_written_to() {
        let state = host_state(UID, &status_with_install("armed")).unwrap();
        assert!(state.install.is_some());

        let status = host_status(UID, &state);
        assert_eq!(host_state(UID, &status).unwrap(), state);
        let copied = host_state(Some("another-uid"), &status).unwrap();
        assert_eq!(copied, HostState::default());
        assert_eq!(host_state(UID, &Value::Null).unwrap(), HostState::default());
    }

    #[test]
    fn a_status_of_a_later_format_is_an_error() {
        assert!(host_state(UID, &json!({"version": 2, "uid": UID})).is_err());
    }
}
