//! Where the keys for tokens are kept: a file beside the certificates, or a Secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::calls::Call;
use super::kubernetes::{self, Mirror};
use crate::api::stored::{KEYS_SECRET as SECRET, secret_value};
use crate::boot::token::Keys;
use crate::complaint::Complaint;
use crate::disk::{locked, write_durably};
use crate::net::{authority, pem, tls};

const FILE: &str = "tokens.key";
const POLL: Duration = Duration::from_millis(200);

fn rotated(keys: &Keys) -> Result<Keys> {
    Ok(keys.rotated(tls::random()?, Timestamp::now()))
}

fn read_file(path: &Path) -> Result<Keys> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(Keys::default());
    }
    Keys::read(&pem::read(path)?).map_err(|why| anyhow!("cannot use {}: {why}", path.display()))
}

fn read_secret(secret: &Value) -> Result<Keys> {
    let text = secret_value(secret, FILE).unwrap_or_default();
    Keys::read(&String::from_utf8_lossy(&text)).map_err(|why| anyhow!("cannot use the Secret {SECRET}: {why}"))
}

/// The directory's keys. One is made if there is none, or if `rotates`.
pub(crate) fn in_directory(directory: &Path, rotates: bool) -> Result<Keys> {
    let path = directory.join(FILE);
    if let Some(keys) = Some(read_file(&path)?).filter(|keys| !keys.is_empty() && !rotates) {
        return Ok(keys);
    }
    // Two commands that start together must not each make a first key.
    let _lock = locked(directory)?;
    let mut keys = read_file(&path)?;
    if keys.is_empty() || rotates {
        authority::keep_keys_out_of_git(directory)?;
        keys = rotated(&keys)?;
        write_durably(&path, &keys.to_text(), 0o600)?;
    }
    Ok(keys)
}

/// The same, in the client's namespace.
pub(crate) async fn in_cluster(client: &Client, rotates: bool) -> Result<Keys> {
    let collection = format!("/api/v1/namespaces/{}/secrets", client.default_namespace());
    let cannot = |failure| anyhow!("cannot use the Secret {}/{SECRET}: {failure}", client.default_namespace());
    for _ in 0..5 {
        let (old, mut secret) = match Call::get(format!("{collection}/{SECRET}")).send::<Value>(client).await {
            Ok(secret) => (read_secret(&secret)?, secret),
            Err(failure) if failure.is_missing() => {
                (Keys::default(), json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}}))
            }
            Err(failure) => return Err(cannot(failure)),
        };
        if !old.is_empty() && !rotates {
            return Ok(old);
        }
        let keys = rotated(&old)?;
        secret["data"][FILE] = STANDARD.encode(keys.to_text()).into();
        let call = if old.is_empty() {
            Call::create(collection.clone(), secret)
        } else {
            Call::replace(format!("{collection}/{SECRET}"), secret)
        };
        match call.send::<Value>(client).await {
            Ok(_) => return Ok(keys),
            Err(failure) if failure.is_overtaken() && !failure.is_missing() => {}
            Err(failure) => return Err(cannot(failure)),
        }
    }
    None.with_context(|| format!("the Secret {SECRET} keeps changing"))
}

/// Keys that cannot be read are no keys, so no token is good.
fn publish(sender: &watch::Sender<Option<Keys>>, read: Result<Keys>, said: &mut Complaint) {
    said.about(read.as_ref().err().map(|error| format!("{error:#}; no token is taken")));
    sender.send_replace(Some(read.unwrap_or_default()));
}

/// None until they have been read.
pub(crate) fn watch_directory(directory: PathBuf) -> watch::Receiver<Option<Keys>> {
    let ((sender, receiver), path, mut said) = (watch::channel(None), directory.join(FILE), Complaint::default());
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
        let (mut secrets, mut said) = (Mirror::default(), Complaint::default());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => secrets.apply(event, |secret| json!(secret)),
                Err(error) if kubernetes::is_forbidden(&error) => {
                    publish(&sender, Err(anyhow!("cannot watch the Secret {SECRET}: {error}")), &mut said);
                    continue;
                }
                Err(_) => continue,
            }
            if secrets.is_filled {
                publish(
                    &sender,
                    secrets.objects.get(SECRET).map_or_else(|| Ok(Keys::default()), read_secret),
                    &mut said,
                );
            }
        }
    });
    receiver
}
