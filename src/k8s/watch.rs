//! Watches that never end, and a cache of the objects that a watch has reported.
//!
//! A watch yields each error, waits, and then starts again with a full list. It does not resume
//! from its last resource version: after etcd is restored from a backup, that version lies in the
//! future, and the API server would accept it and send nothing.
//!
//! An expired resource version also leads to a new list, but does not count as an error.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::{ApiError, DISCOVERY_INTERVAL, custom_api, is_installed};
use crate::api::{Kind, POLICY};

/// The delay between attempts to reach the API server. There is no backoff, because a config
/// server that lags behind the cluster serves old configs.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// How often a watch is renewed. A connection that died without an error is noticed only then.
const WATCH_SECONDS: u32 = 120;

/// The time limit for one page of a watch's list, which kube would await for ever. The API server
/// itself gives up after a minute.
const PAGE_TIMEOUT: Duration = Duration::from_secs(65);

/// The page size for pilotlight's kinds, because there can be thousands of Hosts.
const SMALL_OBJECTS_PER_PAGE: u32 = 200;
/// The page size for a dialect's kinds, because one config can exceed a megabyte.
const LARGE_OBJECTS_PER_PAGE: u32 = 20;

/// Returns the settings for a watch of the objects with this name.
pub(crate) fn select_name(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Watches objects for ever. After each error it waits for [`RETRY`], and then lists again.
pub(crate) fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watch_with_retry(api, config, RETRY)
}

/// Like [`watch`], but waits for `retry` after each error.
pub(crate) fn watch_with_retry<K>(
    api: Api<K>,
    config: watcher::Config,
    retry: Duration,
) -> impl Stream<Item = Result<Event<K>, ApiError>> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = config.timeout(WATCH_SECONDS);
    let watch = RestartingWatch {
        events: watcher::watcher(api.clone(), config.clone()).boxed(),
        api,
        config,
        retry,
        phase: Phase::Watching,
    };
    stream::unfold(watch, |mut watch| async move {
        let event = watch.next().await?;
        Some((event, watch))
    })
}

/// kube's watcher, with what is needed to start a new one after an error.
struct RestartingWatch<K> {
    api: Api<K>,
    config: watcher::Config,
    retry: Duration,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    phase: Phase,
}

/// What a watch is doing, judged by its last event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Listing,
    Watching,
    Failed,
}

impl<K> RestartingWatch<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    async fn next(&mut self) -> Option<Result<Event<K>, ApiError>> {
        let was_watching = self.phase == Phase::Watching;
        match self.next_event_or_error().await? {
            // A healthy API server ends watches this way, often just after a CRD is installed.
            Err(error) if was_watching && error.is_expired() => self.next_event_or_error().await,
            other => Some(other),
        }
    }

    async fn next_event_or_error(&mut self) -> Option<Result<Event<K>, ApiError>> {
        if self.phase == Phase::Failed {
            tokio::time::sleep(self.retry).await;
            self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
        }
        let limit = match self.phase {
            Phase::Listing => PAGE_TIMEOUT,
            Phase::Watching | Phase::Failed => Duration::MAX,
        };
        let event = match tokio::time::timeout(limit, self.events.next()).await {
            Ok(event) => event?.map_err(ApiError::from),
            Err(_) => Err(ApiError::timed_out(PAGE_TIMEOUT)),
        };
        self.phase = match event {
            Ok(Event::Init | Event::InitApply(_)) => Phase::Listing,
            Ok(_) => Phase::Watching,
            Err(_) => Phase::Failed,
        };
        Some(event)
    }
}

/// What the watch of a custom kind reports while the kind's CRD is not installed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Crd {
    /// The watch reports [`ApiError::NotInstalled`].
    Required,
    /// The watch reports an empty list.
    Optional,
}

