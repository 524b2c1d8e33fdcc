//! Where the keys for tokens are kept: a file beside the certificates, or a Secret.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::api::pilotlight::stored::{KEYS_SECRET as SECRET, secret_value};
use crate::boot::token::{Keys, TokenOwner};
use crate::k8s::calls::Call;
use crate::k8s::kubernetes::{self, Cache};
use crate::sys::disk::{locked, write_durably};
use crate::sys::warn_once::WarnOnce;
use crate::tls::{authority, config, pem};

const FILE: &str = "tokens.key";
const POLL: Duration = Duration::from_millis(200);
const TRIES: usize = 5;

#[derive(Clone)]
pub(crate) enum KeyStore {
    /// The server's `--certs-dir`.
    Directory(PathBuf),
    /// The Secret in the client's namespace.
    Cluster(Client),
}

impl fmt::Display for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(directory) => {
                let path = directory.join(FILE);
                write!(
                    f,
                    "{}",
                    std::path::absolute(&path).unwrap_or(path).display()
                )
            }
            Self::Cluster(client) => {
                write!(f, "the Secret {}/{SECRET}", client.default_namespace())
            }
        }
    }
}

impl KeyStore {
    /// The result is empty if no key has been made yet.
    pub async fn read(&self) -> Result<Keys> {
        match self {
            Self::Directory(directory) => read_file(&directory.join(FILE)),
            Self::Cluster(client) => Ok(self.fetch_secret(client).await?.0),
        }
    }

    /// Reads the keys, and makes a first one if there is none.
    pub async fn ensure(&self) -> Result<Keys> {
        let keys = self.read().await?;
        if !keys.is_empty() {
            return Ok(keys);
        }
        let secret = config::random()?;
        // Another process may have made one in the meantime.
        let keys = self
            .update(|keys| {
                if keys.is_empty() {
                    keys.rotated(secret, Timestamp::now())
                } else {
                    keys
                }
            })
            .await?;
        tracing::info!("made a key for tokens in {self}");
        Ok(keys)
    }

    pub async fn rotate(&self) -> Result<Keys> {
        let secret = config::random()?;
        self.update(|keys| keys.rotated(secret, Timestamp::now()))
            .await
    }

    pub async fn revoke(&self, owner: TokenOwner<'_>) -> Result<()> {
        if self.read().await?.is_empty() {
            bail!(
                "nothing was revoked, because {self} does not exist; give the server's --certs-dir or --kubeconfig"
            );
        }
        self.update(|keys| keys.with_revoked(owner)).await?;
        Ok(())
    }

    async fn update(&self, change: impl Fn(Keys) -> Keys) -> Result<Keys> {
        let client = match self {
            Self::Cluster(client) => client,
            Self::Directory(directory) => {
                let _lock = locked(directory)?;
                let keys = change(read_file(&directory.join(FILE))?);
                authority::keep_keys_out_of_git(directory)?;
                write_durably(&directory.join(FILE), &keys.to_text(), 0o600)?;
                return Ok(keys);
            }
        };
        for _ in 0..TRIES {
            let (old_keys, mut secret) = self.fetch_secret(client).await?;
            let exists = !old_keys.is_empty();
            let keys = change(old_keys);
            secret["data"][FILE] = STANDARD.encode(keys.to_text()).into();
            let call = if exists {
                Call::replace(format!("{}/{SECRET}", secrets_url(client)), secret)
            } else {
                Call::create(secrets_url(client), secret)
            };
            match call.send::<Value>(client).await {
                Ok(_) => return Ok(keys),
                Err(failure) if failure.is_stale_write() && !failure.is_not_found() => {}
                Err(failure) => bail!("cannot use {self}: {failure}"),
            }
        }
        bail!("{self} keeps changing")
    }

    /// Returns the keys and the Secret. If there is no Secret, it returns no keys and a new one.
    async fn fetch_secret(&self, client: &Client) -> Result<(Keys, Value)> {
        match Call::get(format!("{}/{SECRET}", secrets_url(client)))
            .send::<Value>(client)
            .await
        {
            Ok(secret) => Ok((read_secret(&secret)?, secret)),
            Err(failure) if failure.is_not_found() => Ok((
                Keys::default(),
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}}),
            )),
            Err(failure) => bail!("cannot use {self}: {failure}"),
        }
    }
}

fn secrets_url(client: &Client) -> String {
    format!("/api/v1/namespaces/{}/secrets", client.default_namespace())
}

fn read_file(path: &Path) -> Result<Keys> {
    if path
        .symlink_metadata()
        .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    {
        return Ok(Keys::default());
    }
    Keys::read(&pem::read(path)?).map_err(|why| anyhow!("cannot use {}: {why}", path.display()))
}

fn read_secret(secret: &Value) -> Result<Keys> {
    let text = secret_value(secret, FILE).unwrap_or_default();
    Keys::read(&String::from_utf8_lossy(&text))
        .map_err(|why| anyhow!("cannot use the Secret {SECRET}: {why}"))
}

/// Keys that cannot be read are no keys, so no token is good.
fn publish(sender: &watch::Sender<Option<Keys>>, read: Result<Keys>, said: &mut WarnOnce) {
    said.about(
        read.as_ref()
            .err()
            .map(|error| format!("{error:#}; no token is taken")),
    );
    sender.send_replace(Some(read.unwrap_or_default()));
}

/// None until they have been read.
pub(crate) fn watch_directory(directory: PathBuf) -> watch::Receiver<Option<Keys>> {
    let (sender, receiver) = watch::channel(None);
    let path = directory.join(FILE);
    let mut said = WarnOnce::default();
    publish(&sender, read_file(&path), &mut said);
    tokio::spawn(async move {
        while !sender.is_closed() {
            tokio::time::sleep(POLL).await;
            publish(&sender, read_file(&path), &mut said);
        }
    });
    receiver
}

/// While the API server is away, the last ones stay in use.
pub(crate) fn watch_cluster(client: Client) -> watch::Receiver<Option<Keys>> {
    let (sender, receiver) = watch::channel(None);
    let own = Config::default().fields(&format!("metadata.name={SECRET}"));
    let mut events = kubernetes::watch(Api::<Secret>::default_namespaced(client), own).boxed();
    tokio::spawn(async move {
        let mut secrets = Cache::default();
        let mut said = WarnOnce::default();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => secrets.apply(event, |secret| json!(secret)),
                Err(error) if error.is_forbidden() => {
                    publish(
                        &sender,
                        Err(anyhow!("cannot watch the Secret {SECRET}: {error}")),
                        &mut said,
                    );
                    continue;
                }
                Err(_) => continue,
            }
            if secrets.has_synced {
                publish(
                    &sender,
                    secrets
                        .objects
                        .get(SECRET)
                        .map_or_else(|| Ok(Keys::default()), read_secret),
                    &mut said,
                );
            }
        }
    });
    receiver
}
