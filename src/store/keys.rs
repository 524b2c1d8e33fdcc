//! Stores the keys that sign tokens, in a file beside the certificates or in a Secret, and lets a
//! server follow changes to them.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::sync::watch;

use super::update::{Put, StoredObject, update_with_retry};
use crate::api::pilotlight::stored::KEYS_SECRET;
use crate::boot::token::{Keys, TokenOwner};
use crate::k8s::{self, Cache, post_params, send, send_optional};
use crate::sys::disk::{lock_directory, write_durably};
use crate::sys::warn_once::WarnOnce;
use crate::tls::{authority, config, pem};

/// The name of the file, and of the key in the Secret.
const FILE_NAME: &str = "tokens.key";
/// How often a server reads the file again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Where the keys are kept. `Display` names the file or the Secret.
#[derive(Clone)]
pub(crate) enum KeyStore {
    /// A file in the server's `--certs-dir`.
    Directory(PathBuf),
    /// A Secret in the client's namespace.
    Cluster(Client),
}

impl fmt::Display for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(directory) => {
                let path = directory.join(FILE_NAME);
                let path = std::path::absolute(&path).unwrap_or(path);
                write!(f, "{}", path.display())
            }
            Self::Cluster(client) => KeysSecret(client).fmt(f),
        }
    }
}

impl KeyStore {
    /// Reads the keys. The result is empty if no key has been created yet.
    pub async fn read(&self) -> Result<Keys> {
        match self {
            Self::Directory(directory) => read_file(&directory.join(FILE_NAME)),
            Self::Cluster(client) => {
                let (_, keys) = KeysSecret(client).get().await?;
                Ok(keys)
            }
        }
    }

    /// Reads the keys, and creates the first one if there is none.
    pub async fn ensure(&self) -> Result<Keys> {
        let keys = self.read().await?;
        if !keys.is_empty() {
            return Ok(keys);
        }
        let new_key = config::random()?;
        let add_first_key = |keys: &Keys| {
            if keys.is_empty() {
                keys.rotated(new_key, Timestamp::now())
            } else {
                // Another process has created a key in the meantime.
                keys.clone()
            }
        };
        let keys = self.update(add_first_key).await?;
        tracing::info!("made a key for tokens in {self}");
        Ok(keys)
    }

    /// Adds a new key, which signs all tokens from now on.
    pub async fn rotate(&self) -> Result<Keys> {
        let new_key = config::random()?;
        self.update(|keys| keys.rotated(new_key, Timestamp::now()))
            .await
    }

    /// Revokes the tokens of one owner.
    pub async fn revoke(&self, owner: TokenOwner<'_>) -> Result<()> {
        ensure!(
            !self.read().await?.is_empty(),
            "nothing was revoked, because {self} does not exist; \
             give the server's --certs-dir or --kubeconfig"
        );
        self.update(|keys| keys.with_revoked(owner)).await?;
        Ok(())
    }

    /// Replaces the keys with the result of `change`, and returns the new keys.
    async fn update(&self, change: impl Fn(&Keys) -> Keys) -> Result<Keys> {
        match self {
            Self::Directory(directory) => {
                let _lock = lock_directory(directory)?;
                let path = directory.join(FILE_NAME);
                let keys = change(&read_file(&path)?);
                authority::keep_keys_out_of_git(directory)?;
                write_durably(&path, &keys.to_text(), 0o600)?;
                Ok(keys)
            }
            Self::Cluster(client) => {
                let replace = |keys: &mut Keys| {
                    *keys = change(keys);
                    keys.clone()
                };
                update_with_retry(&KeysSecret(client), replace).await
            }
        }
    }
}

/// The Secret that holds the keys, in the client's namespace.
struct KeysSecret<'a>(&'a Client);

impl KeysSecret<'_> {
    fn api(&self) -> Api<Secret> {
        Api::default_namespaced(self.0.clone())
    }
}

impl fmt::Display for KeysSecret<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}/{KEYS_SECRET}", self.0.default_namespace())
    }
}

