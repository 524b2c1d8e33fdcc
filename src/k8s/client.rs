//! Builds the client: which cluster to reach, with which credentials, and in which namespace.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use axum::http::{HeaderValue, header};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, Config};

use super::{TIMEOUT, kubeconfig, send};
use crate::api::core::labels::component_selector;

const USER_AGENT: &str = concat!("pilotlight/", env!("CARGO_PKG_VERSION"));

/// The user's choice of cluster and namespace.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClientOptions {
    /// The default is `$KUBECONFIG`, else the pod's service account, else `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. The default is its current one.
    pub context: Option<String>,
    /// The namespace that pilotlight is installed in.
    pub namespace: Option<String>,
}

impl ClientOptions {
    /// Returns a client whose default namespace is the given one, or else the context's.
    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("cannot use the kubeconfig")
    }

    /// Returns a client whose default namespace is the one that pilotlight is installed in, which
    /// is seldom the namespace of an operator's context.
    ///
    /// Fails if that namespace cannot be determined: a token key or a CA from another namespace
    /// would be useless to every machine.
    pub async fn installation_client(&self) -> Result<Client> {
        let client = self.client().await?;
        if self.namespace.is_some() {
            return Ok(client);
        }
        let namespaces = controller_namespaces(&client).await?;
        match namespaces.as_slice() {
            [] => Ok(client),
            [namespace] => {
                let options = Self {
                    namespace: Some(namespace.clone()),
                    ..self.clone()
                };
                options.client().await
            }
            _ => bail!(
                "pilotlight is installed in {}; choose one with --namespace",
                namespaces.join(" and ")
            ),
        }
    }

    /// Returns a client for a read-only command, which prefers pilotlight's namespace but also
    /// works without the objects in it.
    pub async fn read_only_client(&self) -> Result<Client> {
        match self.installation_client().await {
            Ok(client) => Ok(client),
            Err(_) => self.client().await,
        }
    }

    /// Returns the client's settings. In a pod they come from the service account, unless a
    /// kubeconfig or a context was asked for.
    pub async fn config(&self) -> Result<Config> {
        let wants_kubeconfig = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let mut config = match Config::incluster() {
            Ok(config) if !wants_kubeconfig => config,
            _ => {
                let path = self.kubeconfig.as_deref();
                kubeconfig::load(path, self.context.clone(), wants_kubeconfig).await?
            }
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.clone();
        }
        // kube's retries would hide an outage for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(TIMEOUT);
        let user_agent = HeaderValue::from_static(USER_AGENT);
        config.headers.push((header::USER_AGENT, user_agent));
        Ok(config)
    }
}

/// Returns the namespace of each Deployment of pilotlight's controller.
async fn controller_namespaces(client: &Client) -> Result<Vec<String>> {
    let selector = component_selector("controller");
    let params = ListParams::default().labels(&selector);
    let deployments = send(Api::<Deployment>::all(client.clone()).list(&params))
        .await
        .context("cannot tell which namespace pilotlight is installed in; give --namespace")?;
    let namespaces = deployments
        .into_iter()
        .filter_map(|deployment| deployment.metadata.namespace);
    Ok(namespaces.collect())
}
