//! Builds the client: which cluster to reach, with which credentials, and in which namespace.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use axum::http::{HeaderValue, header};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, Config};

use super::{TIMEOUT, kubeconfig, send};
use crate::api::core::labels::component_selector;

const USER_AGENT: &str = concat!("pilotlight/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct ClientOptions {
    /// The cluster's kubeconfig [default: $KUBECONFIG, else the cluster that this runs in, else ~/.kube/config]
    #[arg(
        long,
        value_name = "FILE",
        env = "PILOTLIGHT_KUBECONFIG",
        global = true
    )]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", env = "PILOTLIGHT_CONTEXT", global = true)]
    pub context: Option<String>,

    /// pilotlight's own namespace [default: the context's; for a command that ends, the one that `install` has set up]
    #[arg(short, long, value_name = "NAME", env = "PILOTLIGHT_NAMESPACE", global = true, value_parser = super::kubernetes::namespace)]
    pub namespace: Option<String>,
}

impl ClientOptions {
    pub fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.namespace.is_some()
    }

    /// The flags that lead another command to this cluster and namespace.
    pub fn flags(&self, namespace: &str) -> Vec<OsString> {
        let mut flags = vec!["--namespace".into(), namespace.into()];
        if let Some(kubeconfig) = &self.kubeconfig {
            flags.extend(["--kubeconfig".into(), kubeconfig.into()]);
        }
        if let Some(context) = &self.context {
            flags.extend(["--context".into(), context.into()]);
        }
        flags
    }

    /// Returns a client whose default namespace is the given one, or else the context's.
    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("cannot use the kubeconfig")
    }

    /// Returns a client whose default namespace is the one that pilotlight is installed in, which
    /// is seldom the namespace of an operator's context.
    ///
    /// Fails if that namespace cannot be determined: a token key or a CA from another namespace
    /// would be useless to every machine.
    pub async fn installations_client(&self) -> Result<Client> {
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
    pub async fn readers_client(&self) -> Result<Client> {
        match self.installations_client().await {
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
