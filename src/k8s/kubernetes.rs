//! Reaching a cluster: the client, the dialect that is installed, and watches that do not give up.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::calls::Call;
use super::{ApiError, TIMEOUT, kubeconfig, resource, send_optional};
use crate::api::{Dialect, Kind, POLICY};
use crate::install;
use crate::manifests::file::ParsedFile;
use crate::model::is_object_name;
use crate::sys::warn_once::WarnOnce;

/// Between attempts. It does not grow: a server that lags behind hands out old configs.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// A watch is renewed this often, which is when a connection that has died in silence shows.
const WATCH_SECONDS: u32 = 120;
/// For a page of a watch's list, which kube would await for ever. The API server gives up after a minute.
const PAGE: Duration = Duration::from_secs(65);

/// How often to look for a CRD that is not installed.
pub(crate) const DISCOVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, clap::Args)]
pub(crate) struct KubeArgs {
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
    #[arg(short, long, value_name = "NAME", env = "PILOTLIGHT_NAMESPACE", global = true, value_parser = namespace)]
    pub namespace: Option<String>,
}

pub(crate) fn namespace(text: &str) -> Result<String, &'static str> {
    let is_fit = is_object_name(text) && text.len() <= 63 && !text.contains('.');
    is_fit
        .then(|| text.to_owned())
        .ok_or("such a name has at most 63 lower-case letters, digits and `-`")
}

impl KubeArgs {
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

    /// A client for the namespace that `install` has set up, which is seldom that of an operator's context.
    ///
    /// Fails if that cannot be told: a key or a CA from another namespace would be of no use to any machine.
    pub async fn installations_client(&self) -> Result<Client> {
        let client = self.client().await?;
        if self.namespace.is_some() {
            return Ok(client);
        }
        let selector = format!(
            "{}={},{}=controller",
            install::LABEL.0,
            install::LABEL.1,
            install::COMPONENT
        );
        let found = Call::get(format!(
            "/apis/apps/v1/deployments?labelSelector={selector}"
        ))
        .send::<Value>(&client)
        .await;
        let found = found
            .context("cannot tell which namespace pilotlight is installed in; give --namespace")?;
        let deployments = found["items"].as_array().into_iter().flatten();
        let namespaces: Vec<&str> = deployments
            .filter_map(|it| it["metadata"]["namespace"].as_str())
            .collect();
        match namespaces[..] {
            [] => Ok(client),
            [only] => {
                Self {
                    namespace: Some(only.to_owned()),
                    ..self.clone()
                }
                .client()
                .await
            }
            _ => bail!(
                "pilotlight is installed in {}; choose one with --namespace",
                namespaces.join(" and ")
            ),
        }
    }

    /// The same for a command that only reads, and can do without what is in the namespace.
    pub async fn readers_client(&self) -> Result<Client> {
        match self.installations_client().await {
            Ok(client) => Ok(client),
            Err(_) => self.client().await,
        }
    }

    pub async fn client(&self) -> Result<Client> {
        Client::try_from(self.config().await?).context("cannot use the kubeconfig")
    }

