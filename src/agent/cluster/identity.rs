//! The identity with which an agent reads its own node's configs.
//!
//! The DaemonSet's service account is the same on every node, so it may read no config. Its token names the pod's
//! node, and can be exchanged for a token of that node's own ServiceAccount. Credentials that are not refused,
//! such as a kubelet's, are used as they are.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Client;
use kube::config::AuthInfo;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::agent::os::Root;
use crate::api::core::grants::{NODES_NAMESPACE, TOKEN_SECONDS};
use crate::k8s::ApiError;
use crate::k8s::calls::Call;
use crate::k8s::kubernetes::KubeArgs;

/// A token is replaced well before its end.
const TOKEN_USE: Duration = Duration::from_secs(TOKEN_SECONDS * 3 / 4);
/// The kubelet keeps its certificate and key here, unless it is told otherwise.
const KUBELET_CREDENTIALS: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

pub(super) struct Identity {
    given: Client,
    access: KubeArgs,
    node: String,
    /// The client of the node's own ServiceAccount, and when its token was obtained.
    own: Mutex<Option<(Client, Instant)>>,
}

pub(super) fn is_forbidden(failure: &ApiError) -> bool {
    matches!(failure, ApiError::Rejected(status) if status.code == 403)
}

fn is_unauthorized(failure: &ApiError) -> bool {
    matches!(failure, ApiError::Rejected(status) if status.code == 401)
}

impl Identity {
    pub fn new(given: Client, access: KubeArgs, node: &str) -> Self {
        Self {
            given,
            access,
            node: node.to_owned(),
            own: Mutex::new(None),
        }
    }

    /// The client to read with now.
    pub async fn client(&self) -> Result<Client, ApiError> {
        let mut own = self.own.lock().await;
        if own
            .as_ref()
            .is_some_and(|(_, obtained)| obtained.elapsed() >= TOKEN_USE)
        {
            *own = self.exchange().await?;
        }
        Ok(own
            .as_ref()
            .map_or(&self.given, |(client, _)| client)
            .clone())
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, ApiError> {
        let failure = match Call::get(url.to_owned()).send(&self.client().await?).await {
            Err(failure) => failure,
            answer => return answer,
        };
        let mut own = self.own.lock().await;
        // A token is no longer taken once its ServiceAccount has been deleted and made again.
        let needs_token = if own.is_some() {
            is_unauthorized(&failure)
        } else {
            is_forbidden(&failure)
        };
        if !needs_token {
            return Err(failure);
        }
        *own = self.exchange().await?;
        let Some((client, _)) = own.clone() else {
            return Err(failure);
        };
        drop(own);
        Call::get(url.to_owned()).send(&client).await
    }

    /// A client with the kubelet's certificate, which Kubernetes lets list the pods of its own node.
    pub async fn kubelets_client(&self, root: &Root) -> Result<Client> {
        let pem = root
            .bytes(KUBELET_CREDENTIALS)?
            .with_context(|| format!("there is no {KUBELET_CREDENTIALS}"))?;
        let encoded = STANDARD.encode(pem);
        let user = AuthInfo {
            client_certificate_data: Some(encoded.clone()),
            client_key_data: Some(encoded.into()),
            ..AuthInfo::default()
        };
        self.client_of(user).await
    }

    /// Returns None if the given credentials may not be exchanged.
    async fn exchange(&self) -> Result<Option<(Client, Instant)>, ApiError> {
        let url = format!(
            "/api/v1/namespaces/{NODES_NAMESPACE}/serviceaccounts/{}/token",
            self.node
        );
        let spec = json!({"expirationSeconds": TOKEN_SECONDS});
        let request =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let asked = Instant::now();
        let answer: Value = match Call::create(url, request).send(&self.given).await {
            Err(failure) if is_forbidden(&failure) => return Ok(None),
            Err(failure) if failure.is_not_found() => {
                return Err(ApiError::NoAnswer(
                    "the controller has not made this node's ServiceAccount yet".to_owned(),
                ));
            }
            answer => answer?,
        };
        let token = answer["status"]["token"].as_str().unwrap_or_default();
        let user = AuthInfo {
            token: Some(token.into()),
            ..AuthInfo::default()
        };
        let client = self
            .client_of(user)
            .await
            .map_err(|error| ApiError::NoAnswer(format!("{error:#}")))?;
        Ok(Some((client, asked)))
    }

    async fn client_of(&self, user: AuthInfo) -> Result<Client> {
        let mut config = self.access.config().await?;
        config.auth_info = user;
        Client::try_from(config).context("cannot use the node's credentials")
    }
}