/// Watches a custom kind for ever. Until its CRD is installed, checks for it every `poll_interval`.
pub(crate) fn watch_custom(
    client: Client,
    kind: &'static Kind,
    crd: Crd,
    poll_interval: Duration,
) -> BoxStream<'static, Result<Event<DynamicObject>, ApiError>> {
    let page_size = if kind.group == POLICY.group {
        SMALL_OBJECTS_PER_PAGE
    } else {
        LARGE_OBJECTS_PER_PAGE
    };
    let config = watcher::Config::default().page_size(page_size);
    let once_installed = watch(custom_api(&client, kind), config);
    let until_installed = stream::unfold(Duration::ZERO, move |delay| {
        let client = client.clone();
        async move {
            tokio::time::sleep(delay).await;
            match is_installed(&client, kind).await {
                Ok(true) => None,
                Ok(false) => Some((events_without_crd(crd), poll_interval)),
                Err(error) => Some((vec![Err(error)], DISCOVERY_INTERVAL)),
            }
        }
    });
    until_installed
        .flat_map(stream::iter)
        .chain(once_installed)
        .boxed()
}

fn events_without_crd(crd: Crd) -> Vec<Result<Event<DynamicObject>, ApiError>> {
    match crd {
        Crd::Required => vec![Err(ApiError::NotInstalled)],
        Crd::Optional => vec![Ok(Event::Init), Ok(Event::InitDone)],
    }
}

/// The objects that a watch has reported, by name.
///
/// When the watch lists again, `objects` stays as it is until the new list is complete.
pub(crate) struct Cache<T> {
    pub objects: BTreeMap<String, T>,
    /// The objects of a list that is still arriving.
    listing: BTreeMap<String, T>,
    /// True once the first list is complete.
    pub has_synced: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            listing: BTreeMap::new(),
            has_synced: false,
        }
    }
}

impl<T> Cache<T> {
    /// Applies one event of the watch. Of each object, the cache keeps what `reduce` returns.
    pub fn apply<K: Resource>(&mut self, event: Event<K>, reduce: impl FnOnce(K) -> T) {
        let name = |object: &K| object.meta().name.clone().unwrap_or_default();
        self.apply_by(name, event, reduce);
    }

    /// Like `apply`, for a watch of all namespaces. Each key is then NAMESPACE/NAME.
    pub fn apply_namespaced<K: Resource>(&mut self, event: Event<K>, reduce: impl FnOnce(K) -> T) {
        let name = |object: &K| {
            let namespace = object.meta().namespace.as_deref().unwrap_or_default();
            let name = object.meta().name.as_deref().unwrap_or_default();
            format!("{namespace}/{name}")
        };
        self.apply_by(name, event, reduce);
    }

    fn apply_by<K>(
        &mut self,
        name: fn(&K) -> String,
        event: Event<K>,
        reduce: impl FnOnce(K) -> T,
    ) {
        match event {
            Event::Apply(object) => {
                self.objects.insert(name(&object), reduce(object));
            }
            Event::Delete(object) => {
                self.objects.remove(&name(&object));
            }
            Event::Init => self.listing.clear(),
            Event::InitApply(object) => {
                self.listing.insert(name(&object), reduce(object));
            }
            Event::InitDone => {
                self.objects = std::mem::take(&mut self.listing);
                self.has_synced = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::http::Uri;
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    /// The first events of a watch whose API server has no objects, and ends each watch with `code`.
    async fn events_when_watches_end_with(code: u16) -> Vec<&'static str> {
        let answer = async move |uri: Uri| {
            let reply = if uri.to_string().contains("watch=true") {
                json!({"type": "ERROR", "object": {"status": "Failure", "code": code}})
            } else {
                json!({"metadata": {"resourceVersion": "1"}, "items": []})
            };
            format!("{reply}\n")
        };
        let client = Client::new(Router::new().fallback(answer), "default");
        let api = Api::<ConfigMap>::default_namespaced(client);
        let events = watch_with_retry(api, watcher::Config::default(), Duration::ZERO);
        let describe = |event| match event {
            Ok(Event::Init) => "list",
            Ok(Event::InitDone) => "listed",
            Ok(_) => "object",
            Err(_) => "error",
        };
        events.map(describe).take(4).collect().await
    }

    #[tokio::test]
    async fn an_expired_watch_lists_again_with_no_error() {
        let events = events_when_watches_end_with(410).await;
        assert_eq!(events, ["list", "listed", "list", "listed"]);
    }

    #[tokio::test]
    async fn a_failed_watch_reports_its_error_and_then_lists_again() {
        let events = events_when_watches_end_with(500).await;
        assert_eq!(events, ["list", "listed", "error", "list"]);
    }
}
