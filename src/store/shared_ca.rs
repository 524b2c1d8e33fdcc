//! The CA that an installation's replicas share. The controller makes it once, in a Secret that no manifest owns.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use super::keys::KeyStore;
use crate::api::pilotlight::stored::{AUTHORITY_SECRET, secret_value};
use crate::k8s::calls::Call;
use crate::k8s::kubernetes::RETRY;
use crate::sys::disk::write_durably;
use crate::sys::warn_once::WarnOnce;
use crate::tls::authority::{self, CA_CERTIFICATE, CA_KEY};
use crate::tls::pem;

/// The certificate and the key, in PEM. They have the keys of any TLS Secret, so that `kubectl` can make one.
pub(crate) async fn read(client: &Client) -> Result<Option<[String; 2]>> {
    let secret = match Call::get(format!("{}/{AUTHORITY_SECRET}", secrets(client)))
        .send::<Value>(client)
        .await
    {
        Err(failure) if failure.is_not_found() => return Ok(None),
        secret => secret.with_context(|| format!("cannot read the Secret {AUTHORITY_SECRET}"))?,
    };
    let text = |key: &str| String::from_utf8(secret_value(&secret, key)?).ok();
    let pair = text("tls.crt")
        .zip(text("tls.key"))
        .map(<[String; 2]>::from);
    pair.map(Some)
        .with_context(|| format!("the Secret {AUTHORITY_SECRET} lacks tls.crt or tls.key"))
}

fn secrets(client: &Client) -> String {
    format!("/api/v1/namespaces/{}/secrets", client.default_namespace())
}

/// Of two controllers that both try, one is refused, and reads the other's next time.
async fn make(client: &Client) -> Result<()> {
    let [certificate, key] = authority::new_pair(Timestamp::now())?;
    let metadata = json!({"name": AUTHORITY_SECRET});
    let data = json!({"tls.crt": certificate, "tls.key": key});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "stringData": data});
    match Call::create(secrets(client), secret)
        .send::<Value>(client)
        .await
    {
        Err(failure) if !failure.is_stale_write() || failure.is_not_found() => {
            Err(failure).context("cannot store the CA")
        }
        _ => Ok(()),
    }
}

/// Waits until there is one. With `makes`, that and the key for tokens are made if need be.
pub(crate) async fn copy_into(directory: &Path, client: &Client, makes: bool) -> Result<()> {
    let attempt = async || {
        if makes {
            KeyStore::Cluster(client.clone()).ensure().await?;
            if read(client).await?.is_none() {
                make(client).await?;
            }
        }
        read(client)
            .await?
            .context("the controller has not made it yet")
    };
    let mut complaint = WarnOnce::default();
    let [certificate, key] = loop {
        match attempt().await {
            Ok(pair) => break pair,
            Err(error) => complaint.about(Some(format!("waiting for the CA: {error:#}"))),
        }
        tokio::time::sleep(RETRY).await;
    };
    let path = directory.join(CA_KEY);
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    ensure!(
        !path.exists() || bare(&pem::read(&path)?) == bare(&key),
        "{} is the key of another CA than the cluster's; give an empty --certs-dir, or start a new pod",
        path.display()
    );
    write_durably(&path, &key, 0o600)?;
    write_durably(&directory.join(CA_CERTIFICATE), &certificate, 0o644)
}
