//! Reads a BMC's credentials: the keys `username` and `password` of one secret, as Metal3 has them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use secrecy::SecretString;

use super::directory;
use crate::k8s::send_optional;
use crate::model::is_object_name;
use crate::sys::disk::io_error_text;

const USERNAME: &str = "username";
const PASSWORD: &str = "password";
/// The optional key with the CAs that sign the BMC's certificate.
const CA: &str = "ca.crt";

pub(crate) struct Credentials {
    pub username: String,
    pub password: SecretString,
    pub ca_pem: Option<Vec<u8>>,
    /// Changes whenever the secret is written, and tells nothing about its values.
    pub version: String,
}

pub(crate) enum CredentialSource {
    /// `--secrets-dir`, if it was given.
    Directory(Option<PathBuf>),
    /// The Secrets in the client's namespace.
    Cluster(Client),
}

impl CredentialSource {
    pub async fn read(&self, name: &str) -> Result<Credentials> {
        ensure!(
            is_object_name(name),
            "`bmc.credentialsName` is not a valid name for a secret"
        );
        let credentials = match self {
            Self::Directory(Some(path)) => from_directory(path, name),
            Self::Directory(None) => bail!("the BMC's credentials need --secrets-dir"),
            Self::Cluster(client) => from_cluster(client, name).await,
        };
        credentials.with_context(|| format!("cannot read the secret {name}"))
    }
}

fn from_directory(path: &Path, name: &str) -> Result<Credentials> {
    let root = path.canonicalize();
    let root = root.map_err(|error| anyhow!("{}: {}", path.display(), io_error_text(&error)))?;
    let read = |key: &str| {
        let value = directory::read(&root, &format!("{name}/{key}"), &[]);
        value.map_err(|reason| anyhow!("{key}: {reason}"))
    };
    // The versions are read first, so that none is ever newer than its value.
    let versions = [USERNAME, PASSWORD].map(|key| {
        let file = root.join(name).join(key).metadata().ok();
        file.map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
    });
    let has_ca = root.join(name).join(CA).exists();
    Ok(Credentials {
        username: as_text(USERNAME, &read(USERNAME)?)?,
        password: as_text(PASSWORD, &read(PASSWORD)?)?.into(),
        ca_pem: has_ca.then(|| read(CA)).transpose()?,
        version: format!("{versions:?}"),
    })
}

async fn from_cluster(client: &Client, name: &str) -> Result<Credentials> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let Some(secret) = send_optional(secrets.get(name)).await? else {
        bail!(
            "the namespace {} does not have it",
            client.default_namespace()
        );
    };
    let data = secret.data.unwrap_or_default();
    let read = |key: &str| match data.get(key) {
        Some(value) => as_text(key, &value.0),
        None => bail!("it has no key {key}"),
    };
    Ok(Credentials {
        username: read(USERNAME)?,
        password: read(PASSWORD)?.into(),
        ca_pem: data.get(CA).map(|value| value.0.clone()),
        version: secret.metadata.resource_version.unwrap_or_default(),
    })
}

/// `echo` and editors add white space, or a byte order mark, that would make a login fail.
fn as_text(key: &str, bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim();
    ensure!(!text.is_empty(), "{key} is empty");
    ensure!(
        !is_malformed && !text.contains(char::is_control),
        "{key} must be one line of text"
    );
    Ok(text.to_owned())
}