impl StoredObject for KeysSecret<'_> {
    type Contents = Keys;
    /// The whole Secret, so that its other fields survive a write. None if it does not exist.
    type Original = Option<Secret>;

    async fn get(&self) -> Result<(Option<Secret>, Keys)> {
        let secret = send_optional(self.api().get(KEYS_SECRET))
            .await
            .map_err(|error| anyhow!("cannot use {self}: {error}"))?;
        let keys = read_secret(secret.as_ref())?;
        Ok((secret, keys))
    }

    async fn put(&self, original: Option<Secret>, keys: Keys) -> Result<Put> {
        let exists = original.is_some();
        let mut secret = original.unwrap_or_default();
        secret.metadata.name = Some(KEYS_SECRET.to_owned());
        let data = secret.data.get_or_insert_default();
        data.insert(FILE_NAME.to_owned(), ByteString(keys.to_text().into()));
        let written = if exists {
            send(self.api().replace(KEYS_SECRET, &post_params(), &secret)).await
        } else {
            send(self.api().create(&post_params(), &secret)).await
        };
        match written {
            Ok(_) => Ok(Put::Done),
            Err(error) if error.is_conflict() => Ok(Put::Conflict),
            Err(error) => bail!("cannot use {self}: {error}"),
        }
    }
}

/// Reads the keys in a file. A missing file has no keys, but a dangling link is an error.
fn read_file(path: &Path) -> Result<Keys> {
    if let Err(error) = path.symlink_metadata()
        && error.kind() == ErrorKind::NotFound
    {
        return Ok(Keys::default());
    }
    let text = pem::read(path)?;
    Keys::read(&text).map_err(|reason| anyhow!("cannot use {}: {reason}", path.display()))
}

/// Reads the keys in the Secret. A missing Secret has no keys.
fn read_secret(secret: Option<&Secret>) -> Result<Keys> {
    let Some(secret) = secret else {
        return Ok(Keys::default());
    };
    let text = match secret.data.as_ref().and_then(|data| data.get(FILE_NAME)) {
        Some(ByteString(bytes)) => String::from_utf8_lossy(bytes),
        None => "".into(),
    };
    Keys::read(&text).map_err(|reason| anyhow!("cannot use the Secret {KEYS_SECRET}: {reason}"))
}

/// Follows the keys in a directory. The receiver has them as soon as this returns.
pub(crate) fn watch_directory(directory: PathBuf) -> watch::Receiver<Option<Keys>> {
    let (mut publisher, receiver) = KeyPublisher::new();
    let path = directory.join(FILE_NAME);
    publisher.publish(read_file(&path));
    tokio::spawn(async move {
        while !publisher.sender.is_closed() {
            tokio::time::sleep(POLL_INTERVAL).await;
            publisher.publish(read_file(&path));
        }
    });
    receiver
}

/// Follows the keys in the Secret. The receiver holds None until they have been read. While the
/// API server is unreachable, it keeps the last keys.
pub(crate) fn watch_cluster(client: Client) -> watch::Receiver<Option<Keys>> {
    let (mut publisher, receiver) = KeyPublisher::new();
    let api = Api::<Secret>::default_namespaced(client);
    let mut events = k8s::watch(api, k8s::select_name(KEYS_SECRET)).boxed();
    tokio::spawn(async move {
        let mut secrets = Cache::default();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    secrets.apply(event, |secret| secret);
                    if secrets.has_synced {
                        publisher.publish(read_secret(secrets.objects.get(KEYS_SECRET)));
                    }
                }
                Err(error) if error.is_forbidden() => {
                    let error = anyhow!("cannot watch the Secret {KEYS_SECRET}: {error}");
                    publisher.publish(Err(error));
                }
                Err(_) => {}
            }
        }
    });
    receiver
}

/// Passes the keys to a server each time that they are read.
struct KeyPublisher {
    sender: watch::Sender<Option<Keys>>,
    warning: WarnOnce,
}

impl KeyPublisher {
    fn new() -> (Self, watch::Receiver<Option<Keys>>) {
        let (sender, receiver) = watch::channel(None);
        let warning = WarnOnce::default();
        (Self { sender, warning }, receiver)
    }

    /// Publishes the keys. After an error it publishes an empty set, so that no token is valid.
    fn publish(&mut self, keys: Result<Keys>) {
        match &keys {
            Ok(_) => self.warning.clear(),
            Err(error) => self
                .warning
                .warn(format!("{error:#}; no token is accepted")),
        }
        self.sender.send_replace(Some(keys.unwrap_or_default()));
    }
}
