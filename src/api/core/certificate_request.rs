//! Reads a CertificateSigningRequest that was made with one of our bootstrap tokens.
//!
//! Kubernetes' signer parses the request again, with another parser. So we accept only the exact
//! form that a kubelet sends, which leaves nothing that the two could read differently.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Name;

use super::bootstrap::{Owner, SIGNER};
use crate::api::lenient::{self, or_default, valid_items};
use crate::ignition::sha256;
use crate::model::is_object_name;

const NODE_USER: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
/// The DER of the object identifiers for a common name and an organization.
const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
const ORGANIZATION: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x0a];
/// The DER of an empty list of attributes. Extensions, such as alternative names, would be
/// attributes.
const NO_ATTRIBUTES: &[u8] = &[0xa0, 0x00];
/// The DER of the one version that a request can have.
const REQUEST_VERSION: &[u8] = &[0x02, 0x01, 0x00];
const SEQUENCE_TAG: u8 = 0x30;
const SET_TAG: u8 = 0x31;

#[derive(Debug, Clone)]
pub(crate) struct CertificateRequest {
    pub name: String,
    pub uid: String,
    resource_version: String,
    pub created: Timestamp,
    /// The owner of the token that the request was made with.
    pub owner: Owner,
    pub state: RequestState,
    /// The error says why this is not a kubelet's request for its client certificate.
    pub kubelet: Result<Kubelet, &'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestState {
    Pending,
    Approved,
    /// The request was denied, or the signer failed.
    Refused,
}

/// The kubelet that a request is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Kubelet {
    pub node: String,
    /// The SHA-256 of the kubelet's public key.
    pub key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestSpec<'a> {
    #[serde(deserialize_with = "or_default")]
    signer_name: &'a str,
    /// The API server fills in `username` and `groups`, so the requester cannot forge them.
    #[serde(deserialize_with = "or_default")]
    username: &'a str,
    #[serde(borrow, deserialize_with = "valid_items")]
    groups: Vec<&'a str>,
    #[serde(borrow, deserialize_with = "valid_items")]
    usages: Vec<&'a str>,
    /// The request in PEM, encoded as base64.
    #[serde(deserialize_with = "or_default")]
    request: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestStatus {
    #[serde(deserialize_with = "valid_items")]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
}

impl RequestStatus {
    fn state(&self) -> RequestState {
        let has = |kind: &str| {
            self.conditions
                .iter()
                .any(|condition| condition.r#type == kind)
        };
        if has("Denied") || has("Failed") {
            RequestState::Refused
        } else if has("Approved") {
            RequestState::Approved
        } else {
            RequestState::Pending
        }
    }
}

impl CertificateRequest {
    /// Reads a request. Returns None for one that was not made with one of our tokens.
    pub fn read(object: DynamicObject) -> Option<Self> {
        let spec: RequestSpec<'_> = lenient::spec(&object.data);
        if spec.signer_name != SIGNER || !spec.username.starts_with("system:bootstrap:") {
            return None;
        }
        let status: RequestStatus = lenient::status(&object.data);
        Some(Self {
            owner: Owner::from_groups(&spec.groups)?,
            kubelet: read_kubelet(&spec),
            state: status.state(),
            name: object.metadata.name?,
            uid: object.metadata.uid?,
            resource_version: object.metadata.resource_version?,
            created: object.metadata.creation_timestamp?.0,
        })
    }