    pub async fn config(&self) -> Result<Config> {
        let names_a_file = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let mut config = match Config::incluster() {
            Ok(config) if !names_a_file => config,
            _ => {
                kubeconfig::load(
                    self.kubeconfig.as_deref(),
                    self.context.clone(),
                    names_a_file,
                )
                .await?
            }
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        // The client's own retries would hide an outage for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(TIMEOUT);
        Ok(config)
    }
}

/// Its name and its spec. The items of a list may lack their type.
pub(crate) fn read(kind: &Kind, object: &DynamicObject) -> ParsedFile {
    let metadata = json!({"name": object.metadata.name});
    let spec = &object.data["spec"];
    let object = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": spec});
    ParsedFile::from_object(&object)
}

pub(crate) async fn is_installed(client: &Client, kind: &Kind) -> Result<bool, ApiError> {
    let list = send_optional(client.list_api_group_resources(&kind.api_version())).await?;
    Ok(list
        .iter()
        .flat_map(|list| &list.resources)
        .any(|resource| resource.name == kind.plural))
}

/// The inner error says why there is none yet. The outer one will not pass by itself.
pub(crate) async fn dialect_now(client: &Client) -> Result<Result<Dialect, String>> {
    let mut installed = Vec::new();
    for dialect in Dialect::ALL {
        match is_installed(client, dialect.pool_kind()).await {
            Ok(is_there) => installed.extend(is_there.then_some(dialect)),
            Err(error) => return Ok(Err(error.to_string())),
        }
    }
    match installed[..] {
        [] => Ok(Err(
            "no MachineConfigPool CRD is installed; run `pilotlight crds | kubectl apply -f -`"
                .to_owned(),
        )),
        [dialect] => Ok(Ok(dialect)),
        _ => bail!("the cluster has the CRDs of both dialects; choose with --api openshift|lite"),
    }
}

/// Waits until the CRDs of one dialect are installed.
pub(crate) async fn installed_dialect(client: &Client) -> Result<Dialect> {
    let mut complaint = WarnOnce::default();
    loop {
        match dialect_now(client).await? {
            Ok(dialect) => return Ok(dialect),
            Err(obstacle) => complaint.about(Some(format!("waiting for the cluster: {obstacle}"))),
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// An endless watch. After each error it pauses, and then lists again.
///
/// The watch does not resume from its last version: after etcd has been restored from a backup, that version
/// lies in the future, and the API server would accept it and send nothing.
pub(crate) fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watch_with_pauses(api, config, RETRY)
}

pub(crate) fn watch_with_pauses<K>(
    api: Api<K>,
    config: watcher::Config,
    pause: Duration,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let begin =
        move || watcher::watcher(api.clone(), config.clone().timeout(WATCH_SECONDS)).boxed();
    stream::unfold(
        (begin(), begin, false, false),
        move |(mut events, begin, has_failed, is_listing)| async move {
            if has_failed {
                tokio::time::sleep(pause).await;
                events = begin();
            }
            let event = match tokio::time::timeout(
                if is_listing { PAGE } else { Duration::MAX },
                events.next(),
            )
            .await
            {
                Ok(event) => event?.map_err(ApiError::from),
                Err(_) => Err(ApiError::timed_out(PAGE)),
            };
            let has_failed = event.is_err();
            let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
            Some((event, (events, begin, has_failed, is_listing)))
        },
    )
}

/// Watches a kind from when its CRD is installed, which is looked for this often. Until then, an optional one has no objects.
pub(crate) fn watch_kind(
    client: Client,
    kind: &'static Kind,
    is_essential: bool,
    discovery: Duration,
) -> BoxStream<'static, Result<Event<DynamicObject>, ApiError>> {
    // A config can be more than a megabyte, and there can be thousands of Hosts.
    let page = if kind.group == POLICY.group { 200 } else { 20 };
    let events = watch(
        Api::all_with(client.clone(), &resource(kind)),
        watcher::Config::default().page_size(page),
    );
    let absence = stream::unfold(Duration::ZERO, move |wait| {
        let client = client.clone();
        async move {
            tokio::time::sleep(wait).await;
            let (sightings, wait) = match is_installed(&client, kind).await {
                Ok(true) => return None,
                Ok(false) if is_essential => (vec![Err(ApiError::NotInstalled)], discovery),
                Ok(false) => (vec![Ok(Event::Init), Ok(Event::InitDone)], discovery),
                Err(error) => (vec![Err(error)], DISCOVERY),
            };
            Some((stream::iter(sightings), wait))
        }
    });
    absence.flatten().chain(events).boxed()
}

/// What a watch has shown, by name. It changes in one step when the watch lists again.
pub(crate) struct Cache<T> {
    pub objects: std::collections::BTreeMap<String, T>,
    listing: std::collections::BTreeMap<String, T>,
    pub has_synced: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            objects: [].into(),
            listing: [].into(),
            has_synced: false,
        }
    }
}

impl<T> Cache<T> {
    /// Keeps only what `reduce` takes from each object.
    pub fn apply<K: Resource>(&mut self, event: Event<K>, reduce: impl FnOnce(K) -> T) {
        let name = |object: &K| object.meta().name.clone().unwrap_or_default();
        match event {
            Event::Apply(object) => _ = self.objects.insert(name(&object), reduce(object)),
            Event::Delete(object) => _ = self.objects.remove(&name(&object)),
            Event::Init => self.listing.clear(),
            Event::InitApply(object) => _ = self.listing.insert(name(&object), reduce(object)),
            Event::InitDone => {
                (self.objects, self.has_synced) = (std::mem::take(&mut self.listing), true)
            }
        }
    }
}
