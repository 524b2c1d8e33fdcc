//! A CertificateSigningRequest that was made with one of our bootstrap tokens.
//!
//! Kubernetes' signer parses the request again, with another parser. So only the exact form that a kubelet
//! sends is accepted, and nothing is left that the two could read differently.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;
use x509_parser::x509::X509Name;

use super::bootstrap::{Owner, SIGNER};
use crate::ignition::sha256;
use crate::model::is_object_name;

const NODE_USER: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
/// The DER of the object identifiers for a common name and an organization.
const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
const ORGANIZATION: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x0a];
/// The DER of an empty list of attributes. Extensions, such as alternative names, would be attributes.
const NO_ATTRIBUTES: &[u8] = &[0xa0, 0x00];

#[derive(Debug, Clone)]
pub(crate) struct CertificateRequest {
    pub name: String,
    pub uid: String,
    version: String,
    pub created: Timestamp,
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Kubelet {
    pub node: String,
    /// The SHA-256 of its public key.
    pub key: String,
}

impl CertificateRequest {
    /// Returns None for a request that was not made with one of our tokens. The API server fills in who made it.
    pub fn read(object: DynamicObject) -> Option<Self> {
        let spec = &object.data["spec"];
        if spec["signerName"] != SIGNER
            || !spec["username"].as_str()?.starts_with("system:bootstrap:")
        {
            return None;
        }
        let conditions = object.data["status"]["conditions"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let has = |kind: &str| conditions.iter().any(|condition| condition["type"] == kind);
        let state = if has("Denied") || has("Failed") {
            RequestState::Refused
        } else if has("Approved") {
            RequestState::Approved
        } else {
            RequestState::Pending
        };
        Some(Self {
            owner: Owner::of_groups(&texts(&spec["groups"]))?,
            kubelet: read_kubelet(spec),
            state,
            name: object.metadata.name?,
            uid: object.metadata.uid?,
            version: object.metadata.resource_version?,
            created: object.metadata.creation_timestamp?.0,
        })
    }

    /// The merge patch for the `approval` subresource. It applies only to this version of the request.
    pub fn verdict_patch(&self, denial: Option<&str>) -> Value {
        let (kind, reason, message) = match denial {
            Some(message) => ("Denied", "PilotlightDenied", message),
            None => (
                "Approved",
                "PilotlightApproved",
                "the bootstrap token is good for this name",
            ),
        };
        let condition =
            json!({"type": kind, "status": "True", "reason": reason, "message": message});
        json!({"metadata": {"resourceVersion": self.version}, "status": {"conditions": [condition]}})
    }
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}

fn read_kubelet(spec: &Value) -> Result<Kubelet, &'static str> {
    let mut usages = texts(&spec["usages"]);
    usages.retain(|usage| *usage != "key encipherment");
    usages.sort_unstable();
    if usages != ["client auth", "digital signature"] {
        return Err("its usages are not those of a kubelet's client certificate");
    }
    let unreadable = "it is not one certificate request in PEM";
    let bytes = spec["request"]
        .as_str()
        .and_then(only_pem_block)
        .ok_or(unreadable)?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&bytes) else {
        return Err(unreadable);
    };
    let info = &request.certification_request_info;
    let node = node_of(&info.subject)
        .ok_or("its subject is not exactly O=system:nodes and CN=system:node:NAME")?;
    const VERSION: &[u8] = &[0x02, 0x01, 0x00];
    if info.raw
        != der(
            0x30,
            &[
                VERSION,
                info.subject.as_raw(),
                info.subject_pki.raw,
                NO_ATTRIBUTES,
            ]
            .concat(),
        )
    {
        return Err("it asks for alternative names or other extensions");
    }
    Ok(Kubelet {
        node,
        key: sha256(info.subject_pki.raw),
    })
}

fn only_pem_block(encoded: &str) -> Option<Vec<u8>> {
    let text = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    let body = text
        .trim()
        .strip_prefix("-----BEGIN CERTIFICATE REQUEST-----")?;
    let body = body.strip_suffix("-----END CERTIFICATE REQUEST-----")?;
    STANDARD.decode(body.replace(['\r', '\n'], "")).ok()
}

fn node_of(subject: &X509Name<'_>) -> Option<String> {
    let common_name = subject.iter_common_name().next()?;
    let organization = subject.iter_organization().next()?;
    let user = common_name.as_str().ok()?;
    let attribute = |identifier: &[u8], tag: u32, text: &str| {
        let value = der(u8::try_from(tag).ok()?, text.as_bytes());
        Some(der(0x31, &der(0x30, &[identifier, &value].concat())))
    };
    let name = attribute(COMMON_NAME, common_name.attr_value().tag().0, user)?;
    let group = attribute(ORGANIZATION, organization.attr_value().tag().0, NODES_GROUP)?;
    let is_exact = [[&*group, &*name], [&*name, &*group]]
        .iter()
        .any(|both| der(0x30, &both.concat()) == subject.as_raw());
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
        read_kubelet(&json!({"request": STANDARD.encode(pem), "usages": usages}))
            .map(|kubelet| kubelet.node)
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