    /// Returns the merge patch for the `approval` subresource. It denies the request if there is a
    /// `denial` message, and approves it otherwise. It applies only to this version of the request.
    pub fn approval_patch(&self, denial: Option<&str>) -> Value {
        let condition = match denial {
            Some(message) => json!({
                "type": "Denied",
                "status": "True",
                "reason": "PilotlightDenied",
                "message": message,
            }),
            None => json!({
                "type": "Approved",
                "status": "True",
                "reason": "PilotlightApproved",
                "message": "the bootstrap token is good for this name",
            }),
        };
        json!({
            "metadata": {"resourceVersion": self.resource_version},
            "status": {"conditions": [condition]},
        })
    }
}

/// Checks that the request is a kubelet's for its client certificate, and says which kubelet's.
fn read_kubelet(spec: &RequestSpec<'_>) -> Result<Kubelet, &'static str> {
    let mut usages = spec.usages.clone();
    usages.retain(|usage| *usage != "key encipherment");
    usages.sort_unstable();
    if usages != ["client auth", "digital signature"] {
        return Err("its usages are not those of a kubelet's client certificate");
    }
    let unreadable = "it is not one certificate request in PEM";
    let bytes = decode_single_pem_block(spec.request).ok_or(unreadable)?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&bytes) else {
        return Err(unreadable);
    };
    let info = &request.certification_request_info;
    let node = node_name(&info.subject)
        .ok_or("its subject is not exactly O=system:nodes and CN=system:node:NAME")?;
    // Encode the request again from its subject and its key, to prove that it holds nothing else.
    let expected = [
        REQUEST_VERSION,
        info.subject.as_raw(),
        info.subject_pki.raw,
        NO_ATTRIBUTES,
    ];
    if info.raw != der(SEQUENCE_TAG, &expected.concat()) {
        return Err("it asks for alternative names or other extensions");
    }
    Ok(Kubelet {
        node,
        key: sha256(info.subject_pki.raw),
    })
}

/// Returns the DER in a base64-encoded PEM text that is one certificate request and nothing else.
fn decode_single_pem_block(encoded: &str) -> Option<Vec<u8>> {
    let text = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    let body = text
        .trim()
        .strip_prefix("-----BEGIN CERTIFICATE REQUEST-----")?;
    let body = body.strip_suffix("-----END CERTIFICATE REQUEST-----")?;
    STANDARD.decode(body.replace(['\r', '\n'], "")).ok()
}

/// Returns NAME if the subject is exactly `O=system:nodes` and `CN=system:node:NAME`, in either
/// order.
fn node_name(subject: &X509Name<'_>) -> Option<String> {
    let common_name = subject.iter_common_name().next()?;
    let organization = subject.iter_organization().next()?;
    let user = common_name.as_str().ok()?;
    let attribute = |identifier: &[u8], tag: u32, text: &str| {
        let value = der(u8::try_from(tag).ok()?, text.as_bytes());
        let pair = der(SEQUENCE_TAG, &[identifier, &value].concat());
        Some(der(SET_TAG, &pair))
    };
    let name = attribute(COMMON_NAME, common_name.attr_value().tag().0, user)?;
    let group = attribute(ORGANIZATION, organization.attr_value().tag().0, NODES_GROUP)?;
    let is_exact = [[&*group, &*name], [&*name, &*group]]
        .iter()
        .any(|both| der(SEQUENCE_TAG, &both.concat()) == subject.as_raw());
    let node = user.strip_prefix(NODE_USER)?;
    (is_exact && is_object_name(node)).then(|| node.to_owned())
}

/// Encodes one DER element.
fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<u8> = content
        .len()
        .to_be_bytes()
        .into_iter()
        .skip_while(|byte| *byte == 0)
        .collect();
    let mut element = vec![tag];
    if content.len() < 0x80 {
        element.push(length.first().copied().unwrap_or(0));
    } else {
        element.push(0x80 | length.len() as u8);
        element.extend(length);
    }
    element.extend(content);
    element
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    const USAGES: [&str; 2] = ["digital signature", "client auth"];

    fn pem(subject: &[(DnType, &str)], alternative_names: &[&str]) -> String {
        let names: Vec<String> = alternative_names
            .iter()
            .map(|name| (*name).to_owned())
            .collect();
        let mut parameters = CertificateParams::new(names).unwrap();
        parameters.distinguished_name = DistinguishedName::new();
        for (kind, text) in subject {
            parameters.distinguished_name.push(kind.clone(), *text);
        }
        parameters
            .serialize_request(&KeyPair::generate().unwrap())
            .unwrap()
            .pem()
            .unwrap()
    }

    fn subject<'a>(group: &'a str, user: &'a str) -> Vec<(DnType, &'a str)> {
        vec![
            (DnType::OrganizationName, group),
            (DnType::CommonName, user),
        ]
    }

    fn node(pem: &str, usages: &[&str]) -> Result<String, &'static str> {
        let spec = json!({"request": STANDARD.encode(pem), "usages": usages});
        read_kubelet(&lenient::decode(&spec)).map(|kubelet| kubelet.node)
    }

    #[test]
    fn a_kubelets_request_gives_its_nodes_name() {
        for name in ["a".to_owned(), vec!["a".repeat(60); 4].join(".")] {
            let request = pem(&subject(NODES_GROUP, &format!("system:node:{name}")), &[]);
            assert_eq!(node(&request, &USAGES), Ok(name.clone()));
            assert_eq!(
                node(
                    &request,
                    &["key encipherment", "digital signature", "client auth"]
                ),
                Ok(name)
            );
        }
    }

    #[test]
    fn any_other_request_is_not_a_kubelets() {
        let usual = subject(NODES_GROUP, "system:node:a");
        let good = pem(&usual, &[]);
        let with_a_unit = [usual.clone(), vec![(DnType::OrganizationalUnitName, "x")]].concat();
        let with_two_names = [
            usual.clone(),
            vec![(DnType::CustomDnType(vec![2, 5, 4, 3]), "system:node:b")],
        ]
        .concat();
        let with_two_groups = [
            usual.clone(),
            vec![(DnType::CustomDnType(vec![2, 5, 4, 10]), "admins")],
        ]
        .concat();
        for (request, reason) in [
            (
                pem(&subject("system:masters", "system:node:a"), &[]),
                "subject",
            ),
            (pem(&subject(NODES_GROUP, "admin"), &[]), "subject"),
            (pem(&subject(NODES_GROUP, "system:node:"), &[]), "subject"),
            (
                pem(&subject(NODES_GROUP, "system:node:a/../b"), &[]),
                "subject",
            ),
            (pem(&with_a_unit, &[]), "subject"),
            (pem(&with_two_names, &[]), "subject"),
            (pem(&with_two_groups, &[]), "subject"),
            (pem(&usual, &["example.com"]), "alternative names"),
            (pem(&usual, &["192.0.2.1"]), "alternative names"),
            (good.repeat(2), "PEM"),
            (String::new(), "PEM"),
        ] {
            assert!(
                node(&request, &USAGES).unwrap_err().contains(reason),
                "{request}"
            );
        }
        for usages in [
            &["client auth"][..],
            &["digital signature", "client auth", "server auth"],
            &[],
        ] {
            assert!(
                node(&good, usages).unwrap_err().contains("usages"),
                "{usages:?}"
            );
        }
    }
}
